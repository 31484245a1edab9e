from functools import cached_property
from time import perf_counter_ns  # bound now, before any kernel could replace it
from typing import Any

import torch

from backends.triton.toolchain import TOOLCHAIN
from runner.core.backend import Backend, Call
from runner.core.host import free_host_memory, last_level_cache_bytes, processor_name
from runner.core.toolchain import Toolchain


class CpuBackend(Backend):
    device = "cpu"
    shares_host_memory = interprets = has_interpreter = True
    timer = "wall_clock"

    def open(self) -> None:
        """The CPU needs no setup."""

    def describe(self) -> dict[str, Any]:
        return {"device": processor_name(), "threads": torch.get_num_threads()}

    def free_memory(self) -> int:
        return free_host_memory()

    def synchronize(self) -> None:
        """A call on the CPU has finished when it returns."""

    def time_ms(self, call: Call, repeats: int) -> float:
        start = perf_counter_ns()
        for _ in range(repeats):
            call()
        return (perf_counter_ns() - start) / 1e6

    def calibration(self, is_parallel: bool) -> dict[str, Call]:
        """Uses all threads only for a parallel kernel, because idle threads keep spinning and slow a serial one."""
        few, square = torch.ones(4, dtype=torch.float32), torch.ones(2, 160, 160, dtype=torch.float32)
        serial: dict[str, Call] = {"one_thread": lambda: [torch.add(few, few) for _ in range(30)]}
        return serial | ({"all_threads": lambda: torch.mm(square[0], square[0], out=square[1])} if is_parallel else {})

    def evict_cache(self) -> None:
        self._eviction_buffer.add_(1)  # a plain fill may bypass the cache

    @cached_property
    def _eviction_buffer(self) -> torch.Tensor:
        return torch.zeros(2 * last_level_cache_bytes(), dtype=torch.uint8)

    @property
    def toolchain(self) -> Toolchain:
        return TOOLCHAIN
