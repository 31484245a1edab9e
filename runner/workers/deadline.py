"""When a worker has had its time.

`timeout=` is for the kernel. Our own references and judging do not use it up, and neither does waiting for a core.
"""

import contextlib
from time import monotonic
from typing import Any

import psutil

from runner.core.host import core_count
from runner.core.scheduler_counts import counts_by_thread, counts_since

# A reference may hang too. One of our own steps gets this many timeouts, within these seconds beyond one.
STEP_TIMEOUTS, STEP_EXTRA_SECONDS = 10, (30.0, 600.0)
# While our own step runs, the kernel's clock stands still, and is looked at no more often than this.
SHORTEST_EXTENSION_S = 0.1
COMPILERS = {"ninja", "make", "nvcc", "cicc", "ptxas", "cc1", "cc1plus", "clang", "clang++", "hipcc", "ccec", "bisheng"}


def step_seconds(timeout: float) -> float:
    least, most = STEP_EXTRA_SECONDS
    return timeout + min(max(least, (STEP_TIMEOUTS - 1) * timeout), most)


class Deadline:
    def __init__(self, pid: int, timeout: float, compile_seconds: float, is_wall_time: bool) -> None:
        """Starts the clock. For `compile_seconds`, the timeout starts again whenever a compiler runs."""
        self._pid, self._timeout, self._is_wall_time = pid, timeout, is_wall_time
        self.start, self._counts = monotonic(), counts_by_thread(pid)
        self._compiling_ends = self.start + compile_seconds
        self._excused_s = 0.0  # of the kernel's time, that was spent compiling
        self.at = self.start + timeout

    def extend(self, note: dict[str, Any]) -> None:
        """Moves the deadline, once it has come, if the worker has time left. `note` is from its crash context."""
        now, share = monotonic(), self.running_share()
        step_s = now - note["step_start"] if note.get("checking") else 0.0
        used_s = now - self.start
        if note.get("compiling"):
            self._excused_s = used_s if self._is_wall_time else self._excused_s
            self.at = now + SHORTEST_EXTENSION_S
            return
        if not self._is_wall_time:
            used_s = (used_s - note.get("checked_s", 0.0) - step_s) * share
        if now < self._compiling_ends and self._is_compiling():
            self._excused_s = used_s
        left_s = self._timeout + self._excused_s - used_s
        if step_s and not self._is_wall_time:
            left_s = min(max(left_s, SHORTEST_EXTENSION_S), step_seconds(self._timeout) - step_s * share)
        if left_s > 0:
            self.at = now + max(left_s, SHORTEST_EXTENSION_S)

    def running_share(self) -> float:
        """The share of the time so far in which the worker was not waiting for a core that another process had."""
        elapsed_ms = 1e3 * (monotonic() - self.start)
        threads = counts_since(self._counts, counts_by_thread(self._pid)).values()
        waited_ms = max((each.delay_ms for each in threads), default=0.0)
        # Threads that fill all cores themselves have only waited for each other.
        filled_ms = sum(each.running_ms for each in threads) / core_count()
        return min(1.0, max(elapsed_ms - waited_ms, filled_ms) / elapsed_ms)

    def _is_compiling(self) -> bool:
        with contextlib.suppress(psutil.Error):
            return any(child.name() in COMPILERS for child in psutil.Process(self._pid).children(recursive=True))
        return False
