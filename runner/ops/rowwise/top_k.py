"""The k largest values of each row, and their indices. Any valid choice among equal values is right."""

import torch
from torch import Tensor


def reference(x: Tensor, k: int, sorted: bool) -> tuple[Tensor, Tensor]:
    values, indices = x.topk(k, sorted=sorted)
    return values, indices


def make(rows: int, width: int, probe: str | None) -> dict[str, Tensor]:
    if probe == "near":
        return {"x": 1 + torch.randint(128, (rows, width)) / 128 + torch.rand(rows, width) / 1024}
    return {"x": torch.randint(-3, 3, (rows, width)).float()} if probe else {}
