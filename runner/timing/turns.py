"""A kernel's turns at being timed, and which of them other processes have spoilt.

When one thread does all the work, its waits for a core are simply left out. When several share it, one may have gone on
while another waited, so the true time cannot be told, and such a turn does not count.
"""

import os
import threading
from dataclasses import dataclass, field
from statistics import fmean, median
from time import monotonic, process_time, thread_time
from typing import NamedTuple

from runner.core.backend import Stopwatch, WallClock
from runner.core.scheduler_counts import counts_by_thread, counts_since

STILL_FALLING = 0.97
# Waiting, or the work of other threads, counts from this share of a turn.
NOTABLE_SHARE = 0.05
# Threads that have ended took their counts with them. The rest of a process's time is known to a timer tick.
UNSEEN_SHARE = 0.5
# Where the usual turn lost over this share to waiting, leaving that out must at least halve the turns' scatter.
LARGE_CORRECTION, SCATTER_LEFT = 0.2, 0.5
# A kernel whose threads wait in more than this share of its turns may have started too many itself.
SELDOM = 0.25


class Turn(NamedTuple):
    samples_ms: list[float]
    left_out_ms: float = 0.0  # of each call, for which the calling thread waited
    helpers_waited_ms: float = 0.0  # of each call, summed over the other threads
    is_shared: bool = False  # whether other threads or a device did some of the work
    has_unseen_threads: bool = False
    call_s: float = 0.0  # how long each call held up its process, with whatever the timer adds

    @property
    def mean_ms(self) -> float:
        return fmean(self.samples_ms)

    @property
    def is_spoilt(self) -> bool:
        """On a machine that others use too."""
        waited_ms = self.left_out_ms + self.helpers_waited_ms
        return self.has_unseen_threads or (self.is_shared and waited_ms > NOTABLE_SHARE * self.mean_ms)


@dataclass
class Series:
    watch: Stopwatch
    repeats: int = 1  # calls in a sample
    count: int = 1  # samples in a turn
    turns: list[Turn] = field(default_factory=list)
    # Whether other processes have used the cores. If not, the kernel's threads only waited for each other.
    is_crowded: bool = False

    def take_turn(self) -> Turn:
        if self.watch.turn:
            return self.watch.turn(self.repeats, self.count)
        with self.watch.around_turn():
            return self._take_samples_and_waits(self.watch.clock) if self.watch.clock else self._take_samples()

    def _take_samples_and_waits(self, clock: WallClock) -> Turn:
        threads, left_out_ms, helpers_s = counts_by_thread(os.getpid()), clock.waited_ms, process_time() - thread_time()
        turn = self._take_samples()
        helpers_ms = 1e3 * (process_time() - thread_time() - helpers_s)
        helpers = counts_since(threads, counts_by_thread(os.getpid()))
        helpers.pop(threading.get_native_id(), None)
        calls, total_ms = len(turn.samples_ms) * self.repeats, sum(turn.samples_ms) * self.repeats
        waited_ms = sum(each.delay_ms for each in helpers.values())
        return turn._replace(
            left_out_ms=(clock.waited_ms - left_out_ms) / calls,
            helpers_waited_ms=waited_ms / calls,
            is_shared=helpers_ms + waited_ms > NOTABLE_SHARE * total_ms or not clock.is_on_host,
            has_unseen_threads=helpers_ms - sum(each.running_ms for each in helpers.values()) > UNSEEN_SHARE * total_ms,
        )

    def _take_samples(self) -> Turn:
        start = monotonic()
        totals = self.watch.totals_ms(self.repeats, max(self.count, self.watch.fewest_at_a_time))
        call_s = (monotonic() - start) / (len(totals) * self.repeats)
        return Turn([total / self.repeats for total in totals], call_s=call_s)

    def counts(self, turn: Turn) -> bool:
        return not (self.is_crowded and turn.is_spoilt)

    def is_seldom_spoilt(self) -> bool:
        return fmean(turn.is_spoilt for turn in self.turns) <= SELDOM

    def kept_turns(self) -> list[Turn]:
        """Gives the turns that count. If no true time can be told, it gives all of them, with their waiting."""
        if not self.is_busy():
            return list(filter(self.counts, self.turns))
        return [Turn([ms + turn.left_out_ms for ms in turn.samples_ms]) for turn in self.turns]

    def is_busy(self) -> bool:
        """Whether other processes have left no true time to be told."""
        turns = list(filter(self.counts, self.turns))
        if 2 * len(turns) < len(self.turns):
            return True
        if median(turn.left_out_ms - LARGE_CORRECTION * (turn.mean_ms + turn.left_out_ms) for turn in turns) <= 0:
            return False
        # A kernel that polls a clock or a device takes no longer for having waited, so nothing may be left out.
        net, whole = [turn.mean_ms for turn in turns], [turn.mean_ms + turn.left_out_ms for turn in turns]
        return _scatter(net) > SCATTER_LEFT * _scatter(whole)

    def means_ms(self) -> list[float]:
        """The mean call of each turn. A spoilt turn is taken as usual, unless its waiting cannot explain its time.

        Long calls are the likeliest to be spoilt, so leaving such turns out would hide them.
        """
        usual_ms = median(turn.mean_ms for turn in self.kept_turns())
        return [
            turn.mean_ms if self.counts(turn) else max(usual_ms, turn.mean_ms - turn.helpers_waited_ms)
            for turn in self.turns
        ]

    def medians_ms(self) -> list[float]:
        return [median(turn.samples_ms) for turn in self.kept_turns()]

    def is_drifting(self) -> bool:
        """Whether every one of the last turns was faster than the usual one, or slower on a device, which heats."""
        medians = self.medians_ms()
        last, usual = medians[-max(3, len(medians) // 6) :], median(medians)
        return max(last) < STILL_FALLING * usual or bool(self.watch.facts and STILL_FALLING * min(last) > usual)


def _scatter(times: list[float]) -> float:
    """The median absolute deviation."""
    middle = median(times)
    return median(abs(time - middle) for time in times)
