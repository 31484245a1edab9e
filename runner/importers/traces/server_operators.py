"""The case that stands for one call of a serving engine's own operator. conf/server_operators.yaml lists them."""

import math
from functools import cache
from typing import Any

import msgspec

from runner.core.host import BUNDLED
from runner.importers.traces.operator_call import Fields, OperatorCall, require
from runner.opspec.expressions import Expression

TYPE_NAMES = {"signed char": "int8"}


class ServerOperator(msgspec.Struct, forbid_unknown_fields=True):
    op: str
    operators: list[str]
    arguments: list[list[str] | str | None]
    dtype: int | None = None
    fields: dict[str, Any] = {}
    requires: str = "true"
    lacks: str | None = None  # what a trace does not hold, and what its cases have in place of that

    def __call__(self, call: OperatorCall) -> Fields:
        scope: Fields = {f"_type{place}": TYPE_NAMES.get(name, name) for place, name in enumerate(call.types)}
        for place, names in enumerate(self.arguments):
            if isinstance(names, list):
                scope |= _axes(names, call.dims[place])
            elif names:
                scope[names] = _number(call.value(place))
        require(Expression(self.requires)(scope))
        first_tensor = next(place for place, names in enumerate(self.arguments) if isinstance(names, list))
        own = {name: value for name, value in scope.items() if not name.startswith("_")}
        # Only a field with a default may be missing, as in a trace that is too old to hold numbers.
        require(all(value is not None for name, value in own.items() if name != "eps"))
        own |= {name: Expression(text)(scope) for name, text in self.fields.items()}
        return {"op": self.op, "dtype": call.dtype(first_tensor if self.dtype is None else self.dtype), **own}


@cache
def server_operators() -> dict[str, ServerOperator]:
    table = msgspec.yaml.decode((BUNDLED / "server_operators.yaml").read_bytes(), type=list[ServerOperator])
    return {name: entry for entry in table for name in entry.operators}


def _axes(names: list[str], dims: list[int]) -> dict[str, int]:
    for place, name in enumerate(names):
        if name.startswith("*"):
            end = len(dims) - (len(names) - place - 1)
            dims = [*dims[:place], math.prod(dims[place:end]), *dims[end:]]
    return dict(zip((name.lstrip("*") for name in names), dims, strict=True))


def _number(text: str) -> float | bool | None:
    if text in ("", "True", "False"):
        return text == "True" if text else None
    return int(text) if text.lstrip("-").isdigit() else float(text)
