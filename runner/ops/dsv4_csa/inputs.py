import torch
from torch import Tensor

from runner.inputs.draw import Draw, Inputs, Tensors
from runner.ops.common.latent import fill_latent, fill_merged, latent_probes
from runner.ops.common.packed_caches import SIGN, pack_sparse
from runner.ops.common.pages import unused_slots
from runner.ops.common.ragged import begin_draw, places
from runner.ops.dsv4_csa.shape import ROPE_DIM, CompressedSparse

CACHES = ("nope_cache", "rope_cache")


def fill(shape: CompressedSparse, tensors: Tensors, draw: Draw) -> None:
    recipe = begin_draw(shape, tensors, draw)
    fill_latent(shape, tensors, recipe, lambda rows: dict(zip(CACHES, pack_sparse(rows), strict=True)))
    # A token with too few rows before it takes them all, then -1. The others draw with replacement.
    available, ranks = places(tensors)[1][:, None] + 1, torch.arange(shape.top_k)
    drawn = draw.randint(0, 2**31, shape.queries, shape.top_k) % available
    tensors["topk_indices"].copy_(torch.where(available < shape.top_k, ranks.where(ranks < available, -1), drawn))
    fill_merged(tensors, recipe, available[:, 0].clamp(max=shape.top_k))


def sign_bits(shape: CompressedSparse) -> dict[str, Tensor]:
    signed = (torch.arange(shape.head_dim) < shape.head_dim - ROPE_DIM, torch.arange(2 * ROPE_DIM) < ROPE_DIM)
    return {name: (mask * SIGN).to(torch.uint8) for name, mask in zip(CACHES, signed, strict=True)}


INPUTS = Inputs(
    latent_probes,
    fill,
    mirrored=("q", *CACHES, "window_acc"),
    sign_bits=sign_bits,
    padding=lambda shape, tensors: dict.fromkeys(CACHES, unused_slots(shape, tensors)),
)
