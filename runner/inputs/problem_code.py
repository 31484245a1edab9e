"""What the module of a public benchmark's problem defines, beside an op's `fill` and `probes`."""

import importlib
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol, cast

from runner.core.errors import ReferenceFault
from runner.core.job import Job
from runner.opspec.op import Op
from runner.opspec.shape import Shape


class Adapter(NamedTuple):
    """How a solution becomes a kernel, in a form that a repro script can spell."""

    function: str  # of runner.core.problem_kernels
    arguments: dict[str, Any]
    is_triton: bool = False


class UpstreamCheck(NamedTuple):
    """What the benchmark's own check would say."""

    passed: bool
    max_abs_err: float | None = None
    max_rel_err: float | None = None
    calls: tuple[Callable[[], Any], ...] = ()  # of the solution and of the reference, as the benchmark times them


class ProblemCode(Protocol):
    def completed(self, shape: Shape, seed: int) -> Shape:
        """With what only the problem's own code can tell. Raises ReferenceFault if that does not take the shape."""

    def footprint(self, shape: Shape) -> tuple[int, ...]:
        """Bytes that fit= must bring down, and then further ones that it brings down as far as it can."""

    def reference(self, op: Op) -> Callable[..., Any]:
        """For a completed op."""

    def adapter(self, job: Job, device: str) -> Adapter | None: ...

    def upstream_check(self, job: Job, kernel: Any, device: str) -> UpstreamCheck | None: ...


def problem_code(op: Op) -> ProblemCode:
    if op.problem and op.problem.error:
        raise ReferenceFault(op.problem.error)
    return cast(ProblemCode, importlib.import_module(str(op.module)))
