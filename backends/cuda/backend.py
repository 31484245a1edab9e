import subprocess
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property, partial
from statistics import median
from types import MappingProxyType
from typing import Any

import torch

from backends.common.event_timer import span_ms
from backends.common.torch_device import TorchAccelerator
from backends.cuda.profiler_timer import ProfilerTimer
from backends.cuda.sanitizer import ComputeSanitizer
from runner.core.backend import Call, Sanitizer, Stopwatch
from runner.core.errors import Unavailable

REDUCED_SUMS = (
    "torch.matmul does this unless torch.backends.cuda.matmul.allow_bf16_reduced_precision_reduction, "
    "or its fp16 twin, is False"
)
DRIVER_FACTS = {"driver": "driver_version", "power_limit_w": "power.limit", "max_clock_mhz": "clocks.max.sm"}
# The clock is measured by a kernel that spins for this many cycles. It is throttled below this share of its best.
CLOCK_CYCLES, THROTTLED = 500_000, 0.9
SAMPLES_IN_TRACE = 16
KNOWN_CYCLES = 2_000_000, 100_000


class CudaBackend(TorchAccelerator):
    precision_advice = MappingProxyType({"half_accumulate": REDUCED_SUMS})
    device = reference_device = "cuda:0"
    libraries = (
        "triton",
        "flash-attn",
        "flash-attn-3",
        "flash-attn-4",
        "flashinfer-python",
        "deep-gemm",
        "sageattention",
        "vllm",
        "liger-kernel",
        "fla-core",
    )
    _best_mhz = 0.0

    def find_runtime(self) -> Any:
        if torch.version.hip:
            raise Unavailable("This torch was built for ROCm: use backend=rocm")
        if not torch.cuda.is_available():
            if torch.version.cuda is None:
                raise Unavailable(f"This torch ({torch.__version__}) was built without CUDA: install a CUDA build")
            raise Unavailable("No CUDA device is visible: check nvidia-smi and CUDA_VISIBLE_DEVICES")
        return torch.cuda

    def open(self) -> None:
        super().open()
        # Budgets are computed in float32. A kernel may turn TF32 on for itself.
        torch.set_float32_matmul_precision("highest")
        torch.backends.cudnn.allow_tf32 = False

    def describe(self) -> dict[str, Any]:
        facts, matmul = self.runtime.get_device_properties(0), torch.backends.cuda.matmul
        return {
            "device": facts.name,
            "uuid": str(facts.uuid),
            "multiprocessors": facts.multi_processor_count,
            "memory_bytes": facts.total_memory,
            # Once the newer flag has been set, torch refuses to tell the older one.
            "tf32": matmul.fp32_precision == "tf32" if hasattr(matmul, "fp32_precision") else matmul.allow_tf32,
            **self.vendor_facts,
            **self.library_versions,
        }

    @cached_property
    def vendor_facts(self) -> dict[str, Any]:
        facts = self.runtime.get_device_properties(0)
        known: dict[str, Any] = {"compute_capability": f"{facts.major}.{facts.minor}", "cuda": torch.version.cuda}
        with suppress(RuntimeError):  # the installed cuDNN does not suit this torch, which matters only if it is used
            known["cudnn"] = torch.backends.cudnn.version()
        query = [f"--query-gpu={','.join(DRIVER_FACTS.values())}", "--format=csv,noheader,nounits"]
        try:
            words = ["nvidia-smi", f"--id=GPU-{facts.uuid}", *query]
            answer = subprocess.run(words, capture_output=True, text=True, check=True, timeout=10).stdout
        except (OSError, subprocess.SubprocessError):
            return known
        return known | dict(zip(DRIVER_FACTS, map(str.strip, answer.split(",")), strict=False))

    def hold(self, milliseconds: float, cache: str) -> None:
        self.runtime._sleep(int(milliseconds * self._best_mhz * 1e3))

    def stopwatch(self, call: Call, cache: str) -> Stopwatch:
        return self._with_clocks(super().stopwatch(call, cache))

    def profiler_stopwatch(self, call: Call, cache: str) -> Stopwatch:
        timer = ProfilerTimer(self.runtime, call, self.evict_cache if cache == "cold" else None)
        if not (timer.traced_ms(1, 2) or timer.traced_ms(1, 2)):
            raise NotImplementedError("torch.profiler gave no events of the device for this call")
        return self._with_clocks(
            Stopwatch("profiler_device_events", cache, timer.totals_ms, SAMPLES_IN_TRACE, timer.facts)
        )

    def known_durations(self) -> Iterator[tuple[Call, float]]:
        for cycles in KNOWN_CYCLES:
            long_ms = self.ms_by_host_clock(partial(self.runtime._sleep, max(KNOWN_CYCLES)))
            yield partial(self.runtime._sleep, cycles), long_ms * cycles / max(KNOWN_CYCLES)

    def _with_clocks(self, watch: Stopwatch) -> Stopwatch:
        """It also measures the clock after each turn."""
        clocks = [max(self._clock_mhz() for _ in range(3))]

        def totals_ms(repeats: int, count: int) -> list[float]:
            totals = watch.totals_ms(repeats, count)
            clocks.append(self._clock_mhz())
            return totals

        def facts() -> dict[str, Any]:
            summary = [round(pick(clocks)) for pick in (min, median, max)]
            own = {"clock_mhz": summary, "throttled": median(clocks) < THROTTLED * max(clocks)}
            return own | (watch.facts() if watch.facts else {})

        return watch._replace(totals_ms=totals_ms, facts=facts)

    def _clock_mhz(self) -> float:
        self.runtime._sleep(CLOCK_CYCLES // 2)  # so that the next one is queued before its event is reached
        mhz = CLOCK_CYCLES / 1e3 / span_ms(self.runtime, partial(self.runtime._sleep, CLOCK_CYCLES))
        self._best_mhz = max(self._best_mhz, mhz)
        return mhz

    def capture(self, call: Call) -> Call:
        # Libraries set up their workspaces in the first call on a stream, which must not be the captured one.
        stream, graph = self.runtime.Stream(), self.runtime.CUDAGraph()
        self.synchronize()
        with self.runtime.stream(stream):
            call()
            self.synchronize()
            # A capture that fails can leave the generator and the allocator as if it still went on.
            was_spoilt, self.is_spoilt = self.is_spoilt, True
            with self.runtime.graph(graph, stream=stream):
                returned = call()
            self.is_spoilt = was_spoilt

        def replay() -> Any:
            graph.replay()
            return returned

        return replay

    def sanitizer(self, tool: str) -> Sanitizer:
        return ComputeSanitizer(tool)
