"""A suite's own matrix: the values that it sweeps, and the combinations that it leaves out."""

import itertools
import math
import os
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from runner.config.keys import SUITE_KEYS
from runner.core.errors import UsageError, blaming, unknown
from runner.core.job import Job
from runner.ops.files.field_names import Names, field_meant, meanings, squeezed
from runner.reading.case_spec import Layer
from runner.reading.files import Located, place
from runner.reading.numerals import may_be_list
from runner.reading.values import check_unsplit, convert, dtype_name, listed, option_value, whole_number

PLURALS = {"dtypes": "dtype", "backends": "backend", "kernels": "kernel", "models": "model"}


@dataclass(frozen=True)
class SweptKey:
    key: str  # one of SUITE_KEYS, options.NAME, or a field as it was written
    values: tuple[Any, ...]
    where: str

    @property
    def is_field(self) -> bool:
        return self.key not in SUITE_KEYS and not self.key.startswith("options.")


@dataclass(frozen=True)
class Variations:
    axes: Mapping[str, SweptKey] = field(default_factory=dict)
    exclusions: tuple[tuple[SweptKey, ...], ...] = ()

    def __or__(self, other: "Variations") -> "Variations":
        return Variations({**self.axes, **other.axes}, self.exclusions + other.exclusions)

    def with_backends(self) -> "Variations":
        """Kernels that are named for each backend also say which backends run, unless the suite lists those."""
        kernels = self.axes.get("kernel", SweptKey("kernel", (), ""))
        names = tuple({name: None for each in kernels.values if isinstance(each, dict) for name in each})
        return Variations({"backend": SweptKey("backend", names, kernels.where)}) | self if names else self

    def open_axes(self, given: Collection[str], fields: Names) -> list[SweptKey]:
        """Lists the axes that the command line has not set, and that an op with these fields has."""
        return [axis for axis in self.axes.values() if _meaning(axis, fields) not in (None, *given)]

    def excludes(self, job: Job, written: Mapping[str, Any], given: Collection[str]) -> bool:
        """`written` has the kernel and the model as they were named.

        What the command line asks for in so many words is never left out.
        """
        fields = job.shape.op.keys
        return any(
            all(_holds(axis, job, written) for axis in exclusion)
            and not all(_meaning(axis, fields) in given for axis in exclusion)
            for exclusion in self.exclusions
        )


def count_of(axes: Collection[SweptKey]) -> int:
    return math.prod(len(axis.values) for axis in axes)


def choices_of(axes: list[SweptKey]) -> Iterator[tuple[dict[str, Any], list[Layer]]]:
    """Gives the keys and the fields that each combination sets."""
    for values in itertools.product(*(axis.values for axis in axes)):
        chosen = list(zip(axes, values, strict=True))
        keys = {axis.key: value for axis, value in chosen if not axis.is_field}
        yield keys, [Layer({axis.key: value}, axis.where) for axis, value in chosen if axis.is_field]


def take_variations(content: dict[Any, Any], path: Path, fields: Names, top: bool) -> Variations:
    """Takes their keys out of a suite, or out of one of its entries."""
    shortcuts = [key for key in content if key in PLURALS or (top and key in SUITE_KEYS and key != "baseline")]
    axes = [_axis(content, key, path, fields) for key in shortcuts]
    # As on the command line, these are one list. Under `matrix` they are swept.
    lists = ("precision", "skip_checks", "clobbers")
    axes = [replace(each, values=(list(each.values),)) if each.key in lists else each for each in axes]
    matrix, exclude = content.get("matrix") or Located(), content.get("exclude") or []
    if not isinstance(matrix, dict):
        raise UsageError(f"{place(path, content, 'matrix')}: matrix must give each key its values, as in batch: [1, 8]")
    exclude = exclude if isinstance(exclude, list) else [exclude]
    if not all(isinstance(each, dict) and each for each in exclude):
        raise UsageError(f"{place(path, content, 'exclude')}: exclude must list mappings, as in - {{batch: 8}}")
    unique: dict[str, SweptKey] = {}
    for axis in axes + [_axis(matrix, key, path, fields) for key in matrix]:
        name = meanings(axis.key, fields)[0] if axis.is_field else axis.key
        if unique.setdefault(name, axis) is not axis:
            raise UsageError(f"{axis.where}: duplicate key: {name} has its values already.")
    for key in (*shortcuts, "matrix", "exclude"):
        content.pop(key, None)
    exclusions = tuple(tuple(_axis(each, key, path, (*fields, "case")) for key in each) for each in exclude)
    return Variations(unique, exclusions)


