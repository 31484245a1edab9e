"""The toolchain for Pallas kernels: JAX's interpreters, with their checks on, and its lowering for a TPU."""

import re
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
from jax._src.pallas.mosaic.interpret import race_detection_state
from jax.experimental import pallas
from jax.experimental.pallas import tpu

from backends.jax.tpu_lowering import Refusal, as_tpu, lower
from runner.core.chip import Chip
from runner.core.errors import RuleBroken
from runner.core.toolchain import JobLog, Named, Toolchain

_pallas_call = pallas.pallas_call


class PallasToolchain(Toolchain):
    language, instance = "Pallas", f"{__name__}:TOOLCHAIN"

    def start(self, chip: Chip | None) -> None:
        if chip and chip.limits.compiler != "tpu":
            raise NotImplementedError(f"Pallas kernels are lowered only for TPUs, and the {chip.name} is none")
        self.chip, pallas.pallas_call = chip, self._pallas_call
        race_detection_state.print = self._note_race  # the detector only prints what it finds
        self._set_checks(finds_races=True)

    def begin_job(self, log: JobLog) -> None:
        super().begin_job(log)
        self._set_checks(finds_races="race" not in log.waived)
        if self.chip:  # a function that is traced already would show no launch
            jax.clear_caches()

    def finding(self, error: Exception) -> None:
        tpu.reset_tpu_interpret_mode_state()

    def without_running(self, function: Callable[[Named], object], tensors: Named) -> None:
        assert self.chip
        known = {name: jax.numpy.asarray(each.numpy()) for name, each in tensors.items() if _has_integers(each)}
        shapes = {
            name: jax.ShapeDtypeStruct(
                each.shape, jax.dtypes.canonicalize_dtype(str(each.dtype).removeprefix("torch."))
            )
            for name, each in tensors.items()
            if name not in known
        }
        with as_tpu(self.chip.arch):
            jax.eval_shape(lambda arrays: (function(known | arrays), None)[1], shapes)

    def versions(self) -> dict[str, str]:
        return {"jax": jax.__version__}

    def _set_checks(self, finds_races: bool) -> None:
        checks = tpu.InterpretParams(out_of_bounds_reads="raise", uninitialized_memory="nan", detect_races=finds_races)
        tpu.set_tpu_interpret_mode(checks)

    def _note_race(self, report: str) -> None:
        """Reads a report with a line for each access: read of BUFFER from DEVICE, CORE, FILE:LINE:COLUMN (NAME)."""
        accesses = re.findall(r"(read|write) of .* from .*?([^/ ]+:\d+|pallas_call)", report)
        sides = " and ".join(f"a {kind} at {line}" for kind, line in accesses)
        self.call.race = self.call.race or f"{sides} touch the same memory, and nothing orders them"

    def _pallas_call(self, kernel: Any, *arguments: Any, **keywords: Any) -> Any:
        declare = partial(_pallas_call, kernel, *arguments)
        if _is_for_gpu(kernel, keywords) and not self.chip:
            with tpu.force_tpu_interpret_mode(None):
                return declare(**keywords | {"interpret": True})
        call = declare(**keywords)

        def checked_call(*operands: Any) -> Any:
            if self.call.is_for_chip:
                self._check(lambda *arrays: declare(**keywords | {"interpret": False})(*arrays), operands)
            return call(*operands)

        return checked_call if self.chip else call

    def _check(self, call: Callable[..., Any], operands: tuple[Any, ...]) -> None:
        assert self.chip
        self.job.launch_count += 1
        try:
            with self.job.compiling():
                launches = lower(call, operands, self.chip.arch)
        except Refusal as error:
            raise RuleBroken("compile", f"Pallas cannot lower it for the {self.chip.name}: {error}") from error
        for each in launches:
            asked = each.vmem_limit or self.chip.limits.shared_bytes
            room = {"VMEM": min(asked, self.chip.limits.shared_bytes), "SMEM": self.chip.limits.scalar_bytes}
            lacking = [space for space, most in room.items() if most and each.buffer_bytes[space] > most]
            launch = {
                "name": each.name,
                "grid": each.grid,
                "shared_bytes": each.buffer_bytes["VMEM"],
                "fits": not lacking,
            }
            if launch not in self.job.launches:
                self.job.launches.append(launch)
            for space in lacking:
                limit = "its vmem_limit_bytes" if room[space] == each.vmem_limit else f"the {self.chip.name}"
                needs = f"{each.buffer_bytes[space]:,} bytes of {space} for its buffers alone"
                raise RuleBroken("resources", f"{each.name} needs {needs}, where {limit} allows {room[space]:,}")


def _has_integers(tensor: Any) -> bool:
    return not tensor.is_meta and not tensor.is_floating_point()


def _is_for_gpu(kernel: Any, keywords: dict[str, Any]) -> bool:
    """Tells by its compiler's parameters, or by the modules that its file imports."""
    while hasattr(kernel, "func"):
        kernel = kernel.func
    names = [getattr(value, "__name__", "") for value in getattr(kernel, "__globals__", {}).values()]
    return "jax.experimental.pallas.triton" in names or "triton" in type(keywords.get("compiler_params")).__module__


TOOLCHAIN = PallasToolchain()
