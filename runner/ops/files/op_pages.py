"""An op in words: its fields and its call, as `list ops` and the manual show them."""

import ast
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import get_args

from runner.core.host import BUNDLED
from runner.core.job import as_override
from runner.ops.files.kinds import FunctionCode, PlainReference
from runner.opspec.expressions import Expression
from runner.opspec.fields import COMMON_FIELDS, Field
from runner.opspec.formulas import ALWAYS, Operand
from runner.opspec.op import Op


def field_names(op: Op) -> str:
    """Lists the fields that a case must set, and after a semicolon the others."""
    own = {name: field for name, field in op.fields.items() if name not in COMMON_FIELDS}
    groups = ([name for name, field in own.items() if field.required == required] for required in (True, False))
    return "; ".join(", ".join(names) for names in groups if names)


def signature(op: Op) -> str:
    """An argument in brackets is there only if the case turns it on."""
    if not op.formulas.inputs:  # a Python class gives them only for a shape
        return ""
    sizes = {name for operand in op.formulas.inputs.values() for name in _fields_behind(op, operand.shape)}
    settings = [name for name in op.fields if op.formulas.fields_are_arguments and name not in {*COMMON_FIELDS, *sizes}]
    settings = [name for name in settings if not any(name == each.when for each in op.formulas.inputs.values())]
    arguments = [_marked(name, operand) for name, operand in op.formulas.inputs.items()]
    arguments += [
        name
        for name in dict.fromkeys([*op.formulas.arguments, *settings])
        if name not in (*op.formulas.inputs, *op.formulas.implicit)
    ]
    results = [_marked(name, operand) for name, operand in op.formulas.outputs.items()] or list(
        op.code.result_names if isinstance(op.code, FunctionCode) else ()
    )
    return f"({', '.join(arguments)}) -> {', '.join([*results, *op.formulas.updates] or ['out'])}"


def page(op: Op, kernels: Mapping[str, list[str]]) -> Iterator[str]:
    """`kernels` has the names on each backend."""
    yield f"{op.name}: {op.about}"
    if Path(op.files[0]).is_relative_to(BUNDLED):
        yield ast.get_docstring(ast.parse(Path(op.files[-1]).read_bytes())) or ""
    yield from ("", f"kernel{signature(op)}") if signature(op) else ()
    fields = {name: _field(field) for name, field in op.fields.items() if name not in COMMON_FIELDS}
    tensors = {name: _tensor(operand) for name, operand in {**op.formulas.inputs, **op.formulas.outputs}.items()}
    used = [name for operand in op.formulas.inputs.values() for name in (*operand.shape.names, *operand.dtype.names)]
    special = op.code.special_inputs if isinstance(op.code, PlainReference) else {}
    sections: dict[str, Mapping[str, str]] = {
        "Fields": fields,
        "Tensors": tensors,
        "Where": {name: op.derived[name] for name in used if name in op.derived},
        "Special inputs": {name: each.words for name, each in special.items()},
        "Kernels": {backend: ", ".join(names) for backend, names in kernels.items() if names},
    }
    for title, rows in ((title, rows) for title, rows in sections.items() if rows):
        width = max(map(len, rows))
        yield from ("", title, *(f"  {name:<{width}}  {text}" for name, text in rows.items()))
    if op.formulas.requires:
        yield from ("", "Requires", *(f"  {condition.holds}" for condition in op.formulas.requires))


def _fields_behind(op: Op, expression: Expression) -> Iterator[str]:
    for name in expression.names:
        yield from _fields_behind(op, op.derived[name]) if name in op.derived else [name]


def _marked(name: str, operand: Operand) -> str:
    return name if operand.when == ALWAYS else f"[{name}]"


def _field(field: Field) -> str:
    kinds = [field.type, *get_args(field.type)]
    choices = next((rule for kind in kinds for rule in get_args(kind) if isinstance(rule, tuple)), field.conventions)
    parts = ["required" if field.required else f"default {as_override(field.default)}"]
    parts += [" | ".join(map(as_override, choices))] if choices else []
    return "; ".join([*parts, "a convention"] if field.conventions else parts)


def _tensor(operand: Operand) -> str:
    dtype = "" if operand.dtype in ("dtype", "result_dtype") else operand.dtype.strip("'") + " "
    return f"{dtype}{operand.shape}" + ("" if operand.when == ALWAYS else f", if {operand.when}")
