import math

import torch
from torch import Tensor

from runner.inputs.draw import Tensors
from runner.numerics.budget import REACH, Expected, with_result_rounding
from runner.numerics.formats import FLOAT32, Arithmetic
from runner.ops.common.packed_caches import decode_e4m3
from runner.ops.common.pages import Gatherer, sequence_batches
from runner.ops.paged_mqa_logits.shape import PagedMqaLogits

TILE = 2**20
# FP8 tensor cores keep about 13 bits of a running sum, and truncate it at each of several steps.
FP8_SUMS = 2.0**-10


def reference(shape: PagedMqaLogits, tensors: Tensors, arithmetic: Arithmetic, device: str) -> dict[str, Expected]:
    out = Expected.unjudged(shape.outputs()["out"].dims, math.nan)
    gather_keys, gather_scales = Gatherer(tensors["k_cache"].view(torch.uint8)), Gatherer(tensors["k_scale"])
    tokens_at_a_time = max(1, TILE // max(shape.next_n * shape.num_heads, shape.head_dim))
    for sequences, length in sequence_batches(shape, tokens_at_a_time):
        table = tensors["block_table"][sequences]
        codes, scales = gather_keys(table, length).to(device), gather_scales(table, length).to(device)
        q = decode_e4m3(tensors["q"].view(torch.uint8)[sequences].to(device))
        weights = tensors["weights"][sequences].double().to(device)
        last_seen = length - shape.next_n + torch.arange(shape.next_n)[:, None]
        for start in range(0, length, tokens_at_a_time):
            keys = slice(start, min(length, start + tokens_at_a_time))
            value, budget = _logits(q, weights, decode_e4m3(codes[:, keys]), scales[:, None, keys], arithmetic)
            out.value[sequences, :, keys] = value.cpu().masked_fill(
                torch.arange(start, keys.stop) > last_seen, math.nan
            )
            out.budget[sequences, :, keys] = budget.cpu()
    return {"out": out}


def _logits(q: Tensor, weights: Tensor, k: Tensor, scales: Tensor, arithmetic: Arithmetic) -> tuple[Tensor, Tensor]:
    """q [b, n, H, D], weights [b, n, H], k [b, L, D], scales [b, 1, L]."""
    heads, head_dim = q.shape[2:]
    scores = (q.flatten(1, 2) @ k.mT).relu_().unflatten(1, (-1, heads))
    value, mass = (torch.stack([weights, weights.abs()], 2) @ scores).unbind(2)
    # By Cauchy-Schwarz, at least the weighted sum over heads of each dot product's root sum of squares.
    sizes = weights.abs()[..., None]
    rss = (sizes.sum(2) * ((sizes * q.square()).sum(2) @ k.square_().mT)).sqrt_()

    dots = FLOAT32.unit_roundoff * (head_dim + 8) + (FP8_SUMS if "fp8" in arithmetic.declared else 0)
    sums = FLOAT32.unit_roundoff * (heads + 8) + min(0.5, REACH / 2 * arithmetic.sums.unit_roundoff * math.sqrt(heads))
    # Half-precision scores come with half-precision weights and products.
    error = (
        dots * (mass + rss)
        + (sums + 3 * arithmetic.scores.unit_roundoff) * mass
        + heads * arithmetic.result.underflow_error
    )
    value = value * scales
    return value, with_result_rounding(arithmetic, value.abs(), error * scales).float()
