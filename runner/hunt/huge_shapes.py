"""Shapes in which one input or result is too large for a signed 32-bit offset."""

import itertools
import math
from collections.abc import Iterator

from runner.hunt.space import Space, effort, tensors_past_32_bits
from runner.opspec.search_space import search_space
from runner.opspec.shape import Shape

SAMPLE_SIZE, LONG_EXTENT, ALIGNMENT = 2**20, 1024, 256


def huge_shapes(space: Space, base: Shape, thin: Shape) -> Iterator[Shape]:
    """The axes and tensors take turns. Each first passes 2^31 bytes in the cheapest way, and then 2^31 elements."""
    by_tensor: dict[tuple[str, str], list[Shape]] = {}
    for field, side in base.op.hunt.far.items():
        for start in [base] if side == "start" else _wide_in_one_extent(space, thin, field):
            for shape in _past_32_bits(space, start, field):
                sizes = {name: spec.nbytes for name, spec in shape.tensors().items()}
                by_tensor.setdefault((field, max(sizes, key=sizes.__getitem__)), []).append(shape)
    ends = ((min(shapes, key=effort), max(shapes, key=effort)) for shapes in by_tensor.values())
    return itertools.chain(*zip(*ends, strict=True))


def _wide_in_one_extent(space: Space, thin: Shape, field: str) -> Iterator[Shape]:
    """So that only the tensors which have that extent grow huge."""
    others = [name for name in search_space(thin).extents if name != field]
    # Short extents of 16 are for a kernel that takes only aligned sizes.
    for long, short in itertools.product(others, (1, 16)):
        if shape := space.vary(thin, dict.fromkeys(others, short) | {long: LONG_EXTENT}):
            yield shape


def _past_32_bits(space: Space, base: Shape, field: str) -> Iterator[Shape]:
    if not (sample := space.vary(base, {field: SAMPLE_SIZE})):
        return
    largest = max(sample.tensors().values(), key=lambda spec: spec.nbytes)
    # Where rows are checked at their start, the last row must start past the limit.
    rows = math.prod(largest.dims[:-1]) if base.op.hunt.far[field] == "start" else math.inf
    for count in (largest.nbytes, largest.numel):
        size = int(2**31 * SAMPLE_SIZE / count * (1 + 1 / max(1, rows - 1))) // ALIGNMENT * ALIGNMENT + ALIGNMENT
        if (shape := space.vary(base, {field: size})) and tensors_past_32_bits(shape):
            yield shape
