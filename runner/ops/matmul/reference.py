"""A matrix product in float64, with its error budget."""

import math

import torch
from torch import Tensor

from runner.numerics.budget import REACH, accumulation, term_rounding, with_result_rounding
from runner.numerics.formats import Arithmetic
from runner.numerics.tiles import at_a_time

TILE = 1024
DEPTH = 4096


def multiply(a: Tensor, b: Tensor, value: Tensor, budget: Tensor, arithmetic: Arithmetic, device: str) -> None:
    """Write a @ b and its budget, one tile at a time."""
    side = math.isqrt(at_a_time(TILE**2, device))
    for row in range(0, a.shape[0], side):
        for column in range(0, b.shape[1], side):
            at = slice(row, row + side), slice(column, column + side)
            exact, allowed = _tile(a[at[0]].to(device), b[:, at[1]].to(device), arithmetic)
            value[at], budget[at] = exact.to(value.device), allowed.to(value.device)


def _tile(a: Tensor, b: Tensor, arithmetic: Arithmetic) -> tuple[Tensor, Tensor]:
    exact = torch.zeros(a.shape[0], b.shape[1], dtype=torch.float64, device=a.device)
    squares, mass = torch.zeros((2, *exact.shape), dtype=torch.float32, device=a.device)
    operands = arithmetic.operands
    # An operand below its format's normal range errs as much as one at the edge of it.
    least = operands.underflow_error / operands.unit_roundoff if operands.unit_roundoff else 0.0
    for left, right in zip(a.split(DEPTH, 1), b.split(DEPTH, 0), strict=True):
        exact.addmm_(left.double(), right.double())
        sizes = [part.abs().float() for part in (left, right)]
        if least:
            sizes = [size.where(size == 0, size.clamp(min=least)) for size in sizes]
        mass.addmm_(*sizes)
        squares.addmm_(*(size.square_() for size in sizes))

    # Adding zero is exact, which keeps the budget of a sparse probe small.
    count = torch.minimum((a != 0).sum(1, keepdim=True), (b != 0).sum(0, keepdim=True)).float()
    total, rss = exact.abs().float(), squares.sqrt_()
    steps = [arithmetic.storage.unit_roundoff, operands.unit_roundoff, operands.unit_roundoff]
    error = term_rounding(steps, total, rss, mass) + accumulation(arithmetic, count, total, rss)
    error += REACH * max(arithmetic.storage.underflow_error, arithmetic.sums.underflow_error) * count.sqrt()
    return exact, with_result_rounding(arithmetic, total, error)
