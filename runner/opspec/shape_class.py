"""An op that is written as a Python class, `runner.extend.Shape`, and its adapter to an Op."""

import dataclasses
from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, get_type_hints

from runner.numerics.formats import ITEM_BYTES
from runner.opspec.boundaries import Changes
from runner.opspec.op import Dtype, Field, Op
from runner.opspec.search_space import SearchSpace
from runner.opspec.shape import ImpossibleShape, Shape, TensorSpec


@dataclass(frozen=True, kw_only=True)
class ShapeClass(SearchSpace, ABC):
    """Subclass it with a frozen, keyword-only dataclass. The methods mean the same as those of a Shape."""

    op: ClassVar[str]
    has_own_formats: ClassVar[bool] = False  # if so, the case's `dtype` is ignored
    updates: ClassVar[str | tuple[str, ...] | None] = None  # the inputs that the op overwrites
    precisions: ClassVar[tuple[str, ...]] = ("half_accumulate", "tf32", "bf16_operands", "fp8")

    dtype: Dtype
    out_dtype: Dtype | None = None
    strided: bool = False

    @abstractmethod
    def inputs(self) -> dict[str, TensorSpec]: ...

    @abstractmethod
    def outputs(self) -> dict[str, TensorSpec]: ...

    @abstractmethod
    def flops(self) -> int: ...

    def validate(self) -> None:
        """Raise ImpossibleShape if the fields do not go together."""

    def settings(self) -> dict[str, Any]:
        return {}

    def needed_arguments(self) -> list[str]:
        defaults = {field.name: field.default for field in dataclasses.fields(self)}
        changed = [name for name in self.settings() if name in defaults and getattr(self, name) != defaults[name]]
        return [*self.inputs(), *changed]

    def bytes_moved(self) -> int:
        return sum(spec.nbytes for spec in self.tensors().values())

    def halved(self) -> "ShapeClass | None":
        name = next((name for name in self.counts if getattr(self, name) > 1), None)
        return self.varied({name: getattr(self, name) // 2}) if name else None

    @property
    def half_is_front(self) -> bool:
        return False

    @property
    def result_dtype(self) -> str:
        return self.out_dtype or self.dtype

    def row_lengths(self) -> tuple[int, ...] | None:
        return None

    def idle_rows(self) -> dict[str, int]:
        return {}

    index_shifts = idle_rows

    def tensors(self) -> dict[str, TensorSpec]:
        return self.inputs() | self.outputs()

    def presented(self) -> dict[str, TensorSpec]:
        return self._adapted().presented()

    def fields(self) -> dict[str, Any]:
        return self._adapted().fields()

    def varied(self, changes: Changes) -> "ShapeClass":
        return dataclasses.replace(self, **self.following(changes))

    def _adapted(self) -> "ClassShape":
        return ClassShape(op_of_class(type(self)), vars(self))


def _delegated(name: str) -> Any:
    return lambda self: getattr(self.instance, name)()


class ClassShape(Shape):
    """A Shape that asks an instance of the op's class."""

    @cached_property
    def instance(self) -> ShapeClass:
        assert self.spec.shape_class
        return self.spec.shape_class(**self.values)

    def __getattr__(self, name: str) -> Any:
        return super().__getattr__(name) if name.startswith("_") else getattr(self.instance, name)

    inputs, flops, bytes_moved, settings = map(_delegated, ("inputs", "flops", "bytes_moved", "settings"))
    needed_arguments, row_lengths = map(_delegated, ("needed_arguments", "row_lengths"))
    idle_rows, index_shifts = map(_delegated, ("idle_rows", "index_shifts"))

    def validate(self) -> None:
        self.instance.validate()
        for name, spec in self.instance.tensors().items():
            if spec.dtype not in ITEM_BYTES:
                raise ImpossibleShape(f"{name} has the dtype {spec.dtype!r}, which is none of {', '.join(ITEM_BYTES)}")

    def outputs(self) -> dict[str, TensorSpec]:
        return {name: spec for name, spec in self.instance.outputs().items() if name not in self.updated()}

    def halved(self) -> tuple[Shape, bool] | None:
        half = self.instance.halved()
        return (ClassShape(self.spec, vars(half)), self.instance.half_is_front) if half else None


def op_of_class(kind: type[ShapeClass], files: tuple[str, ...] = ()) -> Op:
    hints, missing = get_type_hints(kind, include_extras=True), dataclasses.MISSING
    return Op(
        name=kind.op,
        digest=f"{kind.__module__}.{kind.__qualname__}",
        files=files,
        fields={
            each.name: Field(hints[each.name], *((None, True) if each.default is missing else (each.default, False)))
            for each in dataclasses.fields(kind)
        },
        fixed_dtype=kind.has_own_formats,
        updates=(kind.updates,) if isinstance(kind.updates, str) else tuple(kind.updates or ()),
        may_return_updates=True,
        precisions=kind.precisions,
        shape_class=kind,
    )


def make_shape(op: Op, values: dict[str, Any]) -> Shape:
    return ClassShape(op, values) if op.shape_class else Shape(op, values)
