"""An op that is written as a Python class, `runner.extend.Shape`."""

import dataclasses
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar, get_type_hints

from runner.core.errors import unknown
from runner.numerics.formats import ITEM_BYTES
from runner.opspec.code import Code
from runner.opspec.expressions import Expression
from runner.opspec.fields import Dtype, Field
from runner.opspec.formulas import Formulas, Halving
from runner.opspec.op import Op
from runner.opspec.shape import ImpossibleShape, Shape
from runner.opspec.tensors import Specs


@dataclass(frozen=True, kw_only=True)
class ShapeClass(ABC):
    """Subclass it with a frozen, keyword-only dataclass."""

    op: ClassVar[str]
    counts: ClassVar[tuple[str, ...]] = ()  # for a hunt: fields that count equal pieces of work
    extents: ClassVar[tuple[str, ...]] = ()  # and fields that a kernel walks in tiles
    updates: ClassVar[str | tuple[str, ...] | None] = None  # the inputs that the op overwrites

    dtype: Dtype
    out_dtype: Dtype | None = None
    strided: bool = False

    @abstractmethod
    def inputs(self) -> Specs: ...

    @abstractmethod
    def outputs(self) -> Specs: ...

    @abstractmethod
    def flops(self) -> int: ...

    def validate(self) -> None:  # noqa: B027
        """Raises ImpossibleShape if the fields do not go together."""

    def settings(self) -> dict[str, Any]:
        """Gives the arguments that are not tensors."""
        return {}

    @property
    def result_dtype(self) -> str:
        return self.out_dtype or self.dtype


@dataclass(frozen=True, kw_only=True)
class PythonClass(Code):
    builder = "runner.ops.builders.python_class:from_class"

    shape_class: type[ShapeClass]


@dataclass(frozen=True, kw_only=True)
class _ClassFormulas(Formulas):
    """Asks an instance of the class, in place of expressions."""

    shape_class: type[ShapeClass]

    def validate(self, shape: Shape) -> None:
        self.shape_class(**shape.values).validate()
        for name, spec in shape.tensors().items():
            if spec.dtype not in ITEM_BYTES:
                raise ImpossibleShape(f"{name} has the dtype {spec.dtype!r}, which is none of {', '.join(ITEM_BYTES)}")

    def input_specs(self, shape: Shape) -> Specs:
        return self.shape_class(**shape.values).inputs()

    def output_specs(self, shape: Shape) -> Specs:
        outputs = self.shape_class(**shape.values).outputs()
        return {name: spec for name, spec in outputs.items() if name not in self.updates}

    def argument_values(self, shape: Shape) -> dict[str, Any]:
        return self.shape_class(**shape.values).settings()

    def flop_count(self, shape: Shape) -> int:
        return self.shape_class(**shape.values).flops()


def op_of_class(kind: type[ShapeClass], files: tuple[str, ...]) -> Op:
    types, fields = get_type_hints(kind, include_extras=True), {}
    roles = dict.fromkeys(kind.extents, "extent") | dict.fromkeys(kind.counts, "count")
    for each in dataclasses.fields(kind):
        is_required = each.default is dataclasses.MISSING
        fields[each.name] = Field(
            types[each.name], None if is_required else each.default, is_required, roles.get(each.name)
        )
    if strangers := sorted(roles.keys() - fields.keys()):
        raise unknown("field", strangers[0], fields, f" in the counts or extents of {kind.__name__}")
    formulas = _ClassFormulas(
        shape_class=kind,
        updates=(kind.updates,) if isinstance(kind.updates, str) else tuple(kind.updates or ()),
        may_return_updates=True,
        halvings=tuple(Halving(Expression(f"{name} > 1"), {name: Expression(f"{name} // 2")}) for name in kind.counts),
    )
    return Op(
        name=kind.op,
        digest=f"{kind.__module__}.{kind.__qualname__}",
        files=files,
        fields=fields,
        derived={"result_dtype": Expression("out_dtype or dtype")},
        formulas=formulas,
        code=PythonClass(shape_class=kind),
    )
