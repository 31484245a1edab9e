"""A shape: an op with a value for each of its fields."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from types import MappingProxyType
from typing import Any

from runner.numerics.formats import ITEM_BYTES, TENSOR_DTYPES, value_range
from runner.opspec.boundaries import NAMED_VALUES
from runner.opspec.expressions import BadExpression, Expression
from runner.opspec.op import COMMON_FIELDS, Op, Operand

LARGEST_INPUT_BYTES = 2**40
# The part of a tensor that holds values: its start and its end on each of the first axes.
Window = tuple[tuple[int, int], ...]


class ImpossibleShape(ValueError):
    """Each field is valid, but they do not go together."""


@dataclass(frozen=True)
class TensorSpec:
    dims: tuple[int, ...]
    dtype: str
    axes: tuple[str, ...] = ()  # what a diagnosis calls each axis of a result

    @property
    def numel(self) -> int:
        return math.prod(self.dims)

    @property
    def nbytes(self) -> int:
        return self.numel * ITEM_BYTES[self.dtype]


class Shape:
    """A frozen value. `shape.name` and `shape["name"]` give a field, or one of the op's derived values."""

    # For a backward pass: the name of each input's gradient, and of each result's upstream gradient.
    gradients: Mapping[str, str] = MappingProxyType({})
    upstream: Mapping[str, str] = MappingProxyType({})

    def __init__(self, spec: Op, values: Mapping[str, Any]) -> None:
        self.spec, self.op = spec, spec.name
        self.values = {name: values.get(name, field.default) for name, field in spec.fields.items()}
        self._known = dict(self.values)
        self._key = spec.digest, *self.values.values()

    def __getitem__(self, name: str) -> Any:
        if name not in self._known:
            self._known[name] = self.spec.derived[name](self) if name in self.spec.derived else NAMED_VALUES[name]
        return self._known[name]

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or (name not in self._known and name not in self.spec.derived):
            raise AttributeError(name)
        return self[name]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Shape) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)

    def __repr__(self) -> str:
        return f"{self.op}({self.values})"

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.spec, self.values)

    @cached_property
    def forward_shape(self) -> "Shape":
        """Itself, unless it is the shape of a backward pass."""
        return self

    def over(self, forward: "Shape") -> "Shape":
        """The same passes, with another shape for the forward one."""
        return forward

    def changed(self, **changes: Any) -> "Shape":
        return type(self)(self.spec, self.values | changes)

    def fields(self) -> dict[str, Any]:
        """The fields that are set, as a case file would give them, the op's own first."""
        names = [name for name in self.values if name not in COMMON_FIELDS] + ["out_dtype", "strided"]
        found = ((name, self.values[name]) for name in names if self.values.get(name) is not None)
        return {name: list(value) if isinstance(value, tuple) else value for name, value in found}

    def spelt_out(self, name: str) -> tuple[int, ...]:
        """A field that may be a list, as a list."""
        value = self[name]
        return value if isinstance(value, tuple) else (value,) * self[str(self.spec.fields[name].one_for_each)]

    def validate(self) -> None:
        """Raise ImpossibleShape if the fields do not go together."""
        for name, field in self.spec.fields.items():
            value, count, divisor = self[name], field.one_for_each, field.multiple_of
            if count and isinstance(value, tuple) and len(value) != self[count]:
                raise ImpossibleShape(f"{name} lists {len(value)} lengths, but {count} is {self[count]}")
            if divisor and self[divisor] and value % self[divisor]:
                raise ImpossibleShape(f"{name} ({value}) is not divisible by {divisor} ({self[divisor]})")
        try:
            for condition in self.spec.requires:
                if not condition.holds(self):
                    found = ", ".join(f"{name} is {self[name]}" for name in condition.holds.names)
                    plain = f"requires {condition.holds}, but {found}"
                    raise ImpossibleShape(condition.message.format_map(self) if condition.message else plain)
            self.tensors()
            self.flops()
            if self.spec.reference and not self.spec.samples:
                self._check_declared_inputs()
        except BadExpression as error:
            raise ImpossibleShape(str(error)) from error

    def inputs(self) -> dict[str, TensorSpec]:
        return dict(self._inputs)

    def outputs(self) -> dict[str, TensorSpec]:
        """The results that are returned, in their order."""
        return dict(self._outputs)

    def updated(self) -> dict[str, TensorSpec]:
        """The results that overwrite the input of the same name."""
        return {name: spec for name, spec in self.inputs().items() if name in self.spec.updates}

    def tensors(self) -> dict[str, TensorSpec]:
        return self.outputs() | self.inputs()

    def presented(self) -> dict[str, TensorSpec]:
        """The inputs as the kernel sees them, with their idle rows."""
        specs = self.inputs()
        for name, idle in self.idle_rows().items():
            specs[name] = replace(specs[name], dims=(idle + specs[name].dims[0], *specs[name].dims[1:]))
        return specs

    def presented_outputs(self) -> dict[str, TensorSpec]:
        return self.outputs()

    def windows(self) -> dict[str, Window]:
        """For each tensor that the kernel sees larger than it is drawn or judged."""
        return {name: ((idle, self.presented()[name].dims[0]),) for name, idle in self.idle_rows().items()}

    def bounds(self, name: str) -> tuple[Any, Any]:
        """The `low` and `high` of an input. Each may be None."""
        operand = self.spec.inputs[name]
        return operand.low and operand.low(self), operand.high and operand.high(self)

    def idle_rows(self) -> dict[str, int]:
        return self._nonzero({name: operand.idle_rows for name, operand in self.spec.inputs.items()})

    def index_shifts(self) -> dict[str, int]:
        return self._nonzero({name: operand.shift for name, operand in self.spec.inputs.items()})

    def settings(self) -> dict[str, Any]:
        """The arguments that are not tensors. An input that this shape lacks is None."""
        spec = self.spec
        found = {name: value for name, value in self.values.items() if spec.reference and name not in COMMON_FIELDS}
        found = {name: value for name, value in found.items() if name not in spec.inputs}
        found |= dict.fromkeys(name for name in spec.inputs if name not in self._inputs)
        found |= {name: value(self) for name, value in spec.arguments.items()}
        return {name: value for name, value in found.items() if value is not None or name not in spec.added}

    def needed_arguments(self) -> list[str]:
        """The arguments that a user's kernel cannot be right without."""
        spec = self.spec
        changed = [name for name in spec.arguments if name in spec.fields and self[name] != spec.fields[name].default]
        tensors = [name for name in self._inputs if spec.inputs[name].needed]
        return [name for name in dict.fromkeys([*tensors, *changed, *spec.always_needed]) if name not in spec.implicit]

    def flops(self) -> int:
        count = self.spec.flops(self) if self.spec.flops else 0
        if type(count) not in (int, float) or not count >= 0:
            raise ImpossibleShape(f"flops must be a number of at least 0, not {count!r}")
        return int(count)

    def bytes_moved(self) -> int:
        """The least traffic that the op needs."""
        specs = [*self.inputs().values(), *self.outputs().values(), *self.updated().values()]
        if not self.spec.bytes_moved:
            return sum(spec.nbytes for spec in specs)
        return int(self.spec.bytes_moved(_WithBytes(self)))

    def halved(self) -> "tuple[Shape, bool] | None":
        """A shape of about half the size, and whether the front of each tensor of this one is a tensor of it."""
        for halving in (halving for halving in self.spec.halvings if halving.when(self)):
            half = self.changed(**{name: value(self) for name, value in halving.changes.items()})
            try:
                half.validate()
            except ImpossibleShape:
                continue
            if all(spec.nbytes <= self._inputs.get(name, _NOTHING).nbytes for name, spec in half.inputs().items()):
                return half, halving.front and half.idle_rows() == self.idle_rows()
        return None

    def row_lengths(self) -> tuple[int, ...] | str | None:
        """The length behind each index of a result's first axis, or the name of the input that has them."""
        lengths = self["row_lengths"] if "row_lengths" in self.spec.derived else None
        return lengths if isinstance(lengths, tuple | str) else None

    @cached_property
    def _inputs(self) -> dict[str, TensorSpec]:
        return self._specs(self.spec.inputs)

    @cached_property
    def _outputs(self) -> dict[str, TensorSpec]:
        return self._specs(self.spec.outputs)

    def _specs(self, operands: Mapping[str, Operand]) -> dict[str, TensorSpec]:
        specs = {}
        for name, operand in operands.items():
            if operand.when(self):
                dims, axes = operand.shape(self), operand.axes(self) if operand.axes else ()
                dtype = TENSOR_DTYPES.get(str(operand.dtype(self)).removeprefix("torch."))
                if not isinstance(dims, tuple) or not all(map(_is_size, dims)):
                    raise ImpossibleShape(f"the shape of {name}, {operand.shape}, must list whole numbers, not {dims}")
                if dtype is None:
                    raise ImpossibleShape(
                        f"the dtype of {name}, {operand.dtype}, is {operand.dtype(self)}, not a dtype"
                    )
                specs[name] = TensorSpec(tuple(map(int, dims)), dtype, axes)
        return specs

    def _check_declared_inputs(self) -> None:
        for name, spec in self._inputs.items():
            sizes = f"inputs.{name}: {self.spec.inputs[name].shape} is {list(spec.dims)}"
            if not spec.numel:
                raise ImpossibleShape(f"{sizes}, but each size must be at least 1")
            if spec.nbytes > LARGEST_INPUT_BYTES:
                raise ImpossibleShape(f"{sizes}, which takes more than {LARGEST_INPUT_BYTES >> 40} TiB")
            low, high = self.bounds(name)
            least, most = value_range(spec.dtype)
            is_number = all(type(each) in (int, float) for each in (low, high) if each is not None)
            if (
                not is_number
                or not least <= (least if low is None else low) < (math.inf if high is None else high)
                or (high or 0) > most + 1
                or (low or 0) > most
            ):
                raise ImpossibleShape(f"inputs.{name}: low ({low}) and high ({high}) must be a range of {spec.dtype}")

    def _nonzero(self, expressions: Mapping[str, Expression | None]) -> dict[str, int]:
        return {name: count for name, value in expressions.items() if value and (count := value(self))}


_NOTHING = TensorSpec((0,), "uint8")


def _is_size(value: Any) -> bool:
    return type(value) in (int, float) and value >= 0 and value % 1 == 0


@dataclass(frozen=True)
class _WithBytes:
    """Adds the name bytes_NAME for each tensor of a shape. It is 0 for a tensor that the shape lacks."""

    shape: Shape

    def __getitem__(self, name: str) -> Any:
        if not name.startswith("bytes_"):
            return self.shape[name]
        return self.shape.tensors().get(name.removeprefix("bytes_"), _NOTHING).nbytes
