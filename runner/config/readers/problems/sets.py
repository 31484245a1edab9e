"""Finds the problems that a path stands for: one file, a file of workloads, or a folder."""

import json
import os
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from runner.config.readers.files import existing_file, read_json, read_text
from runner.config.readers.library import SUFFIXES
from runner.config.readers.problems.definitions import definition_op
from runner.config.readers.problems.kernelbench import MODULE, kernelbench_op
from runner.config.readers.problems.schema import Definition, Trace, Workload, checked, read
from runner.core.errors import UsageError, first_line, unknown
from runner.opspec.expressions import Expression
from runner.opspec.op import COMMON_FIELDS, Dtype, Field, Op, Problem

LARGEST_WORKLOAD_FILE = 2**26
KERNELBENCH_NAME = re.compile(r"\d+_.*\.py")


def is_problem(reference: str) -> bool:
    return bool(re.search(r"\.(py|json|jsonl(:.+)?)$", reference, re.IGNORECASE))


def is_set(path: Path) -> bool:
    is_folder = os.path.isdir(path) and path.suffix.lower() not in SUFFIXES["suite"]
    return path.suffix.lower() == ".jsonl" or is_folder


def problem_at(path: Path) -> Op:
    """A KernelBench file, a definition, or one workload as FILE.jsonl:UUID."""
    if path.suffix.lower() == ".py":
        return kernelbench_op(existing_file("case file", path))
    if path.suffix.lower() == ".jsonl":
        raise UsageError(f"{path} lists workloads: use +suite=, or choose one with +case={path}:UUID.")
    if not (match := re.fullmatch(r"(?is)(.*\.jsonl):(.+)", str(path))):
        return definition_op(read(existing_file("case file", path), Definition), path)
    file = existing_file("workload file", Path(match[1]))
    ops = {str(op.problem and op.problem.selection).removeprefix(f"{file}:"): op for op in _workloads(file)}
    if match[2] not in ops:
        raise unknown("workload", match[2], ops, f" in {file}")
    return ops[match[2]]


def problems_in(path: Path) -> list[Op]:
    if not os.path.isdir(path):
        found = list(_workloads(existing_file("suite file", path)))
        errors = [op.problem.error for op in found if op.problem and op.problem.error]
        if errors and len(errors) == len(found):
            raise UsageError(f"{errors[0]}.")
    else:
        found = list(_in_folder(path))
    if not found:
        raise UsageError(f"{path} has no problem: no file such as 19_ReLU.py, no definition and no workload.")
    return found


def files_in(folder: Path, suffix: str) -> list[Path]:
    """In the order of their numbers."""

    def place(path: Path) -> list[str]:
        return [part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", str(path))]

    found = (path for path in folder.rglob(f"*{suffix}") if os.path.isfile(path))
    return sorted((path for path in found if "/." not in f"/{path.relative_to(folder)}"), key=place)


def case_name(op: Op) -> str:
    uuid = (op.problem and (op.problem.details.get("workload") or {}).get("uuid")) or ""
    return "_".join(filter(None, [op.name, uuid[:8] if re.fullmatch(r"[\da-f-]{32,36}", uuid) else uuid]))


def _in_folder(folder: Path) -> Iterator[Op]:
    """A definition that has workloads here runs with those, and any other at a small size."""
    for path in files_in(folder, ".py"):
        if KERNELBENCH_NAME.fullmatch(path.name):
            yield _or_broken(kernelbench_op, path)
    used = set()
    for path in files_in(folder, ".jsonl"):
        if path.name == "workload.jsonl" or "workloads" in path.absolute().parts:
            try:
                for op in _workloads(path):
                    used.add(op.problem and op.problem.path)
                    yield op
            except UsageError as error:
                yield _broken(path, error)
    for path in files_in(folder, ".json"):
        is_definition = path.name == "definition.json" or "definitions" in path.absolute().parts
        if is_definition and os.path.abspath(path) not in used:
            yield _or_broken(problem_at, path)


def _workloads(path: Path) -> Iterator[Op]:
    definitions: dict[str | None, tuple[Definition, Path]] = {}
    for number, line in enumerate(read_text(path, LARGEST_WORKLOAD_FILE).split("\n"), start=1):
        try:
            if line.strip():
                name, workload = _workload(line, f"{path}, line {number}")
                if name not in definitions:
                    definitions[name] = _definition_for(path, name)
                yield definition_op(*definitions[name], workload, path)
        except UsageError as error:
            yield _broken(path, error, f"_line_{number}")


def _workload(line: str, where: str) -> tuple[str | None, Workload]:
    """With the name of its definition, which SOL-ExecBench leaves out."""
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
    near = [*sorted(workloads.parent.glob("*.json")), *(file for each in folders for file in files_in(each, ".json"))]
    for path in sorted(near, key=lambda path: path.stem != name):
        with suppress(UsageError):
            content = {"name": name, "axes": None} if path.stem == name else read_json(path)
            if isinstance(content, dict) and content.get("name") == name and "axes" in content:
                break
    else:
        raise UsageError(
            f"{workloads}: the definition {name} is neither beside it nor in a folder definitions above it."
        )
    return read(path, Definition), path


def _or_broken(reader: Callable[[Path], Op], path: Path) -> Op:
    try:
        return reader(path)
    except UsageError as error:
        return _broken(path, error)


def _broken(path: Path, error: UsageError, suffix: str = "") -> Op:
    """Its job reports the error."""
    name = path.absolute().parent.name if path.stem in ("definition", "workload") else path.stem
    source, form = os.path.abspath(path), "kernelbench" if path.suffix == ".py" else "flashinfer"
    return Op(
        name=name + suffix,
        digest=source + suffix,
        files=(source,),
        fields=COMMON_FIELDS | {"dtype": Field(Dtype, "float32")},
        derived={"result_dtype": Expression("dtype")},
        module=MODULE,
        reference=f"{source}:run",
        problem=Problem(form, source, str(path), error=str(error).partition("\n")[0].rstrip(".")),
    )
