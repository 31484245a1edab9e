"""out[b, t, j] = k_scale[j] × Σ over heads of weights[b, t, h] × max(0, q[b, t, h]·k[j])

Only j ≤ context_len − next_n + t is defined. The rest may hold anything, NaN included.
"""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from runner.numerics.bits import bits
from runner.numerics.budget import REACH, Expected, with_result_rounding
from runner.numerics.float8 import decode_e4m3
from runner.numerics.formats import E4M3, FLOAT32, Arithmetic
from runner.numerics.tiles import at_a_time
from runner.ops.attention.pages import (
    Gatherer,
    context_lengths,
    fill_page_table,
    length_probes,
    sequence_batches,
    unused_slots,
)
from runner.ops.builders.hand_derived import HandDefinition
from runner.ops.draw import BLEND, Draw, Probe, Tensors
from runner.opspec.shape import Shape

# A key that was scaled to fill e4m3 has about this deviation.
KEY_DEVIATION = 80.0

# How each probe changes the noise for q and for the cache.
VALUES: dict[str, Callable[[Tensor], Tensor]] = {
    "large_values": lambda noise: (noise.abs() * 60 + 128).clamp(max=E4M3.largest),
    "small_values": lambda noise: noise * 2**-7,
    "mixed_scales": lambda noise: noise.sign() * 2 ** (noise.abs() * 6 - 9).clamp(max=8),
    "zeros": torch.zeros_like,
}
NOTES = {
    "needles": "when only one head has weight for each token, which shows a dropped or repeated head",
    "large_values": "when the terms are large and of one sign",
    "small_values": "when q and the cache are subnormal",
    "mixed_scales": "when values, scales and weights differ widely in size",
    "zeros": "when q and the cache are all zero",
    "zero_channel": "when a channel, a scale or a weight is zero",
}


def probes(shape: Shape, arithmetic: Arithmetic, blended: bool) -> list[Probe]:
    values = [Probe(BLEND)] if blended else [Probe(check, note) for check, note in NOTES.items()]
    return length_probes(blended) + values


def fill(shape: Shape, tensors: Tensors, draw: Draw) -> None:
    fill_page_table(shape, tensors, draw, least=shape.next_n)
    # Values of every size, with some zeros, stand for all the probes in a blend.
    checks = {"mixed_scales", "zero_channel"} - draw.waived if draw.probe.check == BLEND else {draw.probe.check}
    change = next((VALUES[check] for check in checks if check in VALUES), None)
    q, k_cache, k_scale, weights = (tensors[name] for name in ("q", "k_cache", "k_scale", "weights"))
    narrow = not draw.arithmetic.has_float32_range
    # A kernel that declares half precision must be able to hold its scores.
    calm = 2.0**-10 if narrow and checks & {"large_values", "mixed_scales"} else 1.0
    draw.fill_normal(q, (lambda noise: change(noise) * calm) if change else lambda noise: noise)
    draw.fill_normal(k_cache, change or (lambda noise: noise * KEY_DEVIATION))
    draw.fill_normal(k_scale, lambda noise: 2 ** (noise / 2) / KEY_DEVIATION)
    draw.fill_normal(weights, lambda noise: noise / shape.num_heads if narrow else noise)

    if "needles" in checks:
        tokens = torch.arange(shape.batch * shape.next_n).view(shape.batch, -1, 1)
        weights.mul_(torch.arange(shape.num_heads) == (-1 - tokens) % shape.num_heads)
    if "large_values" in checks:
        weights.abs_()
    if "mixed_scales" in checks and not narrow:
        k_scale.mul_(draw.powers_of_two(20, shape.block_size))
        weights.mul_(draw.powers_of_two(4, *weights.shape))
    if "zero_channel" in checks:
        bits(k_cache)[..., shape.head_dim // 2] = 0
        k_scale[::3, shape.block_size // 2] = 0
        weights[..., shape.num_heads // 2] = 0


def padding(shape: Shape, tensors: Tensors) -> Tensors:
    return dict.fromkeys(("k_cache", "k_scale"), unused_slots(shape, tensors))


TILE = 2**20
# FP8 tensor cores keep about 13 bits of a running sum, and truncate it at each of several steps.
FP8_SUMS = 2.0**-8


def expected(shape: Shape, tensors: Tensors, arithmetic: Arithmetic, device: str) -> dict[str, Expected]:
    out = Expected.unjudged(shape.outputs()["out"].dims, 0.0)
    last_seen = tensors["context_lens"][:, None] - shape.next_n + torch.arange(shape.next_n)
    out.judged = torch.arange(shape.width) <= last_seen[..., None]
    gather_keys, gather_scales = Gatherer(tensors["k_cache"].view(torch.uint8)), Gatherer(tensors["k_scale"])
    tokens_at_a_time = max(1, at_a_time(TILE, device) // max(shape.next_n * shape.num_heads, shape.head_dim))
    for sequences, length in sequence_batches(tensors, tokens_at_a_time):
        table = tensors["block_table"][sequences]
        codes, scales = gather_keys(table, length).to(device), gather_scales(table, length).to(device)
        q = decode_e4m3(tensors["q"].view(torch.uint8)[sequences].to(device))
        weights = tensors["weights"][sequences].double().to(device)
        for start in range(0, length, tokens_at_a_time):
            keys = slice(start, min(length, start + tokens_at_a_time))
            value, budget = _logits(q, weights, decode_e4m3(codes[:, keys]), scales[:, None, keys], arithmetic)
            out.value[sequences, :, keys] = value.to(out.value.device)
            out.budget[sequences, :, keys] = budget.to(out.value.device)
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


DEFINITION = HandDefinition(
    probes=probes,
    fill=fill,
    expected=expected,
    padding=padding,
    row_lengths=context_lengths,
)
