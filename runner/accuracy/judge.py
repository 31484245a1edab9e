"""Holds a result against its reference and budget. Pure functions of host tensors."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from runner.ops.common.budget import Expected

ELEMENTS_AT_A_TIME = 2**21


@dataclass(frozen=True)
class Verdict:
    """About the result that used most of its budget."""

    name: str
    actual: Tensor
    share: float

    @property
    def right(self) -> bool:
        return self.share <= 1


def judge(results: dict[str, Tensor], expected: dict[str, Expected]) -> Verdict:
    verdicts = [
        Verdict(
            name,
            actual,
            max((float(shares(*part).max()) for part in _parts(actual, expected[name])), default=0),
        )
        for name, actual in results.items()
    ]
    return max(verdicts, key=lambda verdict: verdict.share)


def shares(actual: Tensor, value: Tensor, budget: Tensor) -> Tensor:
    """Each element's error as a share of its budget."""
    share = (actual - value).abs_().div_(budget).nan_to_num_(nan=math.inf, posinf=math.inf)
    return share.masked_fill_(value.isnan(), 0)


def common_factor(actual: Tensor, expected: Expected) -> tuple[float, float]:
    """The factor by which the result is off as a whole, and how far from 1 its rows' own errors could put that."""
    along = strength = scatter = 0.0
    for found, value, budget in _parts(actual, expected):
        signal = (value / budget).nan_to_num_(0)
        along += float((signal * ((found - value) / budget).nan_to_num_(0)).sum())
        strength += float(signal.square().sum())
        scatter += float(signal.abs().sum(-1).square().sum())
    return (1 + along / strength, math.sqrt(scatter) / strength) if strength else (1.0, 0.0)


def variation(actual: Tensor, earlier: Tensor, expected: Expected) -> float:
    """The largest difference between two results for the same inputs, as a share of the budget."""
    if torch.equal(actual, earlier):
        return 0.0
    difference = (actual.float() - earlier.float()).abs_().div_(expected.budget)
    return float(difference.masked_fill_(expected.value.isnan(), 0).nan_to_num_(0).max())


def error_figures(actual: Tensor, expected: Expected) -> dict[str, float]:
    """The usual measures, over the elements that have a right value."""
    sums = torch.zeros(6, dtype=torch.float64)
    largest = torch.zeros((), dtype=torch.float64)
    for found, value, budget in _parts(actual, expected):
        free = value.isnan() | budget.isinf()
        found, value = found.double().masked_fill(free, 0).flatten(), value.masked_fill(free, 0).flatten()
        error = (found - value).abs_()
        largest = torch.maximum(largest, error.max())
        sums += torch.stack(
            [error @ error, value @ value, error.sum(), value.abs().sum(), found @ value, found @ found]
        )
    error2, value2, error1, value1, product, found2 = sums.tolist()

    def ratio(top: float, bottom: float) -> float:
        return top / bottom if bottom else 0.0 if top == 0 else math.inf

    return {
        "rel_err": math.sqrt(ratio(error2, value2)),
        "max_abs_err": float(largest),
        "rel_l1": ratio(error1, value1),
        "cosine": ratio(product, math.sqrt(value2 * found2)) if error2 else 1.0,
    }


def _parts(actual: Tensor, expected: Expected) -> Iterator[tuple[Tensor, ...]]:
    """Matching pieces of whole rows, which bounds the memory that judging takes."""
    tensors = (actual, expected.value, expected.budget)
    if actual.numel() > ELEMENTS_AT_A_TIME:
        rows = max(1, ELEMENTS_AT_A_TIME // actual.shape[-1])
        yield from zip(*(tensor.flatten(0, -2).split(rows) for tensor in tensors), strict=True)
    elif actual.numel():
        yield tensors
