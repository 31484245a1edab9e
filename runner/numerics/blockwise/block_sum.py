"""The expected value and the budget of a result that is a sum over blocks of rows."""

import math
from dataclasses import replace

import torch

from runner.numerics.budget import REACH, Expected
from runner.numerics.derived.noise import ONE_ROUNDING, format_of
from runner.numerics.formats import FLOAT32


class BlockSum:
    """The errors of the blocks add in quadrature. Adding the blocks, and rounding their sum, come on top."""

    def __init__(self, dtype: torch.dtype) -> None:
        self._unit = format_of(dtype).unit_roundoff
        self._value = self._squares = self._mass = torch.zeros((), dtype=torch.float64, device="cpu")
        self._rows = 0

    def add(self, part: Expected, rows: int) -> None:
        budget = part.budget if part.judged is None else part.budget.masked_fill(~part.judged, math.inf)
        self._value, self._mass = self._value + part.value, self._mass + part.value.abs()
        self._squares, self._rows, self._last = self._squares + budget.double().square(), self._rows + rows, part

    def expected(self) -> Expected:
        adding = REACH * min(self._unit, FLOAT32.unit_roundoff) * math.sqrt(self._rows) * self._mass
        rounding = (1 + REACH * ONE_ROUNDING) * self._unit * self._value.abs()
        budget = (self._squares.sqrt() + adding + rounding).float()
        return replace(self._last, value=self._value, budget=budget, judged=None).widened(self._last.rtol)
