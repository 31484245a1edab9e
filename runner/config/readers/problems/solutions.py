"""Solution files as kernels, and which problem each file of a folder is for."""

import os
import re
from contextlib import suppress
from pathlib import Path

from runner.config.readers.files import existing_file, read_json
from runner.config.readers.problems.schema import Solution, checked, read
from runner.config.readers.problems.sets import files_in
from runner.core.errors import UsageError
from runner.core.job import KernelRef
from runner.opspec.op import Op

KERNELBENCH_NAME = re.compile(r"level_(\d+)_problem_(\d+)_sample_\d+_kernel\.py")
NO_SOLUTION = KernelRef("none", None)


def solution_kernel(name: str) -> KernelRef:
    path = existing_file("kernel file", Path(os.path.expanduser(name)))
    solution = read(path, Solution)
    file, _, function = solution.spec.entry_point.rpartition("::")
    for source in (each.path for each in solution.sources):
        if os.path.isabs(source) or ".." in Path(source).parts:
            raise UsageError(f"{path}: the source '{source}' lies outside the solution's folder.")
    if file not in [each.path for each in solution.sources]:
        raise UsageError(f"{path}: its entry point is in {file}, which is not among its sources.")
    return KernelRef(name, f"{os.path.abspath(path)}:{function}", solution=solution.name or path.stem)


class Solutions:
    """Those in one folder, or in one file."""

    def __init__(self, place: Path) -> None:
        self._by_number: dict[int, list[tuple[int, Path]]] = {}
        self._by_definition: dict[str, list[tuple[Path, KernelRef]]] = {}
        for path in files_in(place, ".py"):
            if match := KERNELBENCH_NAME.fullmatch(path.name):
                self._by_number.setdefault(int(match[2]), []).append((int(match[1]), path))
        for path in files_in(place, ".json") if os.path.isdir(place) else [place]:
            with suppress(UsageError):  # other JSON files lie there too
                content = read_json(path)
                name = checked(content, dict, path).get("definition")
                if isinstance(name, str) and "spec" in content:
                    self._by_definition.setdefault(name, []).append((path, _even_if_broken(path)))

    def __bool__(self) -> bool:
        return bool(self._by_number or self._by_definition)

    def of(self, op: Op) -> list[KernelRef]:
        assert op.problem is not None
        path = Path(op.problem.path)
        if op.problem.format != "kernelbench":
            found = self._by_definition.get(op.name, [])
            # Several folders of SOL-ExecBench may define one name.
            beside = [kernel for file, kernel in found if Path(os.path.abspath(file)).parent == path.parent]
            return beside or [kernel for _, kernel in found]
        number, level = re.match(r"\d+", path.name), re.fullmatch(r"level_?(\d+)", path.parent.name)
        return [
            KernelRef(f"{file}:ModelNew", f"{os.path.abspath(file)}:ModelNew")
            for own_level, file in self._by_number.get(int(number[0]) if number else -1, [])
            if not level or own_level == int(level[1])
        ]


def _even_if_broken(path: Path) -> KernelRef:
    try:
        return solution_kernel(str(path))
    except UsageError as error:
        return KernelRef(str(path), f"{os.path.abspath(path)}:run", solution=path.stem, error=str(error).rstrip("."))
