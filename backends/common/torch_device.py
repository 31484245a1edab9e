"""What accelerators that follow torch.cuda's interface have in common."""

import math
from abc import abstractmethod
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property, partial
from importlib import metadata
from time import perf_counter
from typing import Any

import torch

from backends.common.event_timer import EventTimer, events, span_ms
from backends.triton.toolchain import TOOLCHAIN
from runner.core.backend import Backend, Call, Stopwatch
from runner.core.errors import Unavailable, first_line
from runner.core.toolchain import Toolchain

CALLS_BY_HOST_CLOCK = 100


class TorchAccelerator(Backend):
    timer = "device_events"
    usual_cache = "cold"
    runtime: Any  # torch.cuda or torch.npu, set by `open`
    libraries: tuple[str, ...] = ()  # the distributions whose versions a record has, where they are installed

    @abstractmethod
    def find_runtime(self) -> Any:
        """The runtime, if it sees a device. It opens none."""

    def open(self) -> None:
        self.runtime = self.find_runtime()
        try:
            self.runtime.set_device(self.device)
            self.free_memory()
        except RuntimeError as error:
            is_taken = "busy" in str(error)
            why = ": in exclusive mode no other process may hold it, not even the one that calls assert_matches"
            raise Unavailable(f"The device does not open ({first_line(error)}){why * is_taken}") from error

    @property
    def toolchain(self) -> Toolchain:
        return TOOLCHAIN

    def device_count(self) -> int:
        return self.find_runtime().device_count()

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
        """Includes the launch and the work on every stream, and the few microseconds of waiting for the device."""
        start, end = events(self.runtime, 2)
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

    def hold(self, milliseconds: float, cache: str) -> None:
        """Keep the device busy. Evictions can do that only where the cache is to be cold."""
        for _ in range(math.ceil(milliseconds / self._eviction_ms) - 1 if cache == "cold" else 0):
            self.evict_cache()

    def wait_for_launches(self) -> None:
        """Waits until all that has been called is with the device. CUDA launches before a call returns."""

    def stopwatch(self, call: Call, cache: str) -> Stopwatch:
        evict = self.evict_cache if cache == "cold" else None
        timer = EventTimer(self.runtime, call, partial(self.hold, cache=cache), evict, self.wait_for_launches)
        name = f"{self.timer}_all_streams" if timer.on_all_streams else self.timer
        return Stopwatch(name, cache, timer.totals_ms, facts=timer.facts)

    def known_durations(self) -> Iterator[tuple[Call, float]]:
        yield self.evict_cache, self.ms_by_host_clock(self.evict_cache)

    def ms_by_host_clock(self, call: Call) -> float:
        """Times one call among many in a row, so that launching is hidden."""
        call()
        self.synchronize()
        start = perf_counter()
        for _ in range(CALLS_BY_HOST_CLOCK):
            call()
        self.synchronize()
        return 1e3 * (perf_counter() - start) / CALLS_BY_HOST_CLOCK

    def eviction_bytes(self) -> int:
        """Twice the size of the last-level cache, which is taken to be 192 MiB if the runtime gives none."""
        return 2 * (getattr(self.runtime.get_device_properties(0), "L2_cache_size", 0) or 192 * 2**20)

    @cached_property
    def library_versions(self) -> dict[str, str]:
        versions = {}
        for name in self.libraries:
            with suppress(metadata.PackageNotFoundError):
                versions[name] = metadata.version(name)
        return versions

    @cached_property
    def _eviction_buffer(self) -> torch.Tensor:
        return torch.empty(self.eviction_bytes() // 4, dtype=torch.int32, device=self.device)

    @cached_property
    def _eviction_ms(self) -> float:
        return min(span_ms(self.runtime, self.evict_cache) for _ in range(3))
