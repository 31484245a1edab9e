"""Medians with 95% confidence intervals, which assume nothing about the distribution."""

import math
from collections.abc import Sequence
from functools import cache
from statistics import median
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
    """From samples in the order in which they were taken."""
    count = min(len(samples), STRETCHES)
    cuts = [len(samples) * index // count for index in range(count + 1)]
    stretches = sorted(median(samples[cuts[index] : cuts[index + 1]]) for index in range(count))
    value, left_out = median(samples), _left_out(count)
    return Estimate(value, min(value, stretches[left_out]), max(value, stretches[-1 - left_out]))


def ratio_of(top: Sequence[float], bottom: Sequence[float]) -> Estimate:
    """Of the medians of two unrelated sets of positive samples."""
    above, below = median_of(top), median_of(bottom)
    value = above.value / below.value
    down = math.hypot(math.log(above.value / above.low), math.log(below.high / below.value))
    up = math.hypot(math.log(above.high / above.value), math.log(below.value / below.low))
    return Estimate(value, value * math.exp(-down), value * math.exp(up))


@cache
def _left_out(count: int) -> int:
    """How many of the sorted values at each end lie outside the interval, by the sign test."""
    chance = 0.0
    for rank in range(count):
        chance += math.comb(count, rank) / 2**count
        if chance > 0.025:
            return max(0, rank - 1)
    return 0
