"""out = x / √(mean(x²) + eps) × weight, or × (1 + weight) as in Gemma."""

from torch import Tensor


def reference(x: Tensor, weight: Tensor, eps: float, one_plus_weight: bool) -> Tensor:
    wide, gain = x.float(), weight.float() + 1 if one_plus_weight else weight.float()
    return (wide * (wide.square().mean(-1, keepdim=True) + eps).rsqrt() * gain).to(x.dtype)
