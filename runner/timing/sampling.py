"""How often a kernel is called for its timing."""

import math
import statistics
from collections.abc import Callable
from dataclasses import dataclass

WARM_UP_MS = 25.0
# Shorter calls are timed several in a row, so that the clock's own cost and grain do not show.
SHORTEST_SAMPLE_MS = 0.5
SAMPLING_MS = 200.0
FEWEST_SAMPLES, MOST_SAMPLES = 5, 100


@dataclass(frozen=True)
class Timing:
    samples_ms: list[float]
    calls_per_sample: int

    @property
    def median_ms(self) -> float:
        return statistics.median(self.samples_ms)


def measure(time_ms: Callable[[int], float]) -> Timing:
    """`time_ms(n)` makes n calls in a row and gives their total time."""
    repeats, warmed = 1, 0.0
    while True:
        elapsed = time_ms(repeats)
        # A device's clock may read zero for a kernel that launches nothing.
        warmed += max(elapsed, SHORTEST_SAMPLE_MS)
        if warmed >= WARM_UP_MS:
            break
        if elapsed < SHORTEST_SAMPLE_MS and repeats < 2**12:
            repeats *= 2
    count = min(MOST_SAMPLES, max(FEWEST_SAMPLES, math.ceil(SAMPLING_MS / max(elapsed, SHORTEST_SAMPLE_MS))))
    return Timing([time_ms(repeats) / repeats for _ in range(count)], repeats)
