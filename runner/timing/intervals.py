"""Medians and ratios with 95% confidence intervals. Those of medians assume nothing about the distribution."""

import math
from collections.abc import Sequence
from functools import cache
from statistics import fmean, median, stdev
from typing import NamedTuple

# Neighbouring samples share whatever disturbs the machine, so only longer stretches count as independent.
STRETCHES = 12
# With fewer, even the whole range holds the median less than 95 times in 100.
FEWEST_SAMPLES = 6


class Estimate(NamedTuple):
    value: float
    low: float
    high: float

    @property
    def spread(self) -> float:
        """Half the interval, as a share of the value."""
        return (self.high - self.low) / 2 / self.value if self.value else 0.0


def median_of(samples: Sequence[float]) -> Estimate:
    """Estimates the median from samples in the order in which they were taken."""
    stretches = sorted(map(median, _stretches(samples)))
    value, left_out = median(samples), _left_out(len(stretches))
    return Estimate(value, min(value, stretches[left_out]), max(value, stretches[-1 - left_out]))


def mean_of(samples: Sequence[float]) -> Estimate:
    """Estimates the mean from at least two positive samples, in the order in which they were taken."""
    ratio = ratio_of_totals(samples, [1.0] * len(samples))
    assert ratio is not None
    return ratio


def ratio_of_totals(top: Sequence[float], bottom: Sequence[float]) -> Estimate | None:
    """Divides the sums of two sets of samples that were taken in pairs. None if either is zero.

    The interval is Student's, on the stretches' sums, so a few very large samples widen it.
    """
    above, below = list(map(sum, _stretches(top))), list(map(sum, _stretches(bottom)))
    if not (sum(above) > 0 and sum(below) > 0):
        return None
    value = sum(above) / sum(below)
    residuals = [one - value * other for one, other in zip(above, below, strict=True)]
    reach = _student_quantile(len(above) - 1) * stdev(residuals) / math.sqrt(len(above)) / fmean(above)
    return Estimate(value, value * math.exp(-reach), value * math.exp(reach))


def ratio_of(above: Estimate, below: Estimate) -> Estimate:
    """Divides two unrelated positive estimates."""
    value = above.value / below.value
    down = math.hypot(math.log(above.value / above.low), math.log(below.high / below.value))
    up = math.hypot(math.log(above.high / above.value), math.log(below.value / below.low))
    return Estimate(value, value * math.exp(-down), value * math.exp(up))


def _stretches(samples: Sequence[float]) -> list[Sequence[float]]:
    count = min(len(samples), STRETCHES)
    cuts = [len(samples) * index // count for index in range(count + 1)]
    return [samples[cuts[index] : cuts[index + 1]] for index in range(count)]


def _student_quantile(degrees: int) -> float:
    """The 97.5% point of Student's t, by its series in 1/degrees. From five degrees on it is right to 0.1%."""
    return 1.96 + 2.372 / degrees + 2.823 / degrees**2 + 2.556 / degrees**3


@cache
def _left_out(count: int) -> int:
    """How many of the sorted values at each end lie outside the interval, by the sign test."""
    chance = 0.0
    for rank in range(count):
        chance += math.comb(count, rank) / 2**count
        if chance > 0.025:
            return max(0, rank - 1)
    return 0
