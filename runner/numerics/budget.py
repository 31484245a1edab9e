"""The terms of the error budget that every sum has.

An element is a sum o of n terms t. Let r be their root sum of squares, u the largest relative error of one rounding to
the case's dtype, and u32 that of float32. The budget adds up:

- The result, rounded once: u |o|.
- Terms that are rounded c times: the lesser of c u Σ|t|, the worst case, and c u |o| + 6 √c u r. Roundings that agree
  scale the sum, and the others add in quadrature, unless a kernel chooses its partial sums by their sign. c is 1 for a
  product (partial sums) and 3 for attention (weights, partial sums, their denominators).
- Accumulation: (n + 8) u32 (|o| + r), as small terms can be lost entirely. Zero terms of a product do not count.
- Scores that move by e: 6 √Σ(p e (v − o))², at most the range of V. e is u times the root sum of squares of the scaled
  q·(k − k̄), plus float32's error on the whole score. What all keys share, k̄, moves a row's scores together, and softmax
  ignores that. The LSE gets the weighted mean of 6 e, the query's rounding against k̄, and the denominator's error.
- Underflow: half the least subnormal for each weight and for the result.

Nothing is relative to |o| alone, so sums that cancel are judged fairly. Nothing is absolute, so zeros never pass.
Sinks and window partials join a row as two more terms. A softcap scales a score's error by the slope of tanh.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from runner.numerics.formats import FLOAT32, Arithmetic

# Independent roundings add in quadrature. Each has a deviation of at most 0.58 steps, so six is ten sigma.
REACH = 6.0
# Truncating loses 0.72 steps on average, and a kernel may truncate both its weights and its result.
TRUNCATION_STEPS = 1.5


@dataclass
class Expected:
    """A result in float64, and how far each element of a right kernel's may lie from it."""

    value: Tensor  # an integer result may keep its own dtype
    budget: Tensor  # infinite where any finite value is right
    gain: float | None = None  # the relative error that all rows may have in common
    judged: Tensor | None = None  # False where anything is right, NaN included; None judges every element
    # The root mean square of error over deviation that is allowed. Only a derived budget has one, and its `gain`
    # already includes what the elements of a row have in common.
    rms: float | None = None
    remark: str | None = None  # on why the budget is as it is, for the diagnosis of a kernel that fails it
    rtol: float = 0.0  # to which the user has had the budget widened

    def mapped(self, change: Callable[[Tensor], Tensor]) -> "Expected":
        judged = None if self.judged is None else change(self.judged)
        return replace(self, value=change(self.value), budget=change(self.budget), judged=judged)

    def __getitem__(self, index: Any) -> "Expected":
        return self.mapped(lambda tensor: tensor[index])

    def informative(self) -> Tensor:
        """True where a finite result can be wrong, and the right one is not NaN."""
        known = ~self.value.isnan() & ~(self.budget.isinf() & self.value.isfinite())
        return known if self.judged is None else known & self.judged

    def widened(self, rtol: float) -> "Expected":
        """Lets each float be off by that share of itself or of its row's RMS. Below 1, zeros still fail."""
        if not rtol or not self.value.is_floating_point():
            return self
        own = replace(self, rtol=rtol)
        return replace(own, budget=self.budget.maximum(own._waived_error().float()))

    def without_waived_error(self, actual: Tensor) -> Tensor:
        """Leaves the part of each error that `rtol` does not cover, for the tests of a whole result."""
        if not self.rtol:
            return actual
        waived = self._waived_error()
        return actual.double() - (actual.double() - self.value).nan_to_num_(0, 0, 0).clamp_(-waived, waived)

    def _waived_error(self) -> Tensor:
        sizes = self.value.double().nan_to_num(0, 0, 0).abs_()
        return self.rtol * sizes.maximum(sizes.square().mean(-1, keepdim=True).sqrt_())

    @classmethod
    def unjudged(cls, dims: Sequence[int], value: float, gain: float | None = None) -> "Expected":
        return cls(
            torch.full(tuple(dims), value, dtype=torch.float64),
            torch.full(tuple(dims), math.inf, dtype=torch.float32),
            gain,
        )


class Direction(NamedTuple):
    """A way in which a result can be systematically wrong."""

    kind: str  # gain, offset, or words for the constant or the step that moves it so
    result: str
    values: Tensor
    allowed: float  # in multiples of `values`
    includes_chance: bool = False  # if not, what the kernel's own noise could put there comes on top


def term_rounding(steps: Sequence[float | Tensor], total: Tensor, rss: Tensor, mass: Tensor) -> Tensor:
    """Gives the error of a sum whose terms are each rounded once for each of `steps`.

    `total` is the sum's size, `rss` the root of its squared terms, `mass` the sum of their sizes.
    """
    in_step = sum(steps)
    scattered = REACH * sum(step**2 for step in steps) ** 0.5
    return torch.minimum(in_step * mass, in_step * total + scattered * rss)


def accumulation(arithmetic: Arithmetic, count: Tensor, total: Tensor, rss: Tensor) -> Tensor:
    """A running sum takes in `count` terms, in any order."""
    relative = FLOAT32.unit_roundoff * (count + 8)
    if arithmetic.sums.unit_roundoff:
        # Capped, since a sum that has lost half of its value is not right in any format.
        relative = relative + (REACH / 2 * arithmetic.sums.unit_roundoff * count.sqrt()).clamp(max=0.5)
    return relative * (total + rss)


def with_result_rounding(arithmetic: Arithmetic, total: Tensor, error: Tensor) -> Tensor:
    return error + arithmetic.result.unit_roundoff * (total + error) + 4 * arithmetic.result.underflow_error


def expected_sum(
    value: Tensor, arithmetic: Arithmetic, terms: int, spread: Tensor | None = None, roundings: int = 0
) -> Expected:
    """The budget for a float64 `value`, each element of which rests on a float32 sum of so many terms.

    If terms can cancel, `spread` is the root of the sum of their squares. `roundings` counts how often a kernel may
    round to the case's dtype on the way, beside the rounding of its result.
    """
    if not value.is_floating_point():
        return Expected(value, torch.zeros(value.shape))
    total = value.abs().float()
    rss = total if spread is None else spread.float()
    error = accumulation(arithmetic, torch.tensor(terms), total, rss)
    if roundings:
        mass = total if spread is None else rss * math.sqrt(terms)
        error += term_rounding([arithmetic.storage.unit_roundoff] * roundings, total, rss, mass)
    return Expected(value, with_result_rounding(arithmetic, total, error))


def common_gain(arithmetic: Arithmetic, count: int) -> float | None:
    """Roundings differ from row to row. Only truncation and lost small terms pull every row one way."""
    if arithmetic.is_wide:
        return None
    return TRUNCATION_STEPS * arithmetic.result.unit_roundoff + (count + 32) * (
        2 * FLOAT32.unit_roundoff + arithmetic.storage.underflow_error
    )
