"""Finds the definitions, workloads and solutions of FlashInfer Trace and SOL-ExecBench."""

import json
import os
import re
from collections.abc import Hashable, Iterator
from contextlib import suppress
from pathlib import Path

from runner.benchmarks.code import Solutions, Unreadable, files_in, read_or_unreadable, unreadable
from runner.benchmarks.flashinfer.reader import FORMAT, definition_op
from runner.benchmarks.flashinfer.schema import Definition, Solution, Trace, Workload, checked, read
from runner.core.errors import UsageError, first_line, unknown
from runner.core.job import KernelRef
from runner.opspec.op import Op
from runner.reading.files import existing_file, read_json, read_text

WORKLOADS, LARGEST_WORKLOAD_FILE = ".jsonl", 2**26


def problem_at(path: Path) -> Op:
    """Reads a definition, or one workload as FILE.jsonl:UUID."""
    if path.suffix.lower() == WORKLOADS:
        raise UsageError(f"{path} lists workloads: use +suite=, or choose one with +case={path}:UUID.")
    if not (match := re.fullmatch(r"(?is)(.*\.jsonl):(.+)", str(path))):
        return definition_op(read(existing_file("case file", path), Definition), path)
    file = existing_file("workload file", Path(match[1]))
    ops = dict(_workloads(file))
    if match[2] not in ops:
        raise unknown("workload", match[2], filter(None, ops), f" in {file}")
    return ops[match[2]]


def problems_listed_in(path: Path) -> list[Op]:
    found = [op for _, op in _workloads(existing_file("suite file", path))]
    errors = [op.code.error for op in found if isinstance(op.code, Unreadable)]
    if errors and len(errors) == len(found):
        raise UsageError(f"{errors[0]}.")
    return found


def problems_under(folder: Path) -> Iterator[Op]:
    """A definition that has workloads here runs with those, and any other at a small size."""
    used = set()
    for path in files_in(folder, f"*{WORKLOADS}"):
        if path.name == "workload.jsonl" or "workloads" in path.absolute().parts:
            try:
                for _, op in _workloads(path):
                    used.add(op.files[0])
                    yield op
            except UsageError as error:
                yield unreadable(FORMAT, path, error, _name_for(path))
    for path in files_in(folder, "*.json"):
        is_definition = path.name == "definition.json" or "definitions" in path.absolute().parts
        if is_definition and os.path.abspath(path) not in used:
            yield read_or_unreadable(FORMAT, problem_at, path, _name_for(path))


def solutions_at(place: Path) -> Solutions:
    """Groups them by their definition's name."""
    found: dict[Hashable, list[tuple[Path, KernelRef]]] = {}
    for path in files_in(place, "*.json") if os.path.isdir(place) else [place]:
        with suppress(UsageError):  # other JSON files lie there too
            content = read_json(path)
            name = checked(content, dict, path).get("definition")
            if isinstance(name, str) and "spec" in content:
                found.setdefault(name, []).append((path, _even_if_broken(path)))
    return found


def solution_kernel(name: str) -> KernelRef:
    path = existing_file("kernel file", Path(os.path.expanduser(name)))
    solution = read(path, Solution)
    file, _, function = solution.spec.entry_point.rpartition("::")
    sources = [each.path for each in solution.sources]
    if outside := [source for source in sources if os.path.isabs(source) or ".." in Path(source).parts]:
        raise UsageError(f"{path}: the source '{outside[0]}' lies outside the solution's folder.")
    if file not in sources:
        raise UsageError(f"{path}: its entry point is in {file}, which is not among its sources.")
    return KernelRef(name, f"{os.path.abspath(path)}:{function}", solution=solution.name or path.stem)


def _even_if_broken(path: Path) -> KernelRef:
    try:
        return solution_kernel(str(path))
    except UsageError as error:
        return KernelRef(str(path), f"{os.path.abspath(path)}:run", solution=path.stem, error=str(error).rstrip("."))


def _name_for(path: Path) -> str:
    return path.absolute().parent.name if path.stem in ("definition", "workload") else path.stem


def _workloads(path: Path) -> Iterator[tuple[str, Op]]:
    """Yields each with its UUID, which is empty if its line cannot be read."""
    definitions: dict[str | None, tuple[Definition, Path]] = {}
    for number, line in enumerate(read_text(path, LARGEST_WORKLOAD_FILE).split("\n"), start=1):
        try:
            if line.strip():
                name, workload = _workload(line, f"{path}, line {number}")
                if name not in definitions:
                    definitions[name] = _definition_for(path, name)
                yield workload.uuid, definition_op(*definitions[name], workload, path)
        except UsageError as error:
            yield "", unreadable(FORMAT, path, error, f"{_name_for(path)}_line_{number}")


def _workload(line: str, where: str) -> tuple[str | None, Workload]:
    """Reads a workload, and the name of its definition, which SOL-ExecBench leaves out."""
    try:
        content = json.loads(line)
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{where}: broken JSON: {getattr(error, 'msg', first_line(error))}.") from error
    if isinstance(content, dict) and "workload" in content:
        trace = checked(content, Trace, where)
        return trace.definition, trace.workload
    return None, checked(content, Workload, where)


def _definition_for(workloads: Path, name: str | None) -> tuple[Definition, Path]:
    beside = workloads.with_name("definition.json")
    if name is None:
        return read(existing_file("definition", beside), Definition), beside
    folders = [parent / "definitions" for parent in Path(os.path.abspath(workloads)).parents]
    near = [*sorted(workloads.parent.glob("*.json")), *(file for each in folders for file in files_in(each, "*.json"))]
    for path in sorted(near, key=lambda path: path.stem != name):
        if path.stem == name or _defines(path, name):
            return read(path, Definition), path
    raise UsageError(f"{workloads}: the definition {name} is neither beside it nor in a folder definitions above it.")


def _defines(path: Path, name: str) -> bool:
    with suppress(UsageError):
        content = read_json(path)
        return isinstance(content, dict) and content.get("name") == name and "axes" in content
    return False
