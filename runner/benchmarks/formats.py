"""The table of benchmark formats, and how a path or a kernel's name finds its format."""

import os
import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from runner.benchmarks.code import BenchmarkCode, Solutions, Unreadable
from runner.benchmarks.flashinfer import files as flashinfer
from runner.benchmarks.flashinfer.reader import DefinitionCode
from runner.benchmarks.kernelbench import files as kernelbench
from runner.core.errors import UsageError
from runner.core.job import OF_REFERENCE, KernelRef
from runner.opspec.op import Op
from runner.reading.case_spec import CaseSpec, Layer
from runner.reading.library import SUFFIXES

NO_SOLUTION = KernelRef("none", None)


class BenchmarkFormat(NamedTuple):
    ending: str  # a pattern for the end of a +case= that names one problem
    problem_at: Callable[[Path], Op]
    problems_under: Callable[[Path], Iterator[Op]]  # a folder
    solutions_at: Callable[[Path], Solutions]  # a folder, or one file


FORMATS = (
    BenchmarkFormat(r"\.py", kernelbench.problem_at, kernelbench.problems_under, kernelbench.solutions_at),
    BenchmarkFormat(r"\.(json|jsonl(:.+)?)", flashinfer.problem_at, flashinfer.problems_under, flashinfer.solutions_at),
)


def problem_case(path: Path) -> CaseSpec | None:
    """Reads one problem. Gives None if no benchmark's files end so."""
    for each in FORMATS:
        if re.search(f"{each.ending}$", str(path), re.IGNORECASE):
            return _case_of(each.problem_at(path))
    return None


def is_set(path: Path) -> bool:
    is_folder = os.path.isdir(path) and path.suffix.lower() not in SUFFIXES["suite"]
    return is_folder or path.suffix.lower() == flashinfer.WORKLOADS


def problem_cases(path: Path) -> list[CaseSpec]:
    """Reads a folder, or a file of workloads. Two problems of one name are told apart by their folders."""
    if os.path.isdir(path):
        cases = [_case_of(op, path) for each in FORMATS for op in each.problems_under(path)]
    else:
        cases = list(map(_case_of, flashinfer.problems_listed_in(path)))
    if not cases:
        raise UsageError(f"{path} has no problem: no file such as 19_ReLU.py, no definition and no workload.")
    counts = Counter(case.name for case in cases)
    return [
        replace(case, name=f"{Path(case.origin).parent}/{case.name}") if counts[case.name] > 1 else case
        for case in cases
    ]


def solution_named(name: str, op: Op | None) -> KernelRef | str:
    """Reads a solution in JSON, or adds the usual entry point to a Python file. Any other name stays as it is."""
    if name.lower().endswith(".json"):
        if op and not isinstance(op.code, DefinitionCode):
            raise UsageError(f"the kernel '{name}' is a solution, so its case must be a definition or a workload.")
        return flashinfer.solution_kernel(name)
    if name.endswith(".py") and op and isinstance(op.code, BenchmarkCode):
        return f"{name}:{op.code.entry}"
    return name


class SolutionFinder:
    """Reads each folder of solutions once."""

    def __init__(self) -> None:
        self._found: dict[Path, Solutions] = {}

    def kernels(self, op: Op, name: str, is_given: bool, set_folder: Path | None) -> list[KernelRef | str]:
        """Lists a problem's solutions: from the folder that kernel= names, or else from the set's own.

        The list is empty if the name stands for one kernel, as it does for any other op.
        """
        if isinstance(op.code, Unreadable):
            return ["default"]
        if not isinstance(op.code, BenchmarkCode):
            return []
        place = Path(os.path.expanduser(name))
        if (os.path.isdir(place) and name not in ("default", *OF_REFERENCE)) or (
            set_folder and place.suffix == ".json"
        ):
            if not self._at(place):
                example = "level_1_problem_19_sample_0_kernel.py"
                raise UsageError(f"kernel={name} has no solution: no file such as {example}, and no solution in JSON.")
            return [*op.code.own_solutions(op, self._at(place))] or [NO_SOLUTION]
        if set_folder and name == "default" and not is_given:
            return [*op.code.own_solutions(op, self._at(set_folder))]
        return []

    def _at(self, place: Path) -> Solutions:
        if place not in self._found:
            self._found[place] = {key: found for each in FORMATS for key, found in each.solutions_at(place).items()}
        return self._found[place]


def _case_of(op: Op, set_folder: Path | None = None) -> CaseSpec:
    assert isinstance(op.code, BenchmarkCode)
    return CaseSpec(op.code.case_name, (Layer({"op": op}, op.code.selector),), set_folder=set_folder, is_imported=True)
