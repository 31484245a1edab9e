"""A shape: an op with a value for each of its fields."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

from runner.opspec.boundaries import NAMED_VALUES
from runner.opspec.expressions import BadExpression, Expression
from runner.opspec.fields import COMMON_FIELDS
from runner.opspec.formulas import ImpossibleShape
from runner.opspec.op import Op
from runner.opspec.tensors import Layout, Specs

__all__ = ["ImpossibleShape", "Shape"]


class Shape:
    """A frozen value. `shape.name` and `shape["name"]` give a field, or one of the op's derived values.

    It knows only what the op declares. What a run of the op's code shows is in its Problem.
    """

    def __init__(self, op: Op, values: Mapping[str, Any]) -> None:
        self.op = op
        self.values = {name: values.get(name, field.default) for name, field in op.fields.items()}
        self._known = dict(self.values)
        self._key = op.digest, *self.values.values()

    def __getitem__(self, name: str) -> Any:
        if name not in self._known:
            self._known[name] = self.op.derived[name](self) if name in self.op.derived else NAMED_VALUES[name]
        return self._known[name]

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or (name not in self._known and name not in self.op.derived):
            raise AttributeError(name)
        return self[name]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Shape) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)

    def __repr__(self) -> str:
        return f"{self.op.name}({self.values})"

    def __reduce__(self) -> tuple[Any, ...]:
        return Shape, (self.op, self.values)

    def changed(self, **changes: Any) -> "Shape":
        return Shape(self.op, self.values | changes)

    def fields(self) -> dict[str, Any]:
        """Gives the fields that are set, as a case file would, the op's own first."""
        names = [name for name in self.values if name not in COMMON_FIELDS] + ["out_dtype", "strided"]
        found = ((name, self.values[name]) for name in names if self.values.get(name) is not None)
        return {name: list(value) if isinstance(value, tuple) else value for name, value in found}

    def spelt_out(self, name: str) -> tuple[int, ...]:
        """Gives a field that may be a list as a list."""
        value = self[name]
        return value if isinstance(value, tuple) else (value,) * self[str(self.op.fields[name].one_for_each)]

    def validate(self) -> None:
        """Raises ImpossibleShape if the fields do not go together."""
        for name, field in self.op.fields.items():
            value, count, divisor = self[name], field.one_for_each, field.multiple_of
            if count and isinstance(value, tuple) and len(value) != self[count]:
                raise ImpossibleShape(f"{name} lists {len(value)} lengths, but {count} is {self[count]}")
            if divisor and self[divisor] and value % self[divisor]:
                raise ImpossibleShape(f"{name} ({value}) is not divisible by {divisor} ({self[divisor]})")
        try:
            self.op.formulas.validate(self)
            self.tensors()
            self.flops()
            self.op.code.validate(self)
        except BadExpression as error:
            raise ImpossibleShape(str(error)) from error

    def is_valid(self) -> bool:
        try:
            self.validate()
        except ImpossibleShape:
            return False
        return True

    def inputs(self) -> Specs:
        return dict(self._inputs)

    def outputs(self) -> Specs:
        return dict(self._outputs)

    def tensors(self) -> Specs:
        return self._outputs | self._inputs

    def flops(self) -> int:
        return self.op.formulas.flop_count(self)

    @cached_property
    def tensor_layout(self) -> Layout:
        operands, inputs = self.op.formulas.inputs, self._inputs
        idle_rows = self._nonzero({name: operand.idle_rows for name, operand in operands.items()})
        rows = {name: idle + inputs[name].dims[0] for name, idle in idle_rows.items()}
        return Layout(
            inputs=inputs,
            outputs=self._outputs,
            updates=self.op.formulas.updates,
            is_strided=self["strided"],
            enlarged={name: replace(inputs[name], dims=(rows[name], *inputs[name].dims[1:])) for name in rows},
            windows={name: ((idle, rows[name]),) for name, idle in idle_rows.items()},
            index_shifts=self._nonzero({name: operand.shift for name, operand in operands.items()}),
        )

    def arguments(self) -> dict[str, Any]:
        """Gives the arguments that are not tensors. An input that this shape lacks is None."""
        formulas, found = self.op.formulas, {}
        if formulas.fields_are_arguments:
            found = {name: value for name, value in self.values.items() if name not in COMMON_FIELDS}
            found = {name: value for name, value in found.items() if name not in formulas.inputs}
        found |= dict.fromkeys(name for name in formulas.inputs if name not in self._inputs)
        found |= formulas.argument_values(self)
        return {name: value for name, value in found.items() if value is not None or name not in formulas.keep_default}

    def needed_arguments(self) -> list[str]:
        """Lists the arguments that a user's kernel cannot be right without."""
        formulas, fields = self.op.formulas, self.op.fields
        optional = [name for name, operand in formulas.inputs.items() if not operand.needed]
        changed = [
            name for name in formulas.argument_values(self) if name in fields and self[name] != fields[name].default
        ]
        needed = [*(name for name in self._inputs if name not in optional), *changed, *formulas.always_needed]
        return [name for name in dict.fromkeys(needed) if name not in formulas.implicit]

    @cached_property
    def _inputs(self) -> Specs:
        return self.op.formulas.input_specs(self)

    @cached_property
    def _outputs(self) -> Specs:
        return self.op.formulas.output_specs(self)

    def _nonzero(self, expressions: Mapping[str, Expression | None]) -> dict[str, int]:
        return {name: count for name, value in expressions.items() if value and (count := value(self))}
