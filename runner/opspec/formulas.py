"""What follows from an op's fields: its tensors, its other arguments, its costs, and which values go together."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from runner.numerics.formats import TENSOR_DTYPES
from runner.opspec.expressions import Expression
from runner.opspec.tensors import Layout, Specs, TensorSpec, total_bytes

if TYPE_CHECKING:
    from runner.opspec.shape import Shape

ALWAYS = Expression("true")


class ImpossibleShape(ValueError):
    """Each field is valid, but they do not go together."""


@dataclass(frozen=True)
class Operand:
    """An input or a result."""

    shape: Expression
    dtype: Expression
    when: Expression = ALWAYS
    axes: Expression | None = None  # what a diagnosis calls each axis
    low: Expression | None = None
    high: Expression | None = None
    idle_rows: Expression | None = None  # unused rows that the kernel sees before these; nothing touches them
    shift: Expression | None = None  # added to indices into a tensor that has idle rows
    needed: bool = True  # False if a kernel can be right without it
    grad: Expression = ALWAYS  # whether it takes part in the backward pass

    def spec(self, name: str, shape: "Shape") -> TensorSpec:
        dims, dtype = self.shape(shape), TENSOR_DTYPES.get(str(self.dtype(shape)).removeprefix("torch."))
        if not isinstance(dims, tuple) or not all(map(_is_size, dims)):
            raise ImpossibleShape(f"the shape of {name}, {self.shape}, must list whole numbers, not {dims}")
        if dtype is None:
            raise ImpossibleShape(f"the dtype of {name}, {self.dtype}, is {self.dtype(shape)}, not a dtype")
        return TensorSpec(tuple(map(int, dims)), dtype, self.axes(shape) if self.axes else ())

    def bounds(self, shape: "Shape") -> tuple[Any, Any]:
        """Gives `low` and `high`. Each may be None."""
        return self.low and self.low(shape), self.high and self.high(shape)


@dataclass(frozen=True)
class Condition:
    holds: Expression
    message: str | None = None  # with {name} for a field's value


@dataclass(frozen=True)
class Halving:
    """One way to get a shape of about half the size, none of whose tensors is larger."""

    when: Expression
    changes: Mapping[str, Expression]
    front: bool = False  # whether the front of each input and result is then an input or result of that shape


@dataclass(frozen=True, kw_only=True)
class Formulas:
    """Expressions over the fields, as an op's file gives them."""

    requires: tuple[Condition, ...] = ()
    inputs: Mapping[str, Operand] = field(default_factory=dict)
    outputs: Mapping[str, Operand] = field(default_factory=dict)  # empty if only a run of the op's code shows them
    are_estimates: bool = False  # whether the inputs too are known only after that run
    updates: tuple[str, ...] = ()  # inputs that are overwritten, and so are results too
    may_return_updates: bool = False  # whether a kernel may return their new values instead

    arguments: Mapping[str, Expression] = field(default_factory=dict)  # those that are not tensors
    fields_are_arguments: bool = False  # whether every field is offered to the kernel too, in place of out_dtype
    always_needed: tuple[str, ...] = ()  # of the arguments
    implicit: tuple[str, ...] = ()  # arguments that a user's kernel need not name, as its tensors show them
    # Arguments and inputs that leave a kernel's own default alone while they are unset.
    keep_default: tuple[str, ...] = ()

    flops: Expression | None = None
    backward_flops: Expression | None = None  # by default, twice the forward pass's
    bytes_moved: Expression | None = None  # by default, every tensor once
    halvings: tuple[Halving, ...] = ()

    def validate(self, shape: "Shape") -> None:
        for condition in self.requires:
            if not condition.holds(shape):
                found = ", ".join(f"{name} is {shape[name]}" for name in condition.holds.names)
                plain = f"requires {condition.holds}, but {found}"
                raise ImpossibleShape(condition.message.format_map(shape) if condition.message else plain)

    def input_specs(self, shape: "Shape") -> Specs:
        return {name: each.spec(name, shape) for name, each in self.inputs.items() if each.when(shape)}

    def output_specs(self, shape: "Shape") -> Specs:
        return {name: each.spec(name, shape) for name, each in self.outputs.items() if each.when(shape)}

    def argument_values(self, shape: "Shape") -> dict[str, Any]:
        return {name: value(shape) for name, value in self.arguments.items()}

    def flop_count(self, shape: "Shape") -> int:
        count = self.flops(shape) if self.flops else 0
        if type(count) not in (int, float) or not count >= 0:
            raise ImpossibleShape(f"flops must be a number of at least 0, not {count!r}")
        return int(count)

    def traffic(self, shape: "Shape", layout: Layout) -> int:
        """Counts the fewest bytes that a kernel can read and write."""
        if self.bytes_moved:
            return int(self.bytes_moved(_WithBytes(shape, layout.tensors)))
        return total_bytes(layout.inputs) + total_bytes(layout.outputs) + total_bytes(layout.updated)


def _is_size(value: Any) -> bool:
    return type(value) in (int, float) and value >= 0 and value % 1 == 0


@dataclass(frozen=True)
class _WithBytes:
    """Adds the name bytes_NAME for each tensor of a shape. It is 0 for a tensor that the shape lacks."""

    shape: "Shape"
    tensors: Specs

    def __getitem__(self, name: str) -> Any:
        if not name.startswith("bytes_"):
            return self.shape[name]
        spec = self.tensors.get(name.removeprefix("bytes_"))
        return spec.nbytes if spec else 0
