"""What the ops of all public benchmarks have in common, as the parent process knows them."""

import os
import re
from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime, timezone
from pathlib import Path
from typing import Any, ClassVar

from runner.core.errors import ReferenceFault, UsageError, first_line
from runner.core.job import KernelRef
from runner.core.record import Benchmark
from runner.ops.files.kinds import FunctionCode
from runner.opspec.code import RESULT_COPIES
from runner.opspec.expressions import Expression
from runner.opspec.fields import COMMON_FIELDS, Dtype, Field
from runner.opspec.formulas import Formulas
from runner.opspec.op import Op
from runner.opspec.shape import Shape
from runner.opspec.tensors import Layout, total_bytes

# Solutions are written for CUDA, and build or move their tensors without asking.
NEEDS_CUDA = re.compile("CUDA_HOME|not compiled with CUDA|no NVIDIA driver|No CUDA GPUs|[Nn]inja is required")

# The solution files of a folder, each as a kernel, by whatever their format calls a problem.
Solutions = Mapping[Hashable, list[tuple[Path, KernelRef]]]


@dataclass(frozen=True, kw_only=True)
class BenchmarkCode(FunctionCode):
    fitter: ClassVar[str | None] = "runner.benchmarks.fit:fitted_problem"
    takes_listed_kernels = False
    has_kernels_to_inspect = False  # a solution is first imported under watch
    entry: ClassVar[str] = "run"  # what a solution's Python file defines
    # (shape) → the bytes that fit= must bring down, and then further ones that it brings down as far as it can.
    footprint: ClassVar[str]

    format: str  # as records name it
    path: str
    selector: str  # what +case= takes to select it again
    case_name: str

    def selection(self, shape: Shape, case_name: str) -> tuple[str, dict[str, Any]]:
        changes = {name: value for name, value in shape.values.items() if value != shape.op.fields[name].default}
        return self.selector, changes | ({} if case_name == self.case_name else {"name": case_name})

    def judging_bytes(self, layout: Layout) -> int:
        """Makes no guess at the results before they are known, as the largest input is often a weight."""
        return RESULT_COPIES * total_bytes(layout.results)

    def record_parts(self, shape: Shape, solution: str | None) -> dict[str, Any]:
        now = datetime.now(timezone.utc).isoformat(timespec="seconds")
        return {"benchmark": Benchmark(self.format, solution, self.workload_of(shape), now)}

    def missing_requirement(self, error: BaseException) -> str | None:
        if not NEEDS_CUDA.search(str(error)):
            return None
        who = "problem" if isinstance(error, ReferenceFault) else "solution"
        return f"The {who} needs CUDA, or a build tool that is missing ({first_line(error)})"

    def workload_of(self, shape: Shape) -> dict[str, Any] | None:
        """Describes the shape as the benchmark's own files would."""
        return None

    def sizes_to_fit(self, shape: Shape) -> list[str]:
        """Lists the fields that fit= may change."""
        return list(shape.values)

    def own_solutions(self, op: Op, solutions: Solutions) -> list[KernelRef]:
        return []


@dataclass(frozen=True, kw_only=True)
class Unreadable(BenchmarkCode):
    """A file among many that cannot be read. Its job reports that, and the others run."""

    builder = "runner.benchmarks.code:refuse"
    fitter = None

    error: str


def refuse(shape: Shape, context: object) -> None:
    assert isinstance(shape.op.code, Unreadable)
    raise ReferenceFault(shape.op.code.error)


def unreadable(format: str, path: Path, error: UsageError, name: str | None = None) -> Op:
    name, source, why = name or path.stem, os.path.abspath(path), str(error).partition("\n")[0].rstrip(".")
    return Op(
        name=name,
        digest=f"{source} {name}",
        files=(source,),
        fields=COMMON_FIELDS | {"dtype": Field(Dtype, "float32")},
        derived={"result_dtype": Expression("dtype")},
        formulas=Formulas(are_estimates=True),
        code=Unreadable(
            format=format, path=source, selector=str(path), case_name=name, reference=f"{source}:run", error=why
        ),
    )


def read_or_unreadable(format: str, read: Callable[[Path], Op], path: Path, name: str | None = None) -> Op:
    try:
        return read(path)
    except UsageError as error:
        return unreadable(format, path, error, name)


def files_in(folder: Path, pattern: str) -> Iterator[Path]:
    """Yields the files under a folder that are not hidden, in the order of the numbers in their names."""

    def place(path: Path) -> list[str]:
        return [part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", str(path))]

    for path in sorted(folder.rglob(pattern), key=place):
        if os.path.isfile(path) and "/." not in f"/{path.relative_to(folder)}":
            yield path
