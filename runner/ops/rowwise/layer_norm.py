"""out = (x − mean) / √(variance + eps) × weight + bias"""

import torch
from torch import Tensor


def reference(x: Tensor, weight: Tensor, bias: Tensor, eps: float, one_plus_weight: bool) -> Tensor:
    centred = x.float() - x.float().mean(-1, keepdim=True)
    gain = weight.float() + 1 if one_plus_weight else weight.float()
    return (centred * (centred.square().mean(-1, keepdim=True) + eps).rsqrt() * gain + bias.float()).to(x.dtype)


def make(rows: int, width: int, probe: str | None) -> dict[str, Tensor]:
    return {"x": 4 * torch.randn(rows, width) + 4000} if probe else {}
