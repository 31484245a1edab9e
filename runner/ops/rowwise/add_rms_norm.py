"""residual becomes x + residual, and x becomes the RMS norm of that sum."""

from torch import Tensor

from runner.ops.rowwise import rms_norm


def reference(x: Tensor, residual: Tensor, weight: Tensor, eps: float, one_plus_weight: bool) -> None:
    total = x.float() + residual.float()
    x.copy_(rms_norm.reference(total, weight, eps, one_plus_weight))
    residual.copy_(total)
