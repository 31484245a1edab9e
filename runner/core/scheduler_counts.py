"""What Linux's scheduler has counted: how long threads waited for a core, and how much others used the cores."""

import contextlib
import os
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import psutil

# Waking a thread on an idle core is counted as waiting too, and takes up to this long in a virtual machine.
WAKE_UP_MS = 0.05
# Other processes crowd the machine if together they use more than this share of one core.
CROWDING_SHARE = 0.15


class ThreadCounts(NamedTuple):
    """The three numbers of a thread's `schedstat` file."""

    running_ms: float = 0.0
    waiting_ms: float = 0.0
    time_slices: int = 0

    def since(self, earlier: "ThreadCounts") -> "ThreadCounts":
        return ThreadCounts(
            self.running_ms - earlier.running_ms,
            self.waiting_ms - earlier.waiting_ms,
            self.time_slices - earlier.time_slices,
        )

    @property
    def delay_ms(self) -> float:
        """The waiting that wake-ups do not explain."""
        return max(0.0, self.waiting_ms - WAKE_UP_MS * self.time_slices)


def own_counts() -> ThreadCounts:
    """Reads the calling thread's counts. They are zeros on a system that keeps none."""
    return _read("/proc/thread-self/schedstat")


def counts_by_thread(pid: int) -> dict[int, ThreadCounts]:
    """Reads the counts of each living thread of a process, by its id."""
    try:
        threads = os.listdir(f"/proc/{pid}/task")
    except OSError:
        return {}
    return {int(thread): _read(f"/proc/{pid}/task/{thread}/schedstat") for thread in threads}


def running_threads() -> int:
    """Counts this process's threads that have a core or wait for one."""
    count = 0
    for state in Path("/proc/self/task").glob("*/stat"):
        with contextlib.suppress(OSError):  # the thread has ended
            count += state.read_text().rpartition(") ")[2].startswith("R")
    return count


def counts_since(earlier: dict[int, ThreadCounts], now: dict[int, ThreadCounts]) -> dict[int, ThreadCounts]:
    return {thread: counts.since(earlier.get(thread, ThreadCounts())) for thread, counts in now.items()}


def _read(path: str) -> ThreadCounts:
    try:
        with open(path, "rb", buffering=0) as file:
            running_ns, waiting_ns, time_slices = map(int, file.read(128).split())
    except (OSError, ValueError):  # the thread has ended, or the system keeps no such counts
        return ThreadCounts()
    return ThreadCounts(running_ns / 1e6, waiting_ns / 1e6, time_slices)


class OtherLoad:
    """Measures what other processes have taken from this process's cores since it was made."""

    def __init__(self, partners: Sequence[int] = ()) -> None:
        """`partners` are processes whose work is our own."""
        self._partners = list(map(psutil.Process, partners))
        self._start = time.perf_counter()
        self._unused_at_start = self._unused_seconds()

    def is_crowding(self) -> bool:
        elapsed = time.perf_counter() - self._start
        taken = len(self._idle_seconds()) * elapsed - (self._unused_seconds() - self._unused_at_start)
        return taken > CROWDING_SHARE * elapsed

    def _unused_seconds(self) -> float:
        """The time of the cores that no other process has had."""
        partners = sum(sum(each.cpu_times()[:4]) for each in self._partners)
        return sum(self._idle_seconds()) + sum(os.times()[:4]) + partners

    @staticmethod
    def _idle_seconds() -> list[float]:
        cores = list(enumerate(psutil.cpu_times(percpu=True)))
        allowed = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else range(len(cores))
        return [times.idle + getattr(times, "iowait", 0.0) for number, times in cores if number in allowed]
