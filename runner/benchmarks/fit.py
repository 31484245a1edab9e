"""fit= for a problem of a public benchmark, where only its own code can tell which sizes it takes."""

import re
from collections.abc import Iterator
from functools import cache
from pkgutil import resolve_name
from typing import Any

from runner.benchmarks.code import BenchmarkCode
from runner.opspec.shape import Shape
from runner.opspec.smaller import TILES, halves

# If the problem refuses half of a size, this many sizes below that are tried.
MOST_TRIES = 8
# Weights and intermediate results are shrunk only by steps that save an eighth.
WORTHWHILE = 7 / 8
DIVISORS, SMALLEST_GROUP = re.compile("groups$|heads?$"), 4


def fitted_problem(shape: Shape, limit: int) -> dict[str, object] | None:
    """Gives the values of the fields, or None if the inputs and results cannot be made that small."""
    code = shape.op.code
    assert isinstance(code, BenchmarkCode)

    @cache
    def footprint(shape: Shape) -> tuple[int, ...]:
        try:
            shape.validate()
            return resolve_name(code.footprint)(shape)
        except Exception:  # the problem does not take these sizes
            return ()

    def smaller(shape: Shape, place: int, tile: int, stuck: set[tuple[str, ...]]) -> Shape | None:
        now = footprint(shape)[place]
        for names in _size_groups(shape, code.sizes_to_fit(shape)):
            if names in stuck:
                continue
            # Only a size that is refused calls for its neighbours: it may have to be a multiple of another.
            valid = next(filter(footprint, _halves(shape, names, tile)), None)
            if valid and footprint(valid)[place] <= (now * WORTHWHILE if place else now - 1):
                return valid
            stuck.add(names)
        return None

    for place in range(len(footprint(shape))):
        for tile in TILES:
            stuck: set[tuple[str, ...]] = set()
            while footprint(shape)[place] > limit and (half := smaller(shape, place, tile, stuck)):
                shape = half
        if footprint(shape)[0] > limit:
            return None
    return shape.values


def _size_groups(shape: Shape, fields: list[str]) -> list[tuple[str, ...]]:
    """Lists the largest first. Equal sizes are tried together before singly, so that a square stays one."""
    sizes = {name: shape[name] if isinstance(shape[name], tuple) else (shape[name],) for name in fields}
    largest = {name: max(value) for name, value in sizes.items() if value and {*map(type, value)} == {int}}
    groups: list[tuple[str, ...]] = []
    for size in sorted({size for size in largest.values() if size > 1}, reverse=True):
        names = tuple(name for name in largest if largest[name] == size)
        groups += dict.fromkeys([names, *((name,) for name in names)])
    return groups


def _halves(shape: Shape, names: tuple[str, ...], tile: int) -> Iterator[Shape]:
    size = max(shape[names[0]]) if isinstance(shape[names[0]], tuple) else shape[names[0]]
    is_batch = all(shape.op.fields[name].hunt == "count" for name in names)  # it has no tiles to keep

    def with_size(value: Any, half: int) -> Any:
        return tuple(half if each == size else each for each in value) if isinstance(value, tuple) else half

    # A norm over groups of one channel gives a constant, so the groups become fewer before they become that small.
    counts = {name: count for name, count in shape.values.items() if DIVISORS.search(name) and type(count) is int}
    sizes = [shape[name] for name in names if type(shape[name]) is int]
    fewer = {
        name: count // 2
        for name, count in counts.items()
        if count % 2 == 0 and any(count < size < 2 * SMALLEST_GROUP * count and size % count == 0 for size in sizes)
    }
    for half in halves(size, 2 if is_batch and 1 < tile < TILES[0] else tile)[:MOST_TRIES]:
        yield shape.changed(**fewer | {name: with_size(shape[name], half) for name in names})
