import os
from collections.abc import Callable, Iterator
from time import perf_counter_ns
from types import MappingProxyType
from typing import Any

import numpy as np
import torch

from backends.common.spans import covered
from backends.jax.profiling import device_times_ms, trace
from runner.core.backend import Backend, Call, Stopwatch, require, spin
from runner.core.host import free_host_memory, processor_name
from runner.core.toolchain import Toolchain

COMPILE_EVENTS = ("jaxpr_trace_duration", "jaxpr_to_mlir_module_duration", "backend_compile_duration")
CALLS_IN_TRACE = 8
KNOWN_MS = 20.0
INTEGERS = {1: np.int8, 2: np.int16, 4: np.int32, 8: np.int64}
# The largest errors of exp and log on each chip, from JAX's own accuracy tests.
FUNCTION_ERRORS = {
    **dict.fromkeys(["TPU v2", "TPU v3", "TPU v4", "TPU v4 lite", "TPU v5 lite", "TPU v5e"], (116.0, 4030.5)),
    **dict.fromkeys(["TPU v5", "TPU v5p"], (109.5, 62.0)),
    **dict.fromkeys(["TPU v6 lite", "TPU v6e", "TPU7", "TPU7x"], (65.0, 2.5)),
}
SETUP_SOURCE = """
import jax
import numpy as np
to_kernel = lambda x: jax.numpy.array(x.contiguous().view(torch.uint8).numpy().view(jax.numpy.dtype(str(x.dtype)[6:])))
from_kernel = lambda x: torch.from_numpy(np.array(x).view(np.uint8)).view(getattr(torch, x.dtype.name))
"""


class JaxBackend(Backend):
    """Whichever device JAX has. Inputs are made by torch on the host, and handed over bit for bit."""

    device = "cpu"
    immutable = True
    timer = "wall_clock"
    remedy = "pip install jax"
    setup_source, vjp_function = SETUP_SOURCE, "backends.jax.vjp:vjp"
    has_interpreter = True
    precision_advice = MappingProxyType(
        {
            "bf16_operands": "a TPU does this unless a product has precision=HIGHEST",
            "tf32": "JAX on a GPU does this unless a product has precision=HIGHEST",
        }
    )

    def open(self) -> None:
        # Or the first worker would take most of a GPU, and leave none for the others.
        os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
        self.jax = require("jax", self.remedy)
        self.chip = self.jax.local_devices()[0]
        self.function_errors = FUNCTION_ERRORS.get(self.chip.device_kind, (0.0, 0.0))
        self.narrows = {} if self.jax.config.jax_enable_x64 else {"int64": "int32"}
        self.interprets = self.chip.platform != "tpu"
        self._compiling: list[tuple[float, float]] = []
        self.jax.monitoring.register_event_time_span_listener(self._note_span)

    def _note_span(self, event: str, start_time: float, end_time: float, **_: object) -> None:
        if event.endswith(COMPILE_EVENTS):
            self._compiling.append((start_time, end_time))

    def compile_ms(self) -> float:
        return 1e3 * covered(self._compiling)

    def describe(self) -> dict[str, Any]:
        on_host = self.chip.platform == "cpu"
        name = f"{processor_name()} (JAX on the CPU)" if on_host else self.chip.device_kind
        return {"device": name, "platform": self.chip.platform, "jax": self.jax.__version__}

    def free_memory(self) -> int:
        if stats := self.chip.memory_stats():
            return stats["bytes_limit"] - stats["bytes_in_use"]
        # The host also holds the original inputs and their staged copy, and XLA's temporaries.
        return free_host_memory() // 4

    def synchronize(self) -> None:
        self.jax.block_until_ready(self.jax.live_arrays())

    def time_ms(self, call: Call, repeats: int) -> float:
        start = perf_counter_ns()
        for _ in range(repeats):
            call()
        return (perf_counter_ns() - start) / 1e6

    def stopwatch(self, call: Call, cache: str) -> Stopwatch:
        """A TPU's own account of its time, from traces. Where there is none, the wall clock."""

        def traced_ms(repeats: int, count: int) -> list[float]:
            return device_times_ms(trace(call, repeats * count), count)

        def totals_ms(repeats: int, count: int) -> list[float]:
            if totals := traced_ms(repeats, count) or traced_ms(repeats, count):
                return totals
            raise RuntimeError("the profiler lost the device's events twice running")

        if self.chip.platform == "tpu" and traced_ms(1, CALLS_IN_TRACE):
            # Nothing stays in a TPU's fast memory from one call to the next.
            return Stopwatch("profiler_device_events", "cold", totals_ms, CALLS_IN_TRACE)
        return super().stopwatch(call, cache)

    def profiler_stopwatch(self, call: Call, cache: str) -> Stopwatch:
        return (self.stopwatch if self.chip.platform == "tpu" else super().profiler_stopwatch)(call, cache)

    def known_durations(self) -> Iterator[tuple[Call, float]]:
        """A program that waits for the host, so that a timer which does not wait for its result reads too little."""

        def waiting(value: Any) -> Any:
            spin(KNOWN_MS)
            return value

        program = self.jax.jit(lambda value: self.jax.pure_callback(waiting, value, value))
        yield self.bind(program, {"value": self.jax.numpy.zeros(8)}, None), KNOWN_MS

    def to_kernel(self, tensor: torch.Tensor) -> Any:
        size, dtype = tensor.element_size(), self.jax.numpy.dtype(str(tensor.dtype).removeprefix("torch."))
        # A copy, as JAX may keep the memory that it is given.
        words = np.array(tensor.view(getattr(torch, f"int{8 * size}")).numpy(), order="C")
        return self.jax.device_put(words.view(dtype), self.chip)

    def from_kernel(self, returned: Any) -> Any:
        if isinstance(returned, tuple | list):
            return [self.from_kernel(part) for part in returned]
        if isinstance(returned, dict):
            return {name: self.from_kernel(part) for name, part in returned.items()}
        if not isinstance(returned, self.jax.Array):
            return returned
        words = np.array(returned).view(INTEGERS[returned.dtype.itemsize])
        return torch.from_numpy(words).view(getattr(torch, returned.dtype.name))

    def bind(self, function: Callable[..., Any], arguments: dict[str, Any], updated: str | None) -> Callable[[], Any]:
        def call() -> Any:
            returned = self.jax.block_until_ready(function(**arguments))
            # A donated cache lives on as the last result.
            if updated in arguments and arguments[updated].is_deleted():
                arguments[updated] = returned[-1]
            return returned

        return call

    @property
    def toolchain(self) -> Toolchain:
        return require("backends.jax.toolchain", self.remedy).TOOLCHAIN
