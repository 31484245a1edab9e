"""Case files, and the step from a declared case plus changes to a valid shape."""

import json
import os
import re
from collections.abc import Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from runner.benchmarks.formats import problem_case
from runner.core.errors import UsageError, blaming, first_line, unknown
from runner.core.job import Case, as_override, unescaped
from runner.importers.sheets.op_of_columns import op_of_columns
from runner.ops.files.field_names import field_meant, squeezed
from runner.ops.files.op_files import names_of_ops, op_named, read_extension
from runner.ops.files.own_reference import OP_KEYS, located, op_of_reference
from runner.opspec.op import Op
from runner.opspec.shape import ImpossibleShape, Shape
from runner.reading.case_spec import CaseSpec, Layer
from runner.reading.files import DEEPEST, check_size_for_omegaconf, place, read_yaml
from runner.reading.library import Library
from runner.reading.numerals import items, may_be_list
from runner.reading.values import convert, may_be_single, plain_data

# Each can double the length of what refers to it.
MOST_INTERPOLATIONS = 16


def load_case(library: Library, reference: str, beside: Path | None = None) -> CaseSpec:
    if problem := problem_case((beside or Path()) / os.path.expanduser(reference)):
        return problem
    name, path = library.find("case", reference, beside)
    layers = _with_defaults(library, path, (), {})
    folder = library.folder_of(path) if name == reference else None
    selection = f"+case={name if name == reference else path}"
    return CaseSpec(name, layers, ("--config-dir", str(folder), selection) if folder else (selection,))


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
        if op := op_of_columns(library, row.columns) or op_of_columns(library, tuple(row.fields)):
            return op
    ops = ", ".join(names_of_ops(library))
    raise UsageError(f"{declared.origin}: the field op is missing: add it, or a reference of your own.\nValid: {ops}")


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
    shape = Shape(op, values)
    try:
        shape.validate()
        impossible = None
    except ImpossibleShape as error:
        impossible = str(error)

    arguments = declared.arguments
    if selection := op.code.selection(shape, name):
        arguments, spelt = (f"+case={selection[0]}",), selection[1]
    elif declared.arguments:
        spelt = {field: values.get(field) for field in changed if field in given and field in op.fields}
        spelt |= {"name": name} if "name" in changed else {}
        spelt |= {"op": op.name} if "op" in changed else {}
        spelt |= {key: value for key, value in op.code.case_keys().items() if key in changed}
    else:
        spelt = {"name": name, "op": op.name, **op.code.case_keys()} | (
            {} if op.fixed_dtype else {"dtype": shape.dtype}
        )
        spelt |= {field: value for field, value in shape.fields().items() if value != op.fields[field].default}
    words = [f"{'' if field == 'dtype' else 'case.'}{field}={as_override(value)}" for field, value in spelt.items()]
    return Case(name, shape, (*arguments, *words), impossible, occurrence=declared.occurrence)


def _merged(op: Op, layers: Sequence[Layer], strict: bool) -> dict[str, tuple[Any, str]]:
    """Gives each field by its own name, with its value and where that was written."""
    valid, merged = op.keys, {}
    for layer in layers:
        spellings: dict[str, object] = {}
        for key, value in layer.fields.items():
            where = layer.place(key)
            with blaming(where):
                if (field := field_meant(key, valid, of_one_op=strict)) is None:
                    if strict and not (op.code.case_keys() and key in OP_KEYS):
                        raise unknown("field", key, valid, f" for op {op.name}")
                    continue
                if spellings.setdefault(field, key) != key:
                    raise UsageError(f"duplicate key: '{spellings[field]}' and '{key}' both set {field}.")
                if layer.literal and field in op.fields and not (field == "dtype" and op.fixed_dtype):
                    value = convert(field, value, op.fields[field].type)
                elif layer.literal and field != "name":
                    value = None
            merged[field] = value, where
        _refuse_possible_lists(op, layer, spellings, merged)
    return merged


def _refuse_possible_lists(op: Op, layer: Layer, spellings: Mapping[str, object], merged: Mapping[str, Any]) -> None:
    for name, key in spellings.items():
        text, field = layer.fields[key], op.fields.get(name)
        count = field.one_for_each if field and field.one_for_each and may_be_single(field.type) else None
        if count and count in merged and may_be_list(text) and str(len(items(text))) == str(merged[count][0]):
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
