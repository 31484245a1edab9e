import inspect
import os
from collections.abc import Collection, Iterable
from functools import cached_property
from time import perf_counter_ns  # bound now, before any kernel could replace it
from typing import Any

import torch

from backends.cpu import triton_shim
from runner.core.backend import Backend, Call
from runner.core.errors import Unavailable
from runner.core.host import free_host_memory, last_level_cache_bytes, processor_name


def require_shim(dtypes: Iterable[str]) -> str | None:
    """Why Triton's interpreter runs uncorrected, if it does. Cases in bfloat16 or FP8 are then refused."""
    misfit = triton_shim.install_shim()
    if misfit and (wrong := [dtype for dtype in dtypes if dtype.startswith(("bfloat16", "float8"))]):
        raise Unavailable(f"{misfit}, and without them it gets {min(wrong)} wrong: install one of those versions")
    return misfit


class CpuBackend(Backend):
    device = "cpu"
    shares_host_memory = interprets = True
    timer = "wall_clock"
    interpreter_source = f'{inspect.getsource(triton_shim)}\n\nos.environ["TRITON_INTERPRET"] = "1"\ninstall_shim()'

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

    def start_interpreter(self) -> None:
        os.environ["TRITON_INTERPRET"] = "1"
        triton_shim.install_shim()

    def interpreter_warnings(self, dtypes: Collection[str]) -> list[str]:
        misfit = require_shim(dtypes)
        lacks = "libdevice, autotuning and the check of each address are missing, and bfloat16 and FP8 are wrong"
        return [f"{misfit}. So {lacks}."] if misfit else []

    def config_count(self) -> int:
        return triton_shim.config_count()

    def use_config(self, number: int | None) -> None:
        triton_shim.use_config(number)

    def configs_used(self) -> str:
        return triton_shim.configs_used()

    def stray_access(self, error: BaseException) -> str | None:
        return triton_shim.stray_access(error)
