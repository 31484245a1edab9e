"""How often a kernel is called for its timing."""

import math
import statistics
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from runner.adapter import Backend

WARM_UP_MS = 25.0
# Shorter calls are timed several in a row, so that the clock's own cost and grain do not show.
SHORTEST_SAMPLE_MS = 0.5
SAMPLING_MS = 200.0
FEWEST_SAMPLES, MOST_SAMPLES = 5, 100


@dataclass(frozen=True)
class Timing:
    samples_ms: list[float]
    calls_per_sample: int
    timer: str

    @property
    def median_ms(self) -> float:
        return statistics.median(self.samples_ms)

    def figures(self, flops: float | None, bytes_moved: int) -> dict[str, Any]:
        """As a record's `perf`."""
        median = self.median_ms
        return {
            "median_ms": median,
            "samples_ms": self.samples_ms,
            "calls_per_sample": self.calls_per_sample,
            "tflops": flops / median / 1e9 if median and flops is not None else None,
            "gb_per_s": bytes_moved / median / 1e6 if median else None,
            "timer": self.timer,
        }


def measure(backend: Backend, call: Callable[[], object]) -> Timing:
    repeats, warmed = 1, 0.0
    while True:
        elapsed = backend.time_ms(call, repeats)
        # A device's clock may read zero for a kernel that launches nothing.
        warmed += max(elapsed, SHORTEST_SAMPLE_MS)
        if warmed >= WARM_UP_MS:
            break
        if elapsed < SHORTEST_SAMPLE_MS and repeats < 2**12:
            repeats *= 2
    count = min(MOST_SAMPLES, max(FEWEST_SAMPLES, math.ceil(SAMPLING_MS / max(elapsed, SHORTEST_SAMPLE_MS))))
    totals, timer = backend.sample_ms(call, repeats, count)
    return Timing([total / repeats for total in totals], repeats, timer)
