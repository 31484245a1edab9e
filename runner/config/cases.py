"""Case files, and the step from a declared case plus overrides to a valid shape."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from runner.config.library import Library, read_yaml
from runner.config.values import convert, field_types, one_of
from runner.errors import UsageError, blaming, first_line, unknown
from runner.job import Case, as_override
from runner.ops import op_names, shape_class
from runner.ops.shape import ImpossibleShape, Shape


@dataclass(frozen=True)
class Declared:
    """A case as a file or a suite gives it, before the command line has had its say."""

    name: str | None
    fields: Mapping[str, Any]
    origin: str  # for messages
    arguments: tuple[str, ...] = ()  # the words that select it, if it has a file to itself
    options: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    baselines: Mapping[str, str] = dataclasses.field(default_factory=dict)  # by backend


def load_case(library: Library, reference: str, beside: Path | None = None) -> Declared:
    name, path = library.find("case", reference, beside)
    fields = _with_defaults(library, path, ())
    if name != reference:
        return Declared(name, fields, str(path), (f"+case={path}",))
    folders = [folder for folder in library.user_folders if path.is_relative_to(folder)]
    if folders:
        return Declared(name, fields, str(path), ("--config-dir", str(folders[0]), f"+case={name}"))
    return Declared(name, fields, f"case {name}", (f"+case={name}",))


def _with_defaults(library: Library, path: Path, heirs: tuple[Path, ...]) -> dict[str, Any]:
    """A file's fields, over those of the cases in its `defaults:` list."""
    own = read_yaml(path)
    if not isinstance(own, dict):
        raise UsageError(f"{path} must be a mapping of fields. For a list of cases, use +suite=.")
    if path.resolve() in heirs:
        raise UsageError(f"{path} inherits from itself.")
    parents = own.pop("defaults", None) or []
    if not isinstance(parents, list):
        raise UsageError(f"{path}: defaults must be a list of cases.")
    fields: dict[str, Any] = {}
    for parent in parents if "_self_" in parents else [*parents, "_self_"]:
        if parent == "_self_":
            fields |= own
            continue
        sibling = path.with_name(f"{Path(str(parent)).name}.yaml")
        with blaming(path):
            found = (
                sibling if sibling != path and sibling.is_file() else library.find("case", str(parent), path.parent)[1]
            )
        fields |= _with_defaults(library, found, (*heirs, path.resolve()))
    return fields


def field_names(declared: Declared, overrides: Mapping[str, Any]) -> list[str]:
    return [*field_types(_shape_class(declared, overrides)), "op", "name"]


def resolve_case(declared: Declared, overrides: Mapping[str, Any]) -> Case:
    """Overrides of fields that the op lacks are left out: they may be meant for another case of a suite."""
    kind = _shape_class(declared, overrides)
    types, valid = field_types(kind), field_names(declared, overrides)
    overrides = {name: value for name, value in overrides.items() if name in valid}
    with blaming(declared.origin):
        for name in declared.fields:
            if name not in valid:
                raise unknown("field", name, valid, f" for op {kind.op}")
        given = _interpolated({**declared.fields, **overrides})
        if kind.has_own_formats:
            given.pop("dtype", None)
        required = [field.name for field in dataclasses.fields(kind) if field.default is dataclasses.MISSING]
        if missing := [name for name in required if given.get(name) is None]:
            raise UsageError(f"op {kind.op} also needs {', '.join(missing)}.")
        values = {name: convert(name, given[name], types[name]) for name in types if given.get(name) is not None}
    shape = kind(**values)
    try:
        shape.validate()
        impossible = None
    except ImpossibleShape as error:
        impossible = str(error)

    name = str(overrides.get("name") or declared.name or given.get("name") or kind.op)
    if declared.arguments:
        changed = {field: given[field] for field in overrides if field in given}
    else:
        defaults = {field.name: field.default for field in dataclasses.fields(kind)}
        changed = {"name": name, "op": kind.op} | ({} if kind.has_own_formats else {"dtype": shape.dtype})
        changed |= {field: value for field, value in shape.fields().items() if value != defaults[field]}
    words = [f"{'' if field == 'dtype' else 'case.'}{field}={as_override(value)}" for field, value in changed.items()]
    return Case(name, shape, (*declared.arguments, *words), impossible)


def _shape_class(declared: Declared, overrides: Mapping[str, Any]) -> type[Shape]:
    op = overrides.get("op") or declared.fields.get("op")
    with blaming(declared.origin):
        if op is None:
            raise UsageError(f"the field op is missing. Valid ops: {', '.join(op_names())}")
        return shape_class(one_of("op", op, op_names()))


def _interpolated(fields: dict[str, Any]) -> dict[str, Any]:
    """Resolve `${case.FIELD}` and `${.FIELD}`."""
    if not any("${" in str(value) for value in fields.values()):
        return fields
    try:
        resolved = OmegaConf.to_container(OmegaConf.create({"case": fields}).case, resolve=True)
    except OmegaConfBaseException as error:
        raise UsageError(f"{first_line(error)}.") from error
    assert isinstance(resolved, dict)
    return {str(name): value for name, value in resolved.items()}
