"""A huge shape of which only a small part holds values. It puts offsets past 2^31 at little memory and time."""

from dataclasses import replace
from typing import Any

from runner.opspec.op import Op
from runner.opspec.search_space import search_space
from runner.opspec.shape import ImpossibleShape, Shape, TensorSpec, Window

LARGEST_WHOLE_BYTES = 2**28
LIVE_SIZES = (66, 4, 2)  # the first one that leaves the tensors small is taken
LARGEST_LIVE_BYTES = 2**24


class WindowedShape(Shape):
    """Its own values are those of the small part. The kernel sees the tensors of `whole`, with zeros elsewhere."""

    def __init__(self, whole: Shape, field: str, value: Any, spec: Op | None = None) -> None:
        super().__init__(spec or whole.spec, whole.changed(**search_space(whole).following({field: value})).values)
        self.whole, self.field = whole, field
        self._key = *self._key, whole

    def __reduce__(self) -> tuple[Any, ...]:
        return WindowedShape, (self.whole, self.field, self[self.field], self.spec)

    def changed(self, **changes: Any) -> Shape:
        return Shape(self.spec, self.values | changes)

    def presented(self) -> dict[str, TensorSpec]:
        return self.whole.presented()

    def presented_outputs(self) -> dict[str, TensorSpec]:
        """A plain reference has run only on the small part. Its results have the rows as their first axis."""
        if not self.spec.reference:
            return self.whole.outputs()
        rows, grown = self[self.field], self.whole[self.field]
        return {
            name: replace(spec, dims=(spec.dims[0] // rows * grown, *spec.dims[1:]))
            for name, spec in self.outputs().items()
        }

    def windows(self) -> dict[str, Window]:
        large, at_end = self.presented() | self.presented_outputs(), self.spec.hunt.far[self.field] == "end"

        def window(name: str, live: TensorSpec) -> Window:
            sizes = zip(live.dims, large[name].dims, strict=True)
            return tuple((whole - own, whole) if at_end else (0, own) for own, whole in sizes)

        return {name: window(name, spec) for name, spec in self.tensors().items() if spec.dims != large[name].dims}


def windowed(whole: Shape) -> Shape:
    """The shape itself, unless it is huge and one of its fields has a small part that can stand for it."""
    if _bytes(whole) <= LARGEST_WHOLE_BYTES or whole.strided or whole.windows():
        return whole
    for field, side in whole.spec.hunt.far.items():
        for value in LIVE_SIZES if side == "end" else (None,):
            try:
                (part := WindowedShape(whole, field, value)).validate()
            except ImpossibleShape:
                continue
            if _bytes(part) <= LARGEST_LIVE_BYTES:
                return part
    return whole


def _bytes(shape: Shape) -> int:
    return sum(spec.nbytes for spec in shape.tensors().values())
