"""References for the small operators that a trace holds, and that are no op of ours."""

import torch
from torch import Tensor


def unary(x: Tensor, function: str) -> Tensor:
    return (getattr(torch, function, None) or getattr(torch.nn.functional, function))(x)


def binary(x: Tensor, y: Tensor, function: str) -> Tensor:
    return getattr(torch, function)(x, y)


def with_number(x: Tensor, other: float, function: str) -> Tensor:
    return getattr(torch, function)(x, other)


def along_rows(x: Tensor, function: str) -> Tensor:
    return getattr(torch, function)(x, -1, keepdim=True)


def cat(x: Tensor, y: Tensor, axis: int) -> Tensor:
    return torch.cat([x, y], axis)


def copy(x: Tensor, to: str) -> Tensor:
    return x.to(getattr(torch, to), copy=True)


def embedding(weight: Tensor, ids: Tensor) -> Tensor:
    return torch.nn.functional.embedding(ids, weight)
