"""How often a kernel is called for its timing.

1. Calls are repeated until a window is no faster than the one before.
2. Samples are taken until the median's interval is tight, or the cap is reached.
3. If times are still falling, or on a device rising as it heats, that was warm-up, and sampling starts again.
4. If other processes spoilt most turns, sampling starts again once, as they may have been passing by.
"""

import math
import random
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean, median
from time import monotonic, perf_counter, process_time
from typing import Any

from runner.core.backend import Call, Stopwatch
from runner.core.scheduler_counts import OtherLoad
from runner.timing.intervals import FEWEST_SAMPLES, Estimate, median_of, ratio_of_totals
from runner.timing.pace import deciles, lacked_cores
from runner.timing.turns import STILL_FALLING, Series

# Shorter calls are timed several in a row, so that the clock's own cost and resolution do not show.
SHORTEST_SAMPLE_S = 2e-4
TURN_S = 4e-3
WARM_UP_WINDOW_S, LONGEST_WARM_UP_S = 0.025, 3.0
SHORTEST_SAMPLING_S, USUAL_CAP_S = 0.25, 0.35
# A slow kernel's cap is the time of this many turns, up to the longest.
TURNS_IN_CAP, LONGEST_CAP_S = 30, 3.0
SHORTEST_GATE_S, GATE_CAP_S, FEWEST_GATE_TURNS = 0.5, 15.0, 24
TIGHT, NOISY = 0.01, 0.05
# Calls are uneven if their mean is this many times their median, without the few slowest, which may be chance.
UNEVEN, CHANCE_OUTLIERS = 1.5, 2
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
    turns_ms: Sequence[float | None] = ()  # the median of each turn, or None if the turn was spoilt
    calibration_ms: Mapping[str, Sequence[float]] = field(default_factory=dict)
    means_ms: Sequence[float] = ()  # the mean of each turn
    waited_for_cores: bool = False

    @property
    def median_ms(self) -> float:
        return median(self.samples_ms)

    @property
    def is_busy(self) -> bool:
        """Whether the time is that of waiting for cores. The calibration tells where the system counts no waits."""
        return self.waited_for_cores or lacked_cores(self.calibration_ms)

    @property
    def is_uneven(self) -> bool:
        """Whether some calls are so slow that many calls take far longer than the median says."""
        usual = sorted(self.samples_ms)[:-CHANCE_OUTLIERS]
        return bool(usual) and not self.is_busy and fmean(usual) > UNEVEN * self.median_ms

    def figures(self, flops: float | None, bytes_moved: int) -> dict[str, Any]:
        """Gives the figures of a record's `perf`."""
        time = median_of(self.samples_ms)
        paced = {"kernel": [ms for ms in self.turns_ms if ms is not None], **self.calibration_ms}
        return {
            "median_ms": time.value,
            "interval_ms": [time.low, time.high],
            "noisy": time.spread > NOISY or not self.settled or self.is_busy or self.is_uneven,
            "busy": self.is_busy or None,
            "samples_ms": self.samples_ms,
            "calls_per_sample": self.calls_per_sample,
            "tflops": flops / time.value / 1e9 if time.value and flops is not None else None,
            "gb_per_s": bytes_moved / time.value / 1e6 if time.value else None,
            "timer": self.timer,
            "cache": self.cache,
            "pace": {name: deciles(times) for name, times in paced.items()} if self.calibration_ms else None,
        }

    def speedup_over(self, other: "Timing", by_totals: bool = False) -> Estimate | None:
        """Compares turn by turn, so that whatever slows both cancels. None if either was timed on a busy machine.

        It compares the usual calls, unless `by_totals` or uneven calls ask for the time that all calls took.
        """
        if self.is_busy or other.is_busy:
            return None
        if by_totals or self.is_uneven or other.is_uneven:
            return ratio_of_totals(other.means_ms, self.means_ms)
        pairs = zip(self.turns_ms, other.turns_ms, strict=True)
        ratios = [theirs / ours for ours, theirs in pairs if ours and theirs is not None]
        return median_of(ratios) if ratios else None


def gate_verdict(speedup: Estimate, gate: float) -> str:
    return "missed" if speedup.high < gate else "met" if speedup.low >= gate else "undecided"


