"""How often a kernel is called for its timing.

1. Calls are repeated until a window is no faster than the one before.
2. Samples are taken until the median's interval is tight, or the cap is reached.
3. If times are still falling, or on a device rising as it heats, that was warm-up, and sampling starts again.
"""

import math
import random
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from statistics import median
from time import monotonic, perf_counter, process_time
from typing import Any

from runner.core.backend import Call, Stopwatch
from runner.timing.intervals import FEWEST_SAMPLES, Estimate, median_of
from runner.timing.pace import deciles, lacked_cores

# Shorter calls are timed several in a row, so that the clock's own cost and resolution do not show.
SHORTEST_SAMPLE_S = 2e-4
TURN_S = 4e-3
WARM_UP_WINDOW_S, LONGEST_WARM_UP_S = 0.025, 3.0
STILL_FALLING = 0.97
SHORTEST_SAMPLING_S, USUAL_CAP_S = 0.25, 0.35
# A slow kernel's cap is the time of this many turns, up to the longest.
TURNS_IN_CAP, LONGEST_CAP_S = 30, 3.0
SHORTEST_GATE_S, GATE_CAP_S, FEWEST_GATE_TURNS = 0.5, 15.0, 24
TIGHT, NOISY = 0.01, 0.05
MOST_KEPT = 150
PARALLEL_CORES = 1.3
Calibration = Callable[[bool], Mapping[str, Call]]


@dataclass(frozen=True)
class Timing:
    samples_ms: list[float]
    calls_per_sample: int
    timer: str
    cache: str = "warm"
    settled: bool = True
    turns_ms: Sequence[float] = ()  # the median of each turn
    calibration_ms: Mapping[str, Sequence[float]] = field(default_factory=dict)

    @property
    def median_ms(self) -> float:
        return median(self.samples_ms)

    def figures(self, flops: float | None, bytes_moved: int) -> dict[str, Any]:
        """As a record's `perf`."""
        time, paced = median_of(self.samples_ms), {"kernel": self.turns_ms, **self.calibration_ms}
        return {
            "median_ms": time.value,
            "interval_ms": [time.low, time.high],
            "noisy": time.spread > NOISY or not self.settled or lacked_cores(self.calibration_ms),
            "samples_ms": self.samples_ms,
            "calls_per_sample": self.calls_per_sample,
            "tflops": flops / time.value / 1e9 if time.value and flops is not None else None,
            "gb_per_s": bytes_moved / time.value / 1e6 if time.value else None,
            "timer": self.timer,
            "cache": self.cache,
            "pace": {name: deciles(times) for name, times in paced.items()} if self.calibration_ms else None,
        }

    def speedup_over(self, other: "Timing") -> Estimate | None:
        """Turn by turn, so that whatever slows both cancels."""
        return _speedup(self.turns_ms, other.turns_ms)


def _speedup(own_ms: Sequence[float], other_ms: Sequence[float]) -> Estimate | None:
    ratios = [theirs / ours for ours, theirs in zip(own_ms, other_ms, strict=True) if ours]
    return median_of(ratios) if ratios else None


def gate_verdict(speedup: Estimate, gate: float) -> str:
    return "missed" if speedup.high < gate else "met" if speedup.low >= gate else "undecided"


