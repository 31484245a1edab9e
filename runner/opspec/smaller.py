"""Smaller versions of a shape."""

from typing import NamedTuple

from runner.opspec.search_space import search_space
from runner.opspec.shape import Shape
from runner.opspec.tensors import total_bytes

# If half of a size breaks a condition, this many smaller sizes are tried.
MOST_TRIES = 1024
# A kernel that was written for one size may have no mask for a partial tile.
TILES = (128, 64, 32, 16, 1)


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


def halves(size: int, tile: int) -> range:
    """Lists sizes of about half and less that have at least one whole tile, and leave the same remainder."""
    return range(size // tile // 2 * tile + size % tile, tile - 1, -tile)


def smaller(shape: Shape) -> Shape | None:
    """Halves the largest size, and keeps it as divisible as it was for as long as another can be halved so."""
    return next(filter(None, (_smaller(shape, tile) for tile in TILES)), None)


def _smaller(shape: Shape, tile: int) -> Shape | None:
    """Sizes such as a head's, which kernels specialise on, come last."""
    search = search_space(shape)
    if any(shape[name] != value for name, value in search.tight().items()):
        return shape.changed(**search.tight())

    def largest(name: str) -> int:
        return max(shape[name], default=0) if isinstance(shape[name], tuple) else shape[name]

    sizes = [name for name in search.boundaries() if type(shape[name]) in (int, tuple) and largest(name) > 1]
    for name in sorted(sizes, key=lambda name: (name not in search.counts + search.extents, -largest(name))):
        value = shape[name]
        if name not in search.counts + search.extents and tile > 1:
            continue
        own = 2 if name in search.counts and 1 < tile < TILES[0] else tile  # a batch has no tiles to keep
        for half in (
            [tuple(each // 2 for each in value)] if isinstance(value, tuple) else halves(value, own)[:MOST_TRIES]
        ):
            halved = shape.changed(**search.following({name: half}))
            if halved.is_valid() and declared_bytes(halved) < declared_bytes(shape):
                return halved
    return None


def declared_bytes(shape: Shape) -> int:
    return total_bytes(shape.tensor_layout.whole_tensors)


def _idle_rows(shape: Shape) -> dict[str, int]:
    return {name: window[0][0] for name, window in shape.tensor_layout.windows.items()}
