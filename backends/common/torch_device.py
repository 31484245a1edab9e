"""What accelerators that follow torch.cuda's interface have in common."""

from functools import cached_property, partial
from statistics import median
from typing import Any

import torch

from runner.core.backend import Backend, Call, Stopwatch

# Eviction overwrites twice the size of the last-level cache. This size is assumed if the runtime gives none.
UNKNOWN_CACHE_BYTES = 192 * 2**20
# A call leaves work on another stream if the device stays busy for this long after its own stream is done.
LEFT_MS, LEFT_SHARE, LEFT_TRIES = 0.01, 0.02, 5


class TorchAccelerator(Backend):
    timer = "device_events"
    usual_cache = "cold"
    runtime: Any  # torch.cuda or torch.npu, set by `open`

    def device_count(self) -> int:
        return self.runtime.device_count()

    def free_memory(self) -> int:
        vars(self).pop("_eviction_buffer", None)
        self.runtime.empty_cache()
        return self.runtime.mem_get_info()[0]

    def peak_memory(self, call: Call) -> int:
        self.synchronize()
        self.runtime.reset_peak_memory_stats()
        before = self.runtime.memory_allocated()
        call()
        self.synchronize()
        return self.runtime.max_memory_allocated() - before

    def synchronize(self) -> None:
        self.runtime.synchronize()

    def time_ms(self, call: Call, repeats: int) -> float:
        """Includes the work on every stream, and so also the few microseconds of waiting for the device."""
        start, end = self._events(2)
        self.synchronize()
        start.record()
        for _ in range(repeats):
            call()
        self.synchronize()
        end.record()
        self.synchronize()
        return start.elapsed_time(end)

    def evict_cache(self) -> None:
        self._eviction_buffer.zero_()

    def stopwatch(self, call: Call, cache: str) -> Stopwatch:
        if self._leaves_work(call):
            return super().stopwatch(call, cache)._replace(timer="device_events_all_streams")
        return Stopwatch(self.timer, cache, partial(self._cold_ms if cache == "cold" else self._spans_ms, call))

    def _cold_ms(self, call: Call, repeats: int, count: int) -> list[float]:
        spans = self._spans_ms(call, 1, repeats * count, evict=True)
        return [sum(spans[start : start + repeats]) for start in range(0, len(spans), repeats)]

    def _spans_ms(self, call: Call, repeats: int, count: int, evict: bool = False) -> list[float]:
        """All are queued before any is waited for, so that the device need not wait for the host between them."""
        pairs = [self._events(2) for _ in range(count)]
        self.synchronize()
        for start, end in pairs:
            if evict:
                self.evict_cache()
            start.record()
            for _ in range(repeats):
                call()
            end.record()
        self.synchronize()
        return [start.elapsed_time(end) for start, end in pairs]

    def _leaves_work(self, call: Call) -> bool:
        def waited_for() -> None:
            call()
            self.synchronize()

        usual = median(self._own_and_left_ms(waited_for)[1] for _ in range(LEFT_TRIES))
        tries = (self._own_and_left_ms(call) for _ in range(LEFT_TRIES))
        return all(left > usual + LEFT_MS + LEFT_SHARE * own for own, left in tries)

    def _own_and_left_ms(self, call: Call) -> tuple[float, float]:
        start, own_end, end = self._events(3)
        self.synchronize()
        start.record()
        call()
        own_end.record()
        self.synchronize()
        end.record()
        self.synchronize()
        return start.elapsed_time(own_end), own_end.elapsed_time(end)

    def _events(self, count: int) -> list[Any]:
        return [self.runtime.Event(enable_timing=True) for _ in range(count)]

    @cached_property
    def _eviction_buffer(self) -> torch.Tensor:
        size = getattr(self.runtime.get_device_properties(0), "L2_cache_size", 0) or UNKNOWN_CACHE_BYTES
        return torch.empty(size // 2, dtype=torch.int32, device=self.device)
