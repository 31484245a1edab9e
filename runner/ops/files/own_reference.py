"""Makes an op of a case that has its own reference. docs/references.md describes the keys."""

import os
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from runner.core.errors import UsageError, blaming
from runner.ops.files.kinds import CaseReference
from runner.ops.files.op_description import described_op
from runner.opspec.expressions import BadExpression, Expression
from runner.opspec.fields import COMMON_FIELDS
from runner.opspec.op import Op
from runner.reading.files import existing_file
from runner.reading.values import listed, mapping, untyped

# They describe the op. Every other key of such a case is a field.
OP_KEYS = ("reference", "inputs", "updates", "make", "undefined", "random", "requires", "outputs", "flops", "bytes")
FUNCTION_KEYS = ("reference", "make", "undefined")


def op_of_reference(content: Mapping[str, Any]) -> Op:
    """`content` has all keys of the case, with the paths in it absolute."""
    with blaming("inputs"):
        if not (inputs := mapping(content.get("inputs"))):
            raise UsageError("give each tensor that the reference takes its shape, as in x: [rows, width].")
    described = {key: content[key] for key in OP_KEYS if content.get(key) is not None}
    given = {
        key: untyped(key, value)
        for key, value in content.items()
        if key not in (*OP_KEYS, *COMMON_FIELDS, "op", "name")
    }
    if both := sorted(given.keys() & inputs.keys()):
        raise UsageError(f"{both[0]} is both a field and one of the inputs.")
    sizes = [listed(each.get("shape") if isinstance(each, dict) else each) for each in inputs.values()]
    hunted = [name for dims in sizes for size in dims for name in _names_in(size) if _is_size(given.get(name))]
    leading = _names_in(sizes[0][0]) if len(sizes[0]) > 1 else ()
    fields: dict[str, dict[str, Any]] = {name: _field(value) for name, value in given.items()}
    if isinstance(seed := content.get("random"), str) and seed not in (*given, *inputs) and seed.isidentifier():
        fields[seed] = {"type": "int", "default": 0}
    for name in hunted:
        fields[name] = {"type": "int", "hunt": "count" if name in leading else "extent"}
    for condition in listed(content.get("requires")):
        # So that a hunt can change one of the two, and let the other follow.
        match = re.fullmatch(r"\s*(\w+) *% *(\w+) *== *0\s*", str(condition))
        if match and match[1] != match[2] and set(match.groups()) <= set(hunted):
            fields[match[1]]["multiple_of"] = match[2]
    uses_dtype = any(not isinstance(each, dict) or "dtype" not in each for each in inputs.values())
    name = str(content.get("op") or re.split(r"[:.]", str(content["reference"]).removesuffix(".apply"))[-1])
    op = described_op(name, described | {"fields": fields})
    dtype = COMMON_FIELDS["dtype"] if uses_dtype else replace(COMMON_FIELDS["dtype"], required=False, default="float32")
    return replace(op, fields={**op.fields, "dtype": dtype}, code=CaseReference(**vars(op.code), keys=described))


def located(key: str, value: Any, folder: Path) -> Any:
    """Gives the value of a key, with the path of a function's file made absolute."""
    if key not in FUNCTION_KEYS or value is None:
        return value
    source, _, function = str(value).strip().rpartition(":")
    is_module = all(part.isidentifier() for part in source.split("."))
    if not (source.endswith(".py") or is_module) or not all(part.isidentifier() for part in function.split(".")):
        raise UsageError(f"{key} must be file.py:function or package.module:function, not '{value}'.")
    if source.endswith(".py"):
        source = os.path.abspath(existing_file(f"{key} file", folder / os.path.expanduser(source)))
    elif os.path.isfile(beside := folder / f"{source.replace('.', '/')}.py"):
        source = os.path.abspath(beside)
    return f"{source}:{function}"


def _names_in(size: Any) -> tuple[str, ...]:
    try:
        return Expression(size).names
    except BadExpression:  # it is reported later, with its place
        return ()


def _is_size(value: Any) -> bool:
    """Text such as 4k is one too. Text that is no number gets its message when it is converted."""
    return type(value) in (int, str) or (type(value) is float and value.is_integer())


def _field(value: Any) -> dict[str, Any]:
    """A whole number may be swept with fractions, so only a switch or a fraction has a narrower type."""
    kind = {bool: "bool", float: "float"}.get(type(value), "any")
    return {"type": kind, "default": None}