def _axis(mapping: Mapping[Any, Any], written: object, path: Path, fields: Names) -> SweptKey:
    where, given = place(path, mapping, written), mapping[written]
    text = str(written).strip()
    key = PLURALS.get(text.lower()) or next((name for name in SUITE_KEYS if squeezed(name) == squeezed(text)), text)
    values = given if isinstance(given, list) else [given]
    values = list(map(option_value, values)) if key.startswith("options.") else values
    axis = SweptKey(key, tuple(beside(path, key, value) for value in values), where)
    with blaming(where):
        if axis.is_field and not meanings(key, fields):
            raise unknown("key", key, [*fields, *SUITE_KEYS, "options.NAME"])
        if not values:
            raise UsageError(f"{text} has no values.")
        if may_be_list(given):
            remedy = f"write [{given}] for several values, or one without commas"
            raise UsageError(f"{text} '{given}' is ambiguous: {remedy}.")
        check_unsplit(text, given if isinstance(given, list) else [])
    return axis


def beside(suite: Path, key: str, value: Any) -> Any:
    """A file is looked for in the suite's folder first."""
    if key == "kernel" and isinstance(value, dict):  # one, or several, for each backend
        return {str(name): [beside(suite, key, each) for each in listed(own)] for name, own in value.items()}
    if key not in ("kernel", "baseline", "model") or not isinstance(value, str):
        return value
    file = value.rpartition(":")[0] if key != "model" and not value.endswith((".json", "/")) else value
    return str(suite.parent / value) if file and os.path.exists(suite.parent / file) else value


def _meaning(axis: SweptKey, fields: Names) -> str | None:
    with blaming(axis.where):
        return field_meant("name" if axis.key == "case" else axis.key, fields) if axis.is_field else axis.key


def _holds(axis: SweptKey, job: Job, written: Mapping[str, Any]) -> bool:
    shape, fields = job.shape, job.shape.op.fields
    key = _meaning(axis, shape.op.keys)
    with blaming(axis.where):
        if key == "dtype":
            return shape.dtype in map(dtype_name, axis.values)
        if key and key in fields:
            return shape[key] in [convert(key, value, fields[key].type) for value in axis.values]
        if key in (counts := {"tp": job.case.tp, "ep": job.case.ep or 1, "seed": job.seed}):
            return counts[key] in [whole_number(key, each, 0) for each in axis.values]
    if key is None or key.startswith("options."):
        return key is not None and job.options.get(key.removeprefix("options.")) in axis.values
    actual: dict[str, Collection[object]] = {
        "name": [job.case.name],
        "op": [shape.op.name],
        "backend": [job.backend.name],
        "kernel": [job.kernel.name, written["kernel"]],
        "model": [job.case.model, written["model"]],
        "precision": job.precision,
        "skip_checks": job.skip_checks,
        "clobbers": job.clobbers,
        "grad": [job.grad],
        "tolerate": [job.tolerate],
        "rtol": [share for _, share in job.rtol],
        "fit": [written["fit"]],
        "min_speedup": [job.min_speedup],
        "task": [job.task],
        "baseline": [job.baseline],
    }
    same = str if key == "name" else _in_one_spelling
    return not {same(value) for value in axis.values}.isdisjoint(map(same, actual[key]))


def _in_one_spelling(name: object) -> str:
    text = str(name)
    return os.path.abspath(os.path.expanduser(text)) if os.path.exists(text.partition(":")[0]) else squeezed(text)
