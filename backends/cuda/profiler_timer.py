"""Device time, and the names of the kernels that ran, from torch.profiler."""

from collections import defaultdict
from typing import Any

import torch

from backends.common.spans import covered
from runner.core.backend import Call

# The kernel of torch.cuda._sleep. One is put on each side of what is timed.
MARKER, LONGEST_MARKER_MS = "spin_kernel", 0.02
LONGEST_NAME = 200


class ProfilerTimer:
    def __init__(self, runtime: Any, call: Call, evict: Call | None) -> None:
        self._runtime, self._call, self._evict = runtime, call, evict
        self._kernels_ms: dict[str, float] = {}

    def totals_ms(self, repeats: int, count: int) -> list[float]:
        if totals := self.traced_ms(repeats, count) or self.traced_ms(repeats, count):
            return totals
        raise RuntimeError("the profiler lost the device's events twice running")

    def facts(self) -> dict[str, Any]:
        return {"kernels_ms": self._kernels_ms}

    def traced_ms(self, repeats: int, count: int) -> list[float]:
        """How long the device was busy. Empty if the trace lacks events."""
        runs, calls = (repeats * count, 1) if self._evict else (count, repeats)
        groups: list[list[Any]] = [[]]
        for event in self._trace(runs, calls):
            if MARKER in event.name and covered([_span(event)]) < LONGEST_MARKER_MS:
                groups.append([])
            else:
                groups[-1].append(event)
        timed = groups[1::2]
        if len(groups) != 2 * runs + 1 or not all(timed):
            return []
        kernels_ms: dict[str, float] = defaultdict(float)
        for event in (event for group in timed for event in group):
            kernels_ms[event.name[:LONGEST_NAME]] += covered([_span(event)]) / (repeats * count)
        self._kernels_ms = dict(sorted(kernels_ms.items(), key=lambda item: -item[1]))
        spans, size = [covered(map(_span, group)) for group in timed], runs // count
        return [sum(spans[start : start + size]) for start in range(0, runs, size)]

    def _trace(self, runs: int, calls: int) -> list[Any]:
        """The device's events, in order."""
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
            for _ in range(runs):
                if self._evict:
                    self._evict()
                self._mark()
                for _ in range(calls):
                    self._call()
                self._mark()
        on_device = (event for event in profile.events() if event.device_type.name == "CUDA")
        return sorted((event for event in on_device if not getattr(event, "is_user_annotation", False)), key=_span)

    def _mark(self) -> None:
        """It waits, so that work on other streams stays on its side of the marker."""
        self._runtime.synchronize()
        self._runtime._sleep(1)
        self._runtime.synchronize()


def _span(event: Any) -> tuple[float, float]:
    return event.time_range.start / 1e3, event.time_range.end / 1e3
