"""Case files, and the step from a declared case plus changes to a valid shape."""

import dataclasses
import json
import logging
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from runner.config.readers.field_names import field_meant, squeezed
from runner.config.readers.files import DEEPEST, check_size_for_omegaconf, place, read_yaml
from runner.config.readers.library import Library
from runner.config.readers.numerals import items, may_be_list
from runner.config.readers.op_files import names_of_ops, op_named, read_extension
from runner.config.readers.own_reference import OP_KEYS, located, op_of_reference
from runner.config.readers.problems.sets import case_name, is_problem, problem_at
from runner.config.readers.values import convert
from runner.core.errors import UsageError, blaming, first_line, unknown
from runner.core.job import Case, Occurrence, as_override, unescaped
from runner.opspec.op import Op
from runner.opspec.shape import ImpossibleShape
from runner.opspec.shape_class import make_shape

_log = logging.getLogger(__name__)

# Each can double the length of what refers to it.
MOST_INTERPOLATIONS = 16


@dataclass(frozen=True, eq=False)
class Layer:
    """Fields as one file, row or command line spells them."""

    fields: Mapping[Any, Any]
    origin: str  # for messages
    literal: bool = False  # whether `${...}` is mere text
    folder: Path = Path()  # where its relative paths start
    columns: tuple[str, ...] = ()  # for a row, all fields of its sheet's header

    def place(self, key: object = None) -> str:
        return place(self.origin, self.fields, key)


@dataclass(frozen=True)
class CaseSpec:
    """A case as a file or a suite gives it, before the command line changes it."""

    name: str | None
    layers: tuple[Layer, ...]  # the last wins
    arguments: tuple[str, ...] = ()  # the words that select it, if it has a file to itself
    options: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    occurrence: Occurrence = dataclasses.field(default_factory=Occurrence)
    set_folder: Path | None = None  # the folder of problems that it was found in

    @property
    def origin(self) -> str:
        return self.layers[-1].place() if self.layers else "case"


def load_case(library: Library, reference: str, beside: Path | None = None) -> CaseSpec:
    if is_problem(reference):
        return problem_case(problem_at((beside or Path()) / os.path.expanduser(reference)))
    name, path = library.find("case", reference, beside)
    layers = _with_defaults(library, path, (), {})
    folder = library.folder_of(path) if name == reference else None
    selection = f"+case={name if name == reference else path}"
    return CaseSpec(name, layers, ("--config-dir", str(folder), selection) if folder else (selection,))


def problem_case(op: Op, set_folder: Path | None = None) -> CaseSpec:
    assert op.problem is not None
    return CaseSpec(case_name(op), (Layer({"op": op}, op.problem.selection),), set_folder=set_folder)


def _with_defaults(
    library: Library, path: Path, heirs: tuple[Path, ...], loaded: dict[Path, tuple[Layer, ...]]
) -> tuple[Layer, ...]:
    """A file's fields, over those of the cases in its `defaults:` list."""
    if path.resolve() in heirs or len(heirs) > DEEPEST:
        raise UsageError(f"{path} inherits from itself, or through more than {DEEPEST} files.")
    if path in loaded:
        return loaded[path]
    own = _example(library, path) if library.is_op_file(path) else read_yaml(path)
    if not isinstance(own, dict) or "cases" in own:
        raise UsageError(f"{path} must be a mapping of fields. For a list of cases, use +suite=.")
    parents = own.pop("defaults", None) or []
    if not isinstance(parents, list):
        raise UsageError(f"{place(path, own, 'defaults')}: defaults must be a list of cases.")
    layers: list[Layer] = []
    for parent in parents if "_self_" in parents else [*parents, "_self_"]:
        if parent == "_self_":
            layers.append(Layer(own, str(path), folder=path.parent))
            continue
        sibling = path.parent / f"{Path(str(parent)).name}.yaml"
        with blaming(place(path, own, "defaults")):
            if sibling == path or not os.path.isfile(sibling):
                _, sibling = library.find("case", str(parent), path.parent)
        layers += _with_defaults(library, sibling, (*heirs, path.resolve()), loaded)
    loaded[path] = tuple(reversed(dict.fromkeys(reversed(layers))))
    return loaded[path]


