"""Has OpenMP's threads sleep at their barriers while the machine is busy, and spin there while it is idle.

A thread that spins for a teammate who has no core wastes a whole time slice, so a step of 0.04 ms can take 36 ms.
Sleeping costs a wake-up for each step instead, which would slow small steps on an idle machine.

GNU OpenMP reads its policy only when it is loaded. But it all but stops spinning while it has more threads than cores,
so an idle team, parked in a thread of its own, is the switch. A kernel keeps all its threads, and so its races.
"""

import _thread
import ctypes
import os
from time import monotonic

import torch

from runner.core.scheduler_counts import ThreadCounts, counts_by_thread, counts_since

# The counts are read at most this often, and reading them may take this share of the time.
SHORTEST_WINDOW_S, READING_SHARE = 0.02, 0.02
# The machine is busy if the threads together wait for more than this share of a window.
BUSY_SHARE = 0.1
# Serial steps find a free core even on a busy machine, so one quiet window proves little.
QUIET_SECONDS = 1.0

_start_team = getattr(ctypes.CDLL(torch._C.__file__), "GOMP_parallel", None)
_does_nothing = ctypes.CDLL(None).getpid


class _ParkedTeam:
    """Its owner is a bare thread, which the checks for a kernel's leftover threads do not count."""

    def __init__(self, size: int) -> None:
        self._started, self._released = _thread.allocate_lock(), _thread.allocate_lock()
        self._started.acquire()
        self._released.acquire()
        _thread.start_new_thread(self._hold, (size,))
        self._started.acquire()

    def _hold(self, size: int) -> None:
        assert _start_team is not None
        _start_team(_does_nothing, None, size, 0)
        self._started.release()
        self._released.acquire()

    def release(self) -> None:
        self._released.release()


class _Policy:
    def __init__(self) -> None:
        self._team: _ParkedTeam | None = None
        self._counts: dict[int, ThreadCounts] | None = None
        self._window_start = self._window_end = self._busy_until = 0.0

    def adapt(self) -> None:
        """Chooses by how long the threads have waited since the last choice. Call it between steps."""
        threads, now = torch.get_num_threads(), monotonic()
        if threads == 1 or _start_team is None or now < self._window_end:
            return
        earlier, self._counts = self._counts, counts_by_thread(os.getpid())
        if earlier is not None:
            delay_ms = sum(each.delay_ms for each in counts_since(earlier, self._counts).values())
            if delay_ms > BUSY_SHARE * 1e3 * (now - self._window_start):
                self._busy_until = now + QUIET_SECONDS
        self._window_start, self._window_end = now, now + max(SHORTEST_WINDOW_S, (monotonic() - now) / READING_SHARE)
        # Until the first window has ended, sleeping is the cheaper mistake.
        if earlier is not None and now > self._busy_until:
            self.spin()
        elif self._team is None:
            self._team = _ParkedTeam(max(2, (os.cpu_count() or 1) + 2 - threads))

    def spin(self) -> None:
        """Restores OpenMP's own policy, under which kernels are timed."""
        if self._team:
            self._team.release()
            self._team = None


WAITING = _Policy()
