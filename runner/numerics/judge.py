"""Compares a result with its expected value and budget. Pure functions, on any device that has float64."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple

import torch
from torch import Tensor

from runner.numerics.budget import Expected
from runner.numerics.tiles import at_a_time
from runner.standalone.elementwise import budget_shares, gain_and_rms, overall_sums

ELEMENTS_AT_A_TIME = 2**21
# A result that is off by more than this gets no allowance for roundings that the reference does not make.
LARGE_ERROR = 0.05
CACHED_ELEMENTS = 2**18  # pieces of this size stay in the processor's cache


@dataclass(frozen=True)
class Verdict:
    """About the result that used most of its budget."""

    name: str
    actual: Tensor
    shares: dict[str, float]  # for each result, its largest error divided by the budget
    expected: Expected | None = None  # of that result, if its answer expects another after each call

    @property
    def share(self) -> float:
        return self.shares.get(self.name, 0.0)

    @property
    def right(self) -> bool:
        return self.share <= 1


class OverallFigures(NamedTuple):
    gain: float
    scatter: float  # how far from 1 chance could put the gain
    rms: float  # of error over deviation


@dataclass(frozen=True)
class OverallFault:
    kind: Literal["gain", "rms"]
    measured: float  # the factor by which the result is off, or the RMS of error over deviation
    allowed: float  # for a gain, the distance from 1


class ErrorSums(NamedTuple):
    """Sums over the elements that have one finite right value, from which the usual measures follow."""

    squared_errors: float = 0.0
    squared_values: float = 0.0
    squared_results: float = 0.0
    products: float = 0.0  # of the result and the right value
    errors: float = 0.0
    values: float = 0.0
    largest_error: float = 0.0

    def merged(self, other: "ErrorSums") -> "ErrorSums":
        sums = [own + more for own, more in zip(self[:-1], other[:-1], strict=True)]
        return ErrorSums._make([*sums, max(self.largest_error, other.largest_error)])

    def figures(self) -> dict[str, float]:
        sizes = math.sqrt(self.squared_values * self.squared_results)
        return {
            "rel_err": math.sqrt(_ratio(self.squared_errors, self.squared_values)),
            "max_abs_err": self.largest_error,
            "rel_l1": _ratio(self.errors, self.values),
            "cosine": _ratio(self.products, sizes) if self.squared_errors else 1.0,
        }


def judge(results: Mapping[str, Tensor], expected: Mapping[str, Expected]) -> Verdict:
    worst = {
        name: max((float(shares(*part).max()) for part in _parts(actual, expected[name])), default=0.0)
        for name, actual in results.items()
    }
    name = max(worst, key=worst.__getitem__, default="")  # an op may have no result but the rows that it stores
    return Verdict(name, results.get(name, torch.empty(0)), worst)


def shares(actual: Tensor, expected: Expected) -> Tensor:
    """Divides each element's error by its budget."""
    return budget_shares(actual, expected.value, expected.budget, expected.judged)


def common_factor(actual: Tensor, expected: Expected) -> tuple[float, float]:
    """The factor by which the whole result is off, and how far from 1 the errors of single rows could put that."""
    figures = overall_figures(actual, expected)
    return figures.gain, figures.scatter


def overall_figures(actual: Tensor, expected: Expected) -> OverallFigures:
    sums = actual.new_zeros(5, dtype=torch.float64)
    for found, part in _parts(actual, expected):
        sums += overall_sums(part.without_waived_error(found), part.value, part.budget, part.judged)
    return OverallFigures(*gain_and_rms(sums, by_rows=expected.rms is None))


def overall_fault(actual: Tensor, expected: Expected) -> OverallFault | None:
    """An error that is too small to show in any one element."""
    if expected.gain is None and expected.rms is None:
        return None
    figures = overall_figures(actual, expected)
    if expected.gain is not None and abs(figures.gain - 1) > expected.gain + figures.scatter:
        return OverallFault("gain", figures.gain, expected.gain + figures.scatter)
    if expected.rms is not None and figures.rms > expected.rms:
        return OverallFault("rms", figures.rms, expected.rms)
    return None


def variation(actual: Tensor, earlier: Tensor, expected: Expected) -> float:
    """The largest difference between two right results for the same inputs, divided by the budget."""
    if torch.equal(actual, earlier):
        return 0.0
    difference = budget_shares(actual, earlier.float(), expected.budget, expected.judged)
    return float(difference.nan_to_num_(0, 0).max())


def error_sums(actual: Tensor, expected: Expected) -> ErrorSums:
    sums = actual.new_zeros(7, dtype=torch.float64)
    for found, value, error in _comparable_parts(actual, expected):
        sizes = error.abs_()
        squares = [error @ error, value @ value, found @ found, found @ value]
        sums[:-1] += torch.stack([*squares, sizes.sum(), torch.linalg.vector_norm(value, 1)])
        sums[-1] = torch.maximum(sums[-1], sizes.max())
    return ErrorSums(*sums.tolist())


def relative_error(actual: Tensor, expected: Expected) -> float:
    """Measures the error's norm against the result's, over the elements that are finite and have one right value."""
    sums = actual.new_zeros(2, dtype=torch.float64)
    for _, value, error in _comparable_parts(expected.without_waived_error(actual), expected):
        sums += torch.stack([error.nan_to_num_(0, 0, 0) @ error, value @ value])
    return math.sqrt(_ratio(*sums.tolist()))


def non_finite(actual: Tensor, expected: Expected) -> str | None:
    """Says whether a result has NaN, or else infinity, where the right one is finite."""
    if not actual.is_floating_point():
        return None
    found = actual.double().where(expected.informative() & expected.value.isfinite(), 0)
    return "NaN" if found.isnan().any() else "infinity" if found.isinf().any() else None


def _ratio(top: float, bottom: float) -> float:
    return top / bottom if bottom else 0.0 if top == 0 else math.inf


def _comparable_parts(actual: Tensor, expected: Expected) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
    """Yields the result, the right one and the error, flat and in float64. They are zero where nothing is judged."""
    for found, part in _parts(actual, expected):
        found, value = found.double(), part.value.double()
        if part.judged is not None or not math.isfinite(value.sum() + part.budget.max()):
            free = ~(part.informative() & value.isfinite())
            found, value = found.masked_fill(free, 0), value.masked_fill(free, 0)
        yield found.flatten(), value.flatten(), (found - value).flatten()


def _parts(actual: Tensor, expected: Expected) -> Iterator[tuple[Tensor, Expected]]:
    """Matching pieces, of whole rows where a row is short enough. This bounds the memory that judging takes."""
    most = at_a_time(ELEMENTS_AT_A_TIME, actual.device)
    if actual.numel() <= most:
        if actual.numel():
            yield actual, expected
        return
    width = actual.shape[-1]
    found, whole = actual.reshape(-1, width), expected.mapped(lambda tensor: tensor.reshape(-1, width))
    rows = max(1, at_a_time(CACHED_ELEMENTS, actual.device) // width)
    for row in range(0, len(found), rows):
        for column in range(0, width, most):
            at = slice(row, row + rows), slice(column, column + most)
            yield found[at], whole[at]