@dataclass
class _Series:
    watch: Stopwatch
    repeats: int = 1
    count: int = 1
    turns: list[list[float]] = field(default_factory=list)

    def take_turn(self) -> list[float]:
        totals = self.watch.totals_ms(self.repeats, max(self.count, self.watch.fewest_at_a_time))
        return [total / self.repeats for total in totals]

    def warm_up(self, deadline: float) -> None:
        """Until a window is no faster than the one before. It also finds how many calls make a turn."""
        previous = math.inf
        while True:
            window, window_ends = list[float](), monotonic() + WARM_UP_WINDOW_S
            while (start := monotonic()) < window_ends or not window:
                times = self.take_turn()
                window += times
                call_s = (monotonic() - start) / (len(times) * self.repeats)
                self.repeats = math.ceil(SHORTEST_SAMPLE_S / call_s)
                if self.watch.facts and self.watch.cache == "warm" and min(times) > 0:  # the host's time is left out
                    self.repeats = math.ceil(min(1e3 * SHORTEST_SAMPLE_S / median(times), TURN_S / call_s))
                self.count = math.ceil(TURN_S / (call_s * self.repeats))
            if median(window) >= STILL_FALLING * previous or monotonic() > deadline:
                return
            previous = median(window)

    def medians(self) -> list[float]:
        return [median(turn) for turn in self.turns]

    def is_drifting(self) -> bool:
        """Whether every one of the last turns was faster than the usual one, or slower on a device, which heats."""
        medians = self.medians()
        last, usual = medians[-max(3, len(medians) // 6) :], median(medians)
        return max(last) < STILL_FALLING * usual or bool(self.watch.facts and STILL_FALLING * min(last) > usual)

    def timing(self, settled: bool, calibration_ms: Mapping[str, Sequence[float]]) -> Timing:
        samples = [time for turn in self.turns for time in turn]
        # At random, as every n-th might keep step with a kernel that is slow in every n-th call.
        kept = sorted(random.Random(0).sample(range(len(samples)), min(len(samples), MOST_KEPT)))
        rounded = [float(f"{samples[index]:.6g}") for index in kept]
        timer, cache = self.watch.timer, self.watch.cache
        return Timing(rounded, self.repeats, timer, cache, settled, self.medians(), calibration_ms)


def measure(
    watches: Sequence[Stopwatch],
    cap_s: float | None = None,
    calibration: Calibration | None = None,
    gate: float | None = None,
) -> list[Timing]:
    """Times the calls by turns. `cap_s` is the longest that each is sampled for.

    With `gate`, it goes on until the first one's speed-up over the second is known to lie on one side of that.
    """
    all_series = [_Series(watch) for watch in watches]
    warm_up_ends = monotonic() + LONGEST_WARM_UP_S * len(all_series)
    start, used = perf_counter(), process_time()
    for series in all_series:
        series.warm_up(warm_up_ends)
    pieces = calibration(process_time() - used > PARALLEL_CORES * (perf_counter() - start)) if calibration else {}
    while True:
        calibration_ms = _sample(all_series, cap_s, pieces, gate if len(all_series) == 2 else None)
        drifting = any(series.is_drifting() for series in all_series)
        if not drifting or monotonic() > warm_up_ends:
            return [series.timing(not drifting, calibration_ms) for series in all_series]
        for series in all_series:  # that was still the warm-up
            series.turns.clear()


def _sample(
    all_series: list[_Series], cap_s: float | None, calibration: Mapping[str, Call], gate: float | None
) -> dict[str, list[float]]:
    """Gives the times of the calibration work."""
    paces: dict[str, list[float]] = {name: [] for name in calibration}
    start, rounds, next_look = monotonic(), 0, 0.0
    while True:
        # A B, B A: neither always follows the other.
        for series in all_series[:: -1 if rounds % 2 else 1]:
            series.turns.append(series.take_turn())
        for name, work in calibration.items():
            work()  # into the cache
            before = perf_counter()
            work()
            paces[name].append(1e3 * (perf_counter() - before))
        rounds += 1
        seconds = (monotonic() - start) / len(all_series)
        if rounds < FEWEST_SAMPLES:
            continue
        if gate:
            if seconds >= (cap_s or GATE_CAP_S):
                return paces
            # Each look is a chance of a wrong answer, so there are few.
            if rounds >= FEWEST_GATE_TURNS and seconds >= max(SHORTEST_GATE_S, next_look):
                next_look, speedup = 1.5 * seconds, _speedup(*(series.medians() for series in all_series))
                if speedup and gate_verdict(speedup, gate) != "undecided":
                    return paces
            continue
        if seconds >= (cap_s or min(max(USUAL_CAP_S, TURNS_IN_CAP * seconds / rounds), LONGEST_CAP_S)):
            return paces
        if seconds >= max(SHORTEST_SAMPLING_S, next_look):
            next_look = 1.1 * seconds
            if all(median_of(series.medians()).spread <= TIGHT for series in all_series):
                return paces
