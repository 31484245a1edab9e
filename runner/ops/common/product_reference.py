"""A matrix product in float64, with its error budget."""

import torch
from torch import Tensor

from runner.ops.common.budget import REACH, accumulation, term_rounding, with_result_rounding
from runner.ops.formats import Arithmetic

TILE = 1024
DEPTH = 4096


def multiply(a: Tensor, b: Tensor, value: Tensor, budget: Tensor, arithmetic: Arithmetic, device: str) -> None:
    """Write a @ b and its budget, one tile at a time."""
    for row in range(0, a.shape[0], TILE):
        for column in range(0, b.shape[1], TILE):
            at = slice(row, row + TILE), slice(column, column + TILE)
            exact, allowed = _tile(a[at[0]].to(device), b[:, at[1]].to(device), arithmetic)
            value[at], budget[at] = exact.cpu(), allowed.cpu()


def _tile(a: Tensor, b: Tensor, arithmetic: Arithmetic) -> tuple[Tensor, Tensor]:
    exact = torch.zeros(a.shape[0], b.shape[1], dtype=torch.float64, device=a.device)
    squares = torch.zeros_like(exact, dtype=torch.float32)
    operands = arithmetic.operands
    # An operand below its format's normal range errs as much as one at the edge of it.
    least = (operands.floor / operands.step) ** 2 if operands.step else 0.0
    for left, right in zip(a.split(DEPTH, 1), b.split(DEPTH, 0), strict=True):
        exact.addmm_(left.double(), right.double())
        squares.addmm_(left.float().square().add_(least), right.float().square().add_(least))

    # Adding zero is exact, which keeps the budget of a sparse probe small.
    count = torch.minimum((a != 0).sum(1, keepdim=True), (b != 0).sum(0, keepdim=True)).float()
    total, rss, root = exact.abs().float(), squares.sqrt_(), count.sqrt()
    steps = [arithmetic.storage.step, operands.step, operands.step]
    error = term_rounding(steps, total, rss, root * rss) + accumulation(arithmetic, count, total, rss)
    error += REACH * max(arithmetic.storage.floor, arithmetic.sums.floor) * root
    return exact, with_result_rounding(arithmetic, total, error)
