"""Attention to the rows in topk_indices, merged with the sinks and the window's partial result.

An index counts each time that it occurs, and −1 never.
One cached row c is key and value for every head. With sinks z, the window's window_acc A, window_l l and window_m m,
and M the largest of m, z and the scores s:

    out = (e^(m−M) A + Σ e^(s−M) c) / (e^(m−M) l + Σ e^(s−M) + e^(z−M))

nope_cache holds a row's first head_dim − 64 values in e4m3, then a byte e for each 64 of them, which scales them by
2^(e−127), then zeros. rope_cache holds the last 64 values in bfloat16: their high bytes, then their low bytes.
"""

import torch
from torch import Tensor

from runner.numerics.budget import Expected
from runner.numerics.formats import Arithmetic
from runner.ops.attention.pages import unused_slots
from runner.ops.attention.ragged import begin_draw, places
from runner.ops.attention.softmax_reference import stalled_denominator
from runner.ops.builders.hand_derived import HandDefinition
from runner.ops.deepseek_v4.latent import attend_latent, fill_latent, fill_merged, latent_probes, merge
from runner.ops.deepseek_v4.packed_caches import PADDING_BYTES, ROPE_DIM, SIGN, pack_sparse, unpack_sparse
from runner.ops.draw import Draw, Tensors
from runner.opspec.shape import Shape

CACHES = ("nope_cache", "rope_cache")


def fill(shape: Shape, tensors: Tensors, draw: Draw) -> None:
    recipe = begin_draw(shape, tensors, draw)
    fill_latent(shape, tensors, recipe, lambda rows: dict(zip(CACHES, pack_sparse(rows), strict=True)))
    # A token with too few rows before it takes them all, then -1. The others draw with replacement.
    available, ranks = places(tensors)[1][:, None] + 1, torch.arange(shape.top_k)
    drawn = draw.randint(0, 2**31, shape.queries, shape.top_k) % available
    tensors["topk_indices"].copy_(torch.where(available < shape.top_k, ranks.where(ranks < available, -1), drawn))
    fill_merged(tensors, recipe, available[:, 0].clamp(max=shape.top_k))


def sign_bits(shape: Shape) -> dict[str, Tensor]:
    signed = (torch.arange(shape.head_dim) < shape.head_dim - ROPE_DIM, torch.arange(2 * ROPE_DIM) < ROPE_DIM)
    return {name: (mask * SIGN).to(torch.uint8) for name, mask in zip(CACHES, signed, strict=True)}


def padding(shape: Shape, tensors: Tensors) -> Tensors:
    return dict.fromkeys(CACHES, unused_slots(shape, tensors))


def expected(shape: Shape, tensors: Tensors, arithmetic: Arithmetic, device: str) -> dict[str, Expected]:
    def rows(slots: Tensor) -> Tensor:
        return unpack_sparse(*(tensors[name].flatten(0, 1).index_select(0, slots) for name in CACHES))

    def select(tokens: slice) -> tuple[Tensor, Tensor]:
        """An index counts each time that it occurs, and -1 never."""
        positions, columns = tensors["topk_indices"][tokens].long().unique(return_inverse=True)
        counts = torch.zeros(len(columns), len(positions)).scatter_add_(1, columns, torch.ones(columns.shape))
        return positions[positions >= 0], counts[:, positions >= 0]

    out, lse, _, _ = attend_latent(shape, tensors, rows, select, arithmetic, device)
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
