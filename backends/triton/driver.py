"""A Triton driver for a chip that is not there. It answers what Triton and libraries ask, and launches nothing."""

from collections.abc import Callable, Sequence
from typing import Any

import triton
from triton.backends.compiler import GPUTarget

from backends.triton.as_gpu import GPU, REGISTERS, capability, warp_size
from runner.core.chip import Chip


def target_of(chip: Chip) -> Any:
    compiler = chip.limits.compiler
    arch = int(chip.arch.removeprefix("sm")) if compiler == "cuda" else chip.arch
    return GPUTarget(compiler, arch, 0 if compiler == "npu" else warp_size(chip))


def backend_for(target: Any) -> Any:
    """Gives the installed Triton's compiler and driver for the target, if it has them."""
    return next((each for each in triton.backends.backends.values() if each.compiler.supports_target(target)), None)


class StandInDriver:
    def __init__(self, chip: Chip) -> None:
        self._chip, self._target, self.utils = chip, target_of(chip), self

    def activate(self) -> None:
        triton.runtime.driver.set_active(self)
        triton.testing.do_bench = triton.testing.do_bench_cudagraph = _benchmark
        for backend in triton.backends.backends.values():  # vLLM counts the active ones
            is_active = backend.compiler.supports_target(self._target)
            backend.driver.is_active = staticmethod(lambda is_active=is_active: is_active)

    def get_current_target(self) -> Any:
        return self._target

    def get_current_device(self) -> int:
        return 0

    def get_current_stream(self, device: object = None) -> int:
        return 0

    def get_active_torch_device(self) -> Any:
        return GPU

    def get_device_capability(self, device: object = None) -> tuple[int, int]:
        return capability(self._chip)

    def get_device_properties(self, device: object) -> dict[str, int]:
        chip = self._chip
        cores = {
            "multiprocessor_count": chip.processors,
            "num_aicore": chip.processors,
            "num_vectorcore": 2 * chip.processors,
        }
        return cores | {
            "max_shared_mem": chip.limits.shared_bytes,
            "max_num_regs": REGISTERS,
            "warpSize": warp_size(chip),
        }

    def get_benchmarker(self) -> Callable[..., Any]:
        return _benchmark


def _benchmark(call: Callable[[], object], *_: Any, quantiles: Sequence[float] | None = None, **__: Any) -> Any:
    """Code that chooses among kernels by timing them runs each once, and finds them all as fast."""
    call()
    return [1.0] * len(quantiles) if quantiles else 1.0
