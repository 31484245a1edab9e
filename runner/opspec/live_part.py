"""The small part of a huge shape that holds values. It puts offsets past 2^31 at little memory and time."""

from dataclasses import dataclass, replace

from runner.opspec.search_space import search_space
from runner.opspec.shape import Shape
from runner.opspec.tensors import Layout, Specs, TensorSpec, Window, total_bytes

LARGEST_WHOLE_BYTES, LARGEST_LIVE_BYTES = 2**28, 2**24
# The first of these that leaves the tensors small is taken. 66 rows reach into two tiles of 64.
LIVE_SIZES = (66, 4, 2)


@dataclass(frozen=True)
class LivePart:
    """The kernel sees the tensors of `whole`, with zeros outside those of `shape`."""

    whole: Shape
    shape: Shape
    field: str  # that the two differ in

    def within_whole(self, layout: Layout) -> Layout:
        """Places the tensors of the small shape in those of the whole one."""
        is_at_end = self.whole.op.hunt.far[self.field] == "end"
        whole = self.whole.tensor_layout.whole_inputs | (self.whole.outputs() or self._grown(layout.outputs))
        enlarged = {name: whole[name] for name, spec in layout.tensors.items() if spec.dims != whole[name].dims}

        def window(live: TensorSpec, large: TensorSpec) -> Window:
            sizes = zip(live.dims, large.dims, strict=True)
            return tuple((size - own, size) if is_at_end else (0, own) for own, size in sizes)

        windows = {name: window(layout.tensors[name], large) for name, large in enlarged.items()}
        return replace(layout, enlarged=enlarged, windows=windows, is_zero_filled=True, is_all_computed=is_at_end)

    def _grown(self, outputs: Specs) -> Specs:
        """Scales results that only a run on the small part has shown. They have the rows as their first axis."""
        rows, all_rows = self.shape[self.field], self.whole[self.field]
        return {
            name: replace(spec, dims=(spec.dims[0] // rows * all_rows, *spec.dims[1:]))
            for name, spec in outputs.items()
        }


def live_part(whole: Shape) -> LivePart | None:
    """Finds a small part that can stand for the shape, if that is huge."""
    if total_bytes(whole.tensors()) <= LARGEST_WHOLE_BYTES or whole["strided"] or whole.tensor_layout.windows:
        return None
    for field, side in whole.op.hunt.far.items():
        for value in LIVE_SIZES if side == "end" else (None,):
            part = whole.changed(**search_space(whole).following({field: value}))
            if part.is_valid() and total_bytes(part.tensors()) <= LARGEST_LIVE_BYTES:
                return LivePart(whole, part, field)
    return None
