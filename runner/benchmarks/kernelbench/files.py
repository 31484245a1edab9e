"""Finds KernelBench's problems and solutions by the names of their files."""

import os
import re
from collections.abc import Hashable, Iterator
from pathlib import Path

from runner.benchmarks.code import Solutions, files_in, read_or_unreadable
from runner.benchmarks.kernelbench.reader import FORMAT, kernelbench_op
from runner.core.job import KernelRef
from runner.opspec.op import Op
from runner.reading.files import existing_file

PROBLEM_NAME = re.compile(r"\d+_.*\.py")
SOLUTION_NAME = re.compile(r"level_\d+_problem_(\d+)_sample_\d+_kernel\.py")


def problem_at(path: Path) -> Op:
    return kernelbench_op(existing_file("case file", path))


def problems_under(folder: Path) -> Iterator[Op]:
    for path in files_in(folder, "*.py"):
        if PROBLEM_NAME.fullmatch(path.name):
            yield read_or_unreadable(FORMAT, kernelbench_op, path)


def solutions_at(place: Path) -> Solutions:
    """Groups them by their problem's number."""
    found: dict[Hashable, list[tuple[Path, KernelRef]]] = {}
    for path in files_in(place, "*.py"):
        if match := SOLUTION_NAME.fullmatch(path.name):
            kernel = KernelRef(f"{path}:ModelNew", f"{os.path.abspath(path)}:ModelNew")
            found.setdefault(int(match[1]), []).append((path, kernel))
    return found
