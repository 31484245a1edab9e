"""Takes the place of Triton's compiled kernel. Triton still binds, specialises and caches each launch itself."""

from collections.abc import Sequence
from functools import cached_property, partial
from types import SimpleNamespace
from typing import Any, TypeVar

import torch
from triton.runtime import errors

from backends.triton import front_end
from backends.triton.builds import DEADLINE_SECONDS, Build, build_all
from backends.triton.interpreter.launch import interpret
from backends.triton.limits import grid_fault, lacking_resource
from backends.triton.overflow.search import find_overflow
from backends.triton.overflow.ttir import Function, parse
from runner.core.errors import InterpreterLimit, RuleBroken, Undecided
from runner.core.toolchain import Toolchain

Error = TypeVar("Error", bound=Exception)
SHOWN_OPTIONS = ("num_warps", "num_stages")
MOST_SHOWN_CONSTANTS = 8


class StandInKernel:
    """One specialisation of a kernel. It is compiled when it is first needed, and at most once."""

    function = module = packed_metadata = None

    def __init__(self, toolchain: Toolchain, src: Any, target: Any, options: dict[str, Any]) -> None:
        self._toolchain, self.src, self.name, self._request = toolchain, src, src.name, (src, target, options)
        self._build: Build | None = None
        self._is_translated = False
        self._front_end_error: Exception | None = None

    @classmethod
    def build_together(cls, kernels: Sequence["StandInKernel"]) -> None:
        if unbuilt := [kernel for kernel in dict.fromkeys(kernels) if kernel._build is None]:
            with unbuilt[0]._toolchain.job.compiling():
                for kernel, build in zip(unbuilt, build_all([each._request for each in unbuilt]), strict=True):
                    kernel._build = build

    @property
    def build(self) -> Build:
        self.build_together([self])
        assert self._build
        return self._build

    def launch(self, grid: Sequence[Any], *values: Any, stream: object = None) -> None:
        toolchain, function = self._toolchain, self.src.fn
        sizes = (*map(int, grid), 1, 1)
        if len(values) == len(function.arg_names):
            arguments = dict(zip(function.arg_names, values, strict=True))
        else:  # Triton for Ascend leaves the constants out
            names = [each.name for each in function.params if not each.is_constexpr]
            arguments = self._constants | dict(zip(names, values, strict=True))
        with torch._C.DisableTorchFunction():
            if toolchain.chip and toolchain.call.is_for_chip:
                self._check_for_chip(sizes[:3], arguments)
            else:
                self._translate()
            toolchain.job.launch_count += 1
            if toolchain.call.is_run:
                self._interpret(sizes[:3], arguments)

    def _interpret(self, grid: Any, arguments: dict[str, Any]) -> None:
        job, call = self._toolchain.job, self._toolchain.call
        try:
            race = interpret(self.src.fn, grid, arguments, "race" not in job.waived and not call.race)
        except (RuleBroken, InterpreterLimit) as error:
            call.fault = call.fault or error
            raise
        call.race = call.race or race

    def _translate(self) -> None:
        if not self._is_translated:
            self._is_translated, is_own = True, self._toolchain.chip is not None
            try:
                with self._toolchain.job.compiling():
                    (front_end.translate if is_own else front_end.translate_for_any_chip)(*self._request)
            except Exception as error:
                self._front_end_error = error
        if self._front_end_error:
            raise self._front_end_error.with_traceback(None)

    def _check_for_chip(self, grid: Any, arguments: dict[str, Any]) -> None:
        job, call, chip, build = self._toolchain.job, self._toolchain.call, self._toolchain.chip, self.build
        assert chip
        self._check_build()
        lacking = lacking_resource(build, chip)
        figures = {"shared_bytes": build.shared_bytes, "registers": build.registers, "spill_bytes": build.spill_bytes}
        launch = {"name": self.name, "config": self._config, "grid": list(grid), **figures, "fits": not lacking}
        if launch not in job.launches:
            job.launches.append(launch)
        if lacking:
            what, needed, most = lacking
            words = f"{self.name} needs {needed:,} {what}, of {most:,} on the {chip.name}, with {self._config_text}"
            raise _standing_for(errors.OutOfResources(needed, most, what), "resources", words)
        if "grid" not in job.waived and (fault := grid_fault(grid, build, chip)):
            raise RuleBroken("grid", f"{self.name} {fault}")
        if "index_overflow" not in job.waived and (fault := find_overflow(self._ir, self.src, grid, arguments)):
            call.fault = call.fault or RuleBroken("index_overflow", fault)
            raise call.fault

    def _check_build(self) -> None:
        build, chip = self.build, self._toolchain.chip
        name = f"{self.name} for the {chip.name}" if chip else self.name
        if build.is_front_ends_error:  # Triton's own exception says more, and its autotuner knows it
            front_end.translate(*self._request)
        if build.is_late:
            raise Undecided(
                f"compiling {name} took over {DEADLINE_SECONDS} s, with {self._config_text}: use smaller blocks"
            )
        if build.error or build.is_front_ends_error:
            kind = errors.PTXASError if build.is_assemblers_error else RuntimeError
            words = f"Triton cannot compile {name}: {build.error or 'its front end refuses it'}"
            raise _standing_for(kind(build.error), "compile", words)

    @cached_property
    def _ir(self) -> Function | None:
        return parse(self.build.ttir)

    @cached_property
    def _constants(self) -> dict[str, Any]:
        """Triton keys them by their path among the arguments, and Triton for Ascend by their name."""
        given, parameters = self.src.constants, [each for each in self.src.fn.params if each.is_constexpr]
        return {each.name: given.get((each.num,), given.get(each.name)) for each in parameters}

    @cached_property
    def _config(self) -> dict[str, Any]:
        settings = self._constants | {name: self._request[2][name] for name in SHOWN_OPTIONS}
        return {name: each if isinstance(each, int | None) else str(each) for name, each in settings.items()}

    @property
    def _config_text(self) -> str:
        """Sizes explain a kernel's resources better than its switches do."""
        sizes = [f"{name}={value}" for name, value in self._config.items() if type(value) is int]
        return ", ".join(sizes[-MOST_SHOWN_CONSTANTS:])

    # The rest is what Triton and libraries use of a compiled kernel.

    def run(self, x: int, y: int, z: int, *rest: Any) -> None:
        """The kernel's own arguments follow a stream, a function, two kinds of metadata and two hooks."""
        self.launch((x, y, z), *rest[6:])

    def __getitem__(self, grid: Sequence[int]) -> Any:
        return partial(self.launch, grid)

    def launch_metadata(self, *_: Any) -> None:
        return None

    def _init_handles(self) -> None:
        """There is no binary to load."""

    @property
    def metadata(self) -> SimpleNamespace:
        self._check_build()
        return SimpleNamespace(**self.build.metadata)

    @property
    def n_regs(self) -> int | None:
        return self.build.registers

    @property
    def n_spills(self) -> int:
        return (self.build.spill_bytes or 0) // 4


def _standing_for(error: Error, check: str, what: str) -> Error:
    """Marks the exception that a GPU would raise, which the caller or an autotuner may catch."""
    vars(error)["broken_rule"] = RuleBroken(check, what)
    return error
