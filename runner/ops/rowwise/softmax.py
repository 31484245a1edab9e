"""out = exp(x) / Σ exp(x), along each row."""

from torch import Tensor


def reference(x: Tensor) -> Tensor:
    return x.float().softmax(-1).to(x.dtype)
