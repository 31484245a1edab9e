"""Times calls by a device's events, without the time that the host needs to launch them."""

from collections.abc import Callable
from statistics import median
from time import perf_counter
from typing import Any

from runner.core.backend import Call

TRIES = 5
# Before each sample the device is kept busy for this many times the host's usual time, and this much more.
HOLD_FACTOR, HOLD_MS = 2.0, 0.05
# A host that needs longer than this for a sample is waiting for the device, or launches more than a queue holds.
LONGEST_HOLD_MS = 50.0
# A host's time that is below this share of a sample cannot have changed it much.
LAUNCH_SHARE = 0.1
# A call leaves work on another stream if the device stays busy for this long after its own stream is done.
LEFT_MS, LEFT_SHARE = 0.01, 0.02


def events(runtime: Any, count: int) -> list[Any]:
    return [runtime.Event(enable_timing=True) for _ in range(count)]


def span_ms(runtime: Any, work: Call) -> float:
    """Between two events on the current stream."""
    start, end = events(runtime, 2)
    start.record()
    work()
    end.record()
    runtime.synchronize()
    return start.elapsed_time(end)


def _host_ms(call: Call, repeats: int = 1) -> float:
    start = perf_counter()
    for _ in range(repeats):
        call()
    return 1e3 * (perf_counter() - start)


class EventTimer:
    def __init__(
        self, runtime: Any, call: Call, hold: Callable[[float], None], evict: Call | None, wait_for_launches: Call
    ) -> None:
        """`hold` keeps the device busy for so many milliseconds, if it can. `evict` is for a cold cache."""
        self._runtime, self._call, self._hold, self._evict = runtime, call, hold, evict
        self._wait_for_launches = wait_for_launches
        self._sampled_host_ms: list[float] = []
        self._host_ms: list[float] = []
        self._waited: list[bool] = []  # for each sample, whether the device had to wait for the host
        self.on_all_streams = self._leaves_work()
        self._first_host_ms = median(self._host_ms)

    def totals_ms(self, repeats: int, count: int) -> list[float]:
        if not self._evict:
            return self._spans_ms(repeats, count)
        spans = self._spans_ms(1, repeats * count)
        return [sum(spans[start : start + repeats]) for start in range(0, len(spans), repeats)]

    def facts(self) -> dict[str, Any]:
        # The first calls of a backward pass had to run the forward pass too. A sample may have met a full queue.
        host_ms = min(self._first_host_ms, median(self._sampled_host_ms or [self._first_host_ms]))
        return {"host_us": 1e3 * host_ms, "launch_bound": 2 * sum(self._waited) > len(self._waited)}

    def _spans_ms(self, repeats: int, count: int) -> list[float]:
        """All are queued before any is waited for."""
        pairs, hosts_ms = [events(self._runtime, 2) for _ in range(count)], []
        hold_ms = HOLD_FACTOR * repeats * self._first_host_ms + HOLD_MS
        self._runtime.synchronize()
        for start, end in pairs:
            if self._evict:
                self._evict()
            # Work on another stream would not wait for the hold, and would start before its event.
            if hold_ms < LONGEST_HOLD_MS and not self.on_all_streams:
                self._hold(hold_ms)
            if self.on_all_streams:
                self._runtime.synchronize()
            self._wait_for_launches()
            start.record()
            host_ms = _host_ms(self._call, repeats)
            if self.on_all_streams:
                self._runtime.synchronize()
            end.record()
            host_ms += _host_ms(self._wait_for_launches)
            self._sampled_host_ms.append(host_ms / repeats)
            hosts_ms.append(host_ms if start.query() else 0.0)
        self._runtime.synchronize()
        spans = [start.elapsed_time(end) for start, end in pairs]
        self._waited += [host_ms > LAUNCH_SHARE * span for host_ms, span in zip(hosts_ms, spans, strict=True)]
        return spans

    def _leaves_work(self) -> bool:
        usual = median(self._own_and_left_ms(wait=True)[1] for _ in range(TRIES))
        tries = (self._own_and_left_ms(wait=False) for _ in range(TRIES))
        return all(left > usual + LEFT_MS + LEFT_SHARE * own for own, left in tries)

    def _own_and_left_ms(self, wait: bool) -> tuple[float, float]:
        start, own_end, end = events(self._runtime, 3)
        self._runtime.synchronize()
        start.record()
        self._host_ms.append(_host_ms(self._call) + _host_ms(self._wait_for_launches))
        if wait:
            self._runtime.synchronize()
        own_end.record()
        self._runtime.synchronize()
        end.record()
        self._runtime.synchronize()
        return start.elapsed_time(own_end), own_end.elapsed_time(end)