def _example(library: Library, op_file: Path) -> dict[str, Any]:
    example = read_extension(library, op_file).get("example")
    if not isinstance(example, dict):
        raise UsageError(f"{op_file}: example must give the fields of a small case, as in {{dtype: bf16, rows: 8}}.")
    return {"op": op_file.stem} | example


def op_of(library: Library, declared: CaseSpec, changes: Sequence[Layer] = ()) -> Op:
    if any(layer.fields.get("reference") for layer in (*declared.layers, *changes)):
        return _own_op(declared, changes)
    for layer in reversed([*declared.layers, *changes]):
        for key, op in layer.fields.items():
            if op is not None and (key == "op" or squeezed(key) == "op"):
                with blaming(layer.place(key)):
                    return op if isinstance(op, Op) else op_named(library, str(op))
    for row in (layer for layer in declared.layers if layer.columns):
        if op := _op_with(library, row.columns) or _op_with(library, tuple(row.fields)):
            return op
    ops = ", ".join(names_of_ops(library))
    raise UsageError(f"{declared.origin}: the field op is missing: add it, or a reference of your own.\nValid: {ops}")


@lru_cache(256)
def _op_with(library: Library, columns: tuple[str, ...]) -> Op | None:
    """For a sheet that names no op: the one that these columns fit. Of the products, the plain one."""

    def fits(op: Op) -> bool:
        try:
            meant = {field_meant(column, op.keys, of_one_op=True) for column in columns}
        except UsageError:
            return False
        return not meant & {None, "op"} and all(
            name in (*meant, "dtype") for name, each in op.fields.items() if each.required
        )

    ops = [op for name in names_of_ops(library) if fits(op := op_named(library, name))]
    if "gemm" in (op.name for op in ops):
        ops = [op_named(library, "gemm")]
    if len(ops) != 1:
        return None
    _log.info(f"note: rows with {', '.join(columns)} are taken for the op {ops[0].name}. case.op= chooses another.")
    return ops[0]


def _own_op(declared: CaseSpec, changes: Sequence[Layer]) -> Op:
    """A change adds no field, as it may be a typing mistake, unless it comes with the reference itself."""
    content: dict[str, Any] = {}
    for layer in (*declared.layers, *changes):
        adds_fields = layer in declared.layers or "reference" in layer.fields
        for key, value in layer.fields.items():
            if adds_fields or key in OP_KEYS:
                with blaming(layer.place(key)):
                    content[str(key)] = located(key, value, layer.folder)
    with blaming(declared.layers[-1].origin if declared.layers else "case"):
        return _op_of_text(json.dumps(content))


@lru_cache(1024)
def _op_of_text(content: str) -> Op:
    return op_of_reference(json.loads(content))


