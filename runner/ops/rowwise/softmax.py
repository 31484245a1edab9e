"""out = exp(x) / Σ exp(x), along each row."""

import torch
from torch import Tensor


def reference(x: Tensor) -> Tensor:
    return x.float().softmax(-1).to(x.dtype)


def make(rows: int, width: int, probe: str | None) -> dict[str, Tensor]:
    if not probe:
        return {}
    hidden = torch.arange(width) < torch.randint(width, (rows, 1))
    return {"x": torch.randn(rows, width).masked_fill(hidden, -torch.inf)}