def measure(
    watches: Sequence[Stopwatch],
    cap_s: float | None = None,
    calibration: Calibration | None = None,
    gate: float | None = None,
) -> list[Timing]:
    """Times the calls by turns. `cap_s` is the longest that each is sampled for.

    With `gate`, it goes on until the first one's speed-up over the second is known to lie on one side of that.
    """
    all_series = [Series(watch) for watch in watches]
    warm_up_ends = monotonic() + LONGEST_WARM_UP_S * len(all_series)
    start, used = perf_counter(), process_time()
    _warm_up(all_series[0], warm_up_ends)
    pieces = calibration(process_time() - used > PARALLEL_CORES * (perf_counter() - start)) if calibration else {}
    for series in all_series[1:]:
        _warm_up(series, warm_up_ends)
    was_busy = False
    while True:
        calibration_ms = _sample(all_series, cap_s, pieces, gate if len(all_series) == 2 else None)
        busy, drifting = any(map(Series.is_busy, all_series)), any(map(Series.is_drifting, all_series))
        is_final = was_busy if busy else not drifting
        if is_final or monotonic() > warm_up_ends:
            return [_timing(series, not drifting, calibration_ms) for series in all_series]
        was_busy |= busy
        for series in all_series:
            series.turns.clear()


def _warm_up(series: Series, deadline: float) -> None:
    """Calls until a window is no faster than the one before. It also finds how many calls make a turn."""
    previous, watch = math.inf, series.watch
    while True:
        window, paces_s, window_ends = list[float](), list[float](), monotonic() + WARM_UP_WINDOW_S
        while monotonic() < window_ends or not window:
            turn = series.take_turn()
            window += (times := turn.samples_ms)
            paces_s.append(turn.call_s)
            call_s = median(paces_s)
            series.repeats = math.ceil(SHORTEST_SAMPLE_S / call_s)
            if watch.facts and watch.cache == "warm" and min(times) > 0:  # the host's time is left out
                series.repeats = math.ceil(min(1e3 * SHORTEST_SAMPLE_S / median(times), TURN_S / call_s))
            series.count = math.ceil(TURN_S / (call_s * series.repeats))
        if median(window) >= STILL_FALLING * previous or monotonic() > deadline:
            return
        previous = median(window)


def _sample(
    all_series: list[Series], cap_s: float | None, calibration: Mapping[str, Call], gate: float | None
) -> dict[str, list[float]]:
    """Adds turns to each series. Gives the times of the calibration work."""
    paces: dict[str, list[float]] = {name: [] for name in calibration}
    load = OtherLoad(partners := [series.watch.process for series in all_series if series.watch.process])
    start, rounds, next_look = monotonic(), 0, SHORTEST_GATE_S if gate else SHORTEST_SAMPLING_S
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
        usual_cap_s = GATE_CAP_S if gate else min(max(USUAL_CAP_S, TURNS_IN_CAP * seconds / rounds), LONGEST_CAP_S)
        is_at_cap = rounds >= FEWEST_SAMPLES and seconds >= (cap_s or usual_cap_s)
        is_time_to_look = rounds >= (FEWEST_GATE_TURNS if gate else FEWEST_SAMPLES) and seconds >= next_look
        if not (is_at_cap or is_time_to_look):
            continue
        is_crowded = load.is_crowding()
        for series in all_series:
            # Threads that slept through another process's turn now and then wake up on one core.
            series.is_crowded = is_crowded or (bool(partners) and series.is_seldom_spoilt())
        if is_at_cap or (_is_decided(all_series, gate, seconds) if gate else _is_tight(all_series)):
            return paces
        # For a gate each look is a chance of a wrong answer, so there are few.
        next_look = seconds * (1.5 if gate else 1.1)


def _is_tight(all_series: list[Series]) -> bool:
    return all(median_of(series.medians_ms()).spread <= TIGHT for series in all_series)


def _is_decided(all_series: list[Series], gate: float, seconds: float) -> bool:
    own, baseline = all_series
    if own.is_busy() or baseline.is_busy():
        return seconds >= LONGEST_CAP_S
    speedup = ratio_of_totals(baseline.means_ms(), own.means_ms())
    return speedup is not None and gate_verdict(speedup, gate) != "undecided"


def _timing(series: Series, settled: bool, calibration_ms: Mapping[str, Sequence[float]]) -> Timing:
    samples = [time for turn in series.kept_turns() for time in turn.samples_ms]
    # At random, as every n-th might keep step with a kernel that is slow in every n-th call.
    kept = sorted(random.Random(0).sample(range(len(samples)), min(len(samples), MOST_KEPT)))
    is_busy = series.is_busy()
    return Timing(
        [float(f"{samples[index]:.6g}") for index in kept],
        series.repeats,
        series.watch.timer,
        series.watch.cache,
        settled,
        [median(turn.samples_ms) if is_busy or series.counts(turn) else None for turn in series.turns],
        calibration_ms,
        series.means_ms(),
        is_busy,
    )
