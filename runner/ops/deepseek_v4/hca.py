"""Attention to the first lens_to_attend rows, merged with the sinks and the window's partial result.

One cached row c is key and value for every head. With sinks z, the window's window_acc A, window_l l and window_m m,
and M the largest of m, z and the scores s:

    out = (e^(m−M) A + Σ e^(s−M) c) / (e^(m−M) l + Σ e^(s−M) + e^(z−M))

kv_cache holds, for each 128 bfloat16 values of a row, their low bytes and then their high bytes.
"""

import torch
from torch import Tensor

from runner.numerics.budget import Expected
from runner.numerics.formats import Arithmetic
from runner.ops.attention.pages import unused_slots
from runner.ops.attention.ragged import begin_draw, between, places
from runner.ops.attention.softmax_reference import stalled_denominator
from runner.ops.builders.hand_derived import HandDefinition
from runner.ops.deepseek_v4.latent import attend_latent, fill_latent, fill_merged, latent_probes, merge
from runner.ops.deepseek_v4.packed_caches import PADDING_BYTES, join_bytes, split_bytes, split_sign_bits
from runner.ops.draw import Draw, Tensors
from runner.opspec.shape import Shape


def fill(shape: Shape, tensors: Tensors, draw: Draw) -> None:
    recipe = begin_draw(shape, tensors, draw)
    fill_latent(shape, tensors, recipe, lambda rows: {"kv_cache": split_bytes(rows)})
    counts = places(tensors)[1] + 1
    if draw.number % 2:  # in the model a token sees far fewer rows than its position, and at first none
        counts[1::2] = draw.randint(0, 2**31, len(counts) // 2) % (counts[1::2] + 1)
        counts[3::8] = 0
    tensors["lens_to_attend"].copy_(counts)
    fill_merged(tensors, recipe, counts)


def padding(shape: Shape, tensors: Tensors) -> Tensors:
    return {"kv_cache": unused_slots(shape, tensors)}


def sign_bits(shape: Shape) -> Tensors:
    return {"kv_cache": split_sign_bits(shape.head_dim)}


def expected(shape: Shape, tensors: Tensors, arithmetic: Arithmetic, device: str) -> dict[str, Expected]:
    def rows(slots: Tensor) -> Tensor:
        return join_bytes(tensors["kv_cache"].flatten(0, 1).index_select(0, slots))

    ends = tensors["lens_to_attend"]
    out, lse, _, _ = attend_latent(shape, tensors, rows, between(torch.zeros_like(ends), ends), arithmetic, device)
    return {"out": merge(out, lse, tensors, arithmetic)}


DEFINITION = HandDefinition(
    probes=latent_probes,
    fill=fill,
    expected=expected,
    padding=padding,
    packed_padding=PADDING_BYTES,
    sign_bits=sign_bits,
    gain_slack=stalled_denominator,
)
