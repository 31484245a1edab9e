"""DeepSeek-V4's cache formats, between bytes and bfloat16 rows."""

import torch
from torch import Tensor

from runner.numerics.float8 import decode_e4m3
from runner.numerics.formats import E4M3

ROPE_DIM = SCALE_BLOCK = 64  # of DeepSeek-V4's FP8 cache
LANES = 128
SIGN = 0x80
# The bytes that make a bfloat16 NaN, and about 1e18.
PADDING_BYTES = {"nan_padding": 0xFF, "huge_padding": 0x5D}


def split_bytes(rows: Tensor) -> Tensor:
    """Stores each 128 values as their low bytes, and then their high bytes."""
    return rows.contiguous().view(torch.uint8).unflatten(-1, (-1, LANES, 2)).mT.flatten(-3)


def join_bytes(packed: Tensor) -> Tensor:
    low, high = packed.unflatten(-1, (-1, 2, LANES)).unbind(-2)
    return torch.stack([low, high], -1).flatten(-3).view(torch.bfloat16)


def split_sign_bits(head_dim: int) -> Tensor:
    return split_bytes(torch.full((head_dim,), -0.0, dtype=torch.bfloat16))


def pack_sparse(rows: Tensor) -> tuple[Tensor, Tensor]:
    """e4m3 values, a power-of-two scale for each 64, and zeros; and the rotary part's high, then low, bytes."""
    blocks = rows[..., :-ROPE_DIM].float().unflatten(-1, (-1, SCALE_BLOCK))
    exponents = (blocks.abs().amax(-1).clamp(min=2.0**-100) / E4M3.largest).log2().ceil()
    values = (blocks * (-exponents[..., None]).exp2()).to(torch.float8_e4m3fn).view(torch.uint8).flatten(-2)
    nope = torch.cat([values, (exponents + 127).to(torch.uint8)], -1)
    rope = rows[..., -ROPE_DIM:].contiguous().view(torch.uint8).unflatten(-1, (-1, 2)).flip(-1).mT.flatten(-2)
    return torch.nn.functional.pad(nope, (0, rows.shape[-1] - nope.shape[-1])), rope


def unpack_sparse(nope: Tensor, rope: Tensor) -> Tensor:
    width = nope.shape[-1] - ROPE_DIM
    scales = (nope[..., width : width + width // SCALE_BLOCK].double() - 127).exp2()
    values = decode_e4m3(nope[..., :width]).unflatten(-1, (-1, SCALE_BLOCK)) * scales[..., None]
    rotary = torch.stack([rope[..., ROPE_DIM:], rope[..., :ROPE_DIM]], -1).flatten(-2).view(torch.bfloat16)
    return torch.cat([values.flatten(-2).to(torch.bfloat16), rotary], -1)
