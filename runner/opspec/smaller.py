"""Smaller versions of a shape."""

from typing import NamedTuple

from runner.opspec.search_space import search_space
from runner.opspec.shape import Shape
from runner.opspec.tensors import total_bytes

# If half of a size breaks a condition, this many smaller sizes are tried.
MOST_TRIES = 1024


class Half(NamedTuple):
    shape: Shape
    is_front: bool  # whether the front of each tensor of the whole is a tensor of it


def half_within(whole: Shape) -> Half | None:
    """Finds a shape of about half the size whose inputs fit into the buffers of the whole."""
    room = {name: spec.nbytes for name, spec in whole.inputs().items()}
    for halving in whole.op.formulas.halvings:
        if not halving.when(whole):
            continue
        half = whole.changed(**{name: value(whole) for name, value in halving.changes.items()})
        if half.is_valid() and all(spec.nbytes <= room.get(name, 0) for name, spec in half.inputs().items()):
            return Half(half, halving.front and _idle_rows(half) == _idle_rows(whole))
    return None


def smaller(shape: Shape) -> Shape | None:
    """Halves the largest size. Sizes such as a head's, which kernels specialise on, come last."""
    search = search_space(shape)
    if any(shape[name] != value for name, value in search.tight().items()):
        return shape.changed(**search.tight())

    def largest(name: str) -> int:
        return max(shape[name], default=0) if isinstance(shape[name], tuple) else shape[name]

    sizes = [name for name in search.boundaries() if type(shape[name]) in (int, tuple) and largest(name) > 1]
    for name in sorted(sizes, key=lambda name: (name not in search.counts + search.extents, -largest(name))):
        value = shape[name]
        halves = (
            [tuple(each // 2 for each in value)] if isinstance(value, tuple) else range(value // 2, 0, -1)[:MOST_TRIES]
        )
        for half in halves:
            halved = shape.changed(**search.following({name: half}))
            if halved.is_valid() and declared_bytes(halved) < declared_bytes(shape):
                return halved
    return None


def declared_bytes(shape: Shape) -> int:
    return total_bytes(shape.tensor_layout.whole_tensors)


def _idle_rows(shape: Shape) -> dict[str, int]:
    return {name: window[0][0] for name, window in shape.tensor_layout.windows.items()}
