"""e2m1: a sign bit and one of eight sizes. A byte holds two, the first in its low half."""

import torch
from torch import Tensor

SIZES = (0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0)
LARGEST = SIZES[-1]


def encode(values: Tensor) -> Tensor:
    """To the nearest size, and at a tie to the even code."""
    sizes = values.abs()
    codes = torch.where(
        sizes < 2, (2 * sizes).round(), torch.where(sizes < 4, sizes.round() + 2, (sizes / 2).round() + 4)
    )
    nibbles = codes.clamp(max=7).to(torch.uint8) | (values.signbit().to(torch.uint8) << 3)
    return nibbles[..., 0::2] | (nibbles[..., 1::2] << 4)


def decode(packed: Tensor) -> Tensor:
    table = torch.tensor([*SIZES, *(-size for size in SIZES)], dtype=torch.float32, device=packed.device)
    return table[torch.stack([packed & 15, packed >> 4], -1).flatten(-2).long()]