def resolve_case(op: Op, declared: CaseSpec, changes: Sequence[Layer] = ()) -> Case:
    """Changes to fields that the op lacks are left out: they may be meant for another case of a suite."""
    own, changed = _merged(op, declared.layers, strict=True), _merged(op, changes, strict=False)
    found = own | changed
    given_name = found.pop("name", (None,))[0]
    name = declared.name or str(given_name or op.name)
    if given_name and "name" in changed:
        name = unescaped(str(given_name))  # as a rerun command escapes it
    with blaming(declared.origin):
        given = interpolated(
            {"case": {field: value for field, (value, _) in found.items() if field in op.fields}}, "case"
        )
        if op.fixed_dtype:
            given.pop("dtype", None)
        if missing := [name for name, field in op.fields.items() if field.required and given.get(name) is None]:
            raise UsageError(f"op {op.name} also needs {', '.join(missing)}.")
    values = {}
    for field, rule in op.fields.items():
        if given.get(field) is not None:
            with blaming(found[field][1]):
                values[field] = convert(field, given[field], rule.type)
    shape = make_shape(op, values)
    try:
        shape.validate()
        impossible = None
    except ImpossibleShape as error:
        impossible = str(error)

    arguments = (f"+case={op.problem.selection}",) if op.problem else declared.arguments
    if op.problem:
        spelt = {field: value for field, value in values.items() if value != op.fields[field].default}
        spelt |= {"name": name} if name != case_name(op) else {}
    elif declared.arguments:
        spelt = {field: values.get(field) for field in changed if field in given and field in op.fields}
        spelt |= {"name": name} if "name" in changed else {}
        spelt |= {"op": op.name} if "op" in changed else {}
        spelt |= {key: value for key, value in op.case_keys.items() if key in changed}
    else:
        spelt = {"name": name, "op": op.name, **op.case_keys} | ({} if op.fixed_dtype else {"dtype": shape.dtype})
        spelt |= {field: value for field, value in shape.fields().items() if value != op.fields[field].default}
    words = [f"{'' if field == 'dtype' else 'case.'}{field}={as_override(value)}" for field, value in spelt.items()]
    return Case(name, shape, (*arguments, *words), impossible, occurrence=declared.occurrence)


def _merged(op: Op, layers: Sequence[Layer], strict: bool) -> dict[str, tuple[Any, str]]:
    """Each field by its own name, with its value and where that was written."""
    valid, merged = op.keys, {}
    for layer in layers:
        spellings: dict[str, object] = {}
        for key, value in layer.fields.items():
            where = layer.place(key)
            with blaming(where):
                if (field := field_meant(key, valid, of_one_op=strict)) is None:
                    if strict and not (op.case_keys and key in OP_KEYS):
                        raise unknown("field", key, valid, f" for op {op.name}")
                    continue
                if spellings.setdefault(field, key) != key:
                    raise UsageError(f"duplicate key: '{spellings[field]}' and '{key}' both set {field}.")
                if layer.literal and field in op.fields and not (field == "dtype" and op.fixed_dtype):
                    value = convert(field, value, op.fields[field].type)
                elif layer.literal and field != "name":
                    value = None
            merged[field] = value, where
        _refuse_possible_lists(layer, spellings, merged.get("batch", (None,))[0])
    return merged


def _refuse_possible_lists(layer: Layer, spellings: Mapping[str, object], batch: object) -> None:
    for key in (spellings[field] for field in ("context_len", "q_len") if field in spellings):
        text = layer.fields[key]
        if may_be_list(text) and str(len(items(text))) == str(batch):
            both = f"write [{','.join(items(text))}] for a length for each sequence, or {''.join(items(text))} for one"
            raise UsageError(f"{layer.place(key)}: {key} '{text}' is ambiguous: {both}.")


def interpolated(config: dict[str, Any], section: str) -> dict[str, Any]:
    """One section, with `${case.FIELD}` and the like resolved."""
    if "${" not in (text := str(config[section])):
        return config[section]
    # An escaped one does not count. In `text`, each backslash is doubled.
    if len(re.findall(r"(?<!\\)(?:\\{4})*\$\{", text)) > MOST_INTERPOLATIONS:
        raise UsageError(f"more than {MOST_INTERPOLATIONS} interpolations.")
    check_size_for_omegaconf(config, "values that use ${...}")
    try:
        resolved = OmegaConf.to_container(OmegaConf.create(plain_data(config))[section], resolve=True)
    except (OmegaConfBaseException, RecursionError, ValueError) as error:
        raise UsageError(f"{first_line(error)}.") from error
    assert isinstance(resolved, dict)
    return {name: resolved[name] if "${" in str(value) else value for name, value in config[section].items()}


def plain_data(value: Any) -> Any:
    """Of the exact types that OmegaConf takes."""
    if isinstance(value, dict):
        return {key: plain_data(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(plain_data, value))
    return float(value) if isinstance(value, float) else str(value) if isinstance(value, str) else value
