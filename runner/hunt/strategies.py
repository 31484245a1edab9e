"""The kinds of shape that a hunt tries."""

import itertools
import math
import random
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from runner.hunt.huge_shapes import huge_shapes
from runner.hunt.space import CHEAP, MODEST, Space, effort
from runner.opspec.boundaries import USUAL_WIDTHS, Changes
from runner.opspec.search_space import search_space
from runner.opspec.shape import Shape

SHORTEST_BASE, FEWEST_IN_BASE = 128, 2
# Products at and next to multiples of 32.
FACTORS = ((16, 2), (2, 16), (16, 6), (4, 8), (8, 4), (32, 3), (8, 12), (19, 5), (11, 3), (3, 11), (13, 5))
# The first of each goes past every threshold at once. The others are for when it is too slow, or for exact wraps.
FAR = ((65537,), (32769, 8193, 4097), (65536, 32768, 65535, 32767, 70001, 16385, 8192, 4096))
FAR_PAIRS = (((33, 8193), (257, 1025)), ((33, 4097), (65, 2049), (129, 4097), (1025, 257), (9, 16385)), ((97, 8192),))
# 37 by 9 tiles of 64 and of 256, the last ones partly filled: more tiles than any chip has cores.
GRIDS = ((2352, 560), (560, 2352), (9408, 2240), (2240, 9408))
# Past 65,535 tiles of 16, of 256 and of 2,048.
VAST = (2**20 + 1, 2**24 + 1, 2**27 + 1)
DRAWS_BEFORE_GIVING_UP = 2000
# One whole tile, and a remainder after tiles of every usual size. The second and third are for aligned kernels too.
AROUND_TILES = (33, 64, 144, 257)


def cheap_version(space: Space, shape: Shape, lengths_too: bool = True) -> Shape:
    """Halving keeps a size as aligned as it can stay."""
    search = search_space(shape)
    shape = space.vary(shape, search.tight()) or shape
    floors = dict.fromkeys(search.counts, FEWEST_IN_BASE)
    floors |= dict.fromkeys(search.extents if lengths_too else (), SHORTEST_BASE)
    while effort(shape) > CHEAP:
        halves = [_halved(space, shape, names, floors[names[0]]) for names in search.axes() if names[0] in floors]
        if not (found := [half for half in halves if half]):
            break
        shape = min(found, key=effort)
    return shape


def _halved(space: Space, shape: Shape, names: tuple[str, ...], floor: int) -> Shape | None:
    value = shape[names[0]]
    if (max(value) if isinstance(value, tuple) else value) < 2 * floor:
        return None
    half = tuple(each // 2 for each in value) if isinstance(value, tuple) else value // 2
    return space.vary(shape, dict.fromkeys(names, half))


def thin_version(space: Space, shape: Shape) -> Shape:
    search = search_space(shape)
    for name in (*search.counts, *search.breadths):
        shape = space.vary(shape, {name: 1}) or shape
    return shape


@dataclass
class Strategy:
    name: str  # as `hunt.untried` gives it
    shapes: Iterator[Shape | None]
    share: float
    spent: float = 0.0
    once: bool = False  # whether a shape gets only one call
    is_basic: bool = False  # if so, it goes first, and a hunt that has not finished it has shown too little


class Strategies:
    def __init__(self, space: Space, base: Shape, seed: int, seconds: float, has_chip: bool = False) -> None:
        self._space, self._base, self._random = space, base, random.Random(seed)
        self._search, self._boundaries = search_space(base), space.boundaries(base)
        self._thin = thin_version(space, base)
        self._corners = [*self._search.corners(), *self._products()]
        self.seen = {base, space.declared}
        singles = [
            dict.fromkeys(names, value) for names in self._search.axes() for value in self._boundaries.get(names[0], ())
        ]
        sizes = self._search.counts + self._search.extents
        smallest = [{name: value} for name in sizes for value in (1, 2)]
        tiled = [{name: value} for name in sizes for value in AROUND_TILES]
        head_start = min(seconds, 60) / 20
        self.all = [
            *(Strategy(name, shapes, share=1, is_basic=True) for name, shapes in self._options()),
            Strategy("sizes of 1 and 2", self._modestly(smallest), share=1, is_basic=True),
            Strategy("whole and partly filled tiles", self._modestly(tiled), share=1, is_basic=True),
            Strategy("sizes of real models", self._usual(), share=6),
            Strategy("single fields at their boundaries", self._modestly(singles), share=4),
            Strategy("corners, such as empty and uneven work", self._modestly(self._corners), share=2),
            # These wait a little, until the cheap and likely shapes have had their turn.
            Strategy("grids of many tiles", self._grids(), share=3, spent=head_start, once=True),
            Strategy(
                "pages past 2^31",
                self._by_effort(search_space(self._thin).huge_pools(), [self._thin]),
                share=2,
                spent=head_start,
            ),
            Strategy(
                "inputs and results past 2^31",
                huge_shapes(space, base, self._thin),
                share=2,
                spent=head_start,
                once=True,
            ),
            Strategy("very long axes", self._far(), share=3, spent=head_start),
            Strategy("boundaries in pairs and threes", self._at_random(), share=4, spent=head_start),
        ]
        if has_chip:
            vast = (space.vary(base, {name: value}) for value in VAST for name in sizes)
            self.all.append(Strategy("axes past a chip's grid and offsets", vast, share=6, spent=head_start))

    def _options(self) -> Iterator[tuple[str, Iterator[Shape]]]:
        """Varies each field that is no size. One that needs another, as a window does, comes with that."""
        shapes, fields = [self._base], self._base.op.fields
        for name in (name for name, field in fields.items() if field.values and not (field.hunt or field.usual)):
            for base in shapes:
                values = self._space.boundaries(base).get(name, [])
                others = [value for value in values if value != base[name]]
                if shape := others and self._space.vary(base, {name: others[len(others) // 2]}):
                    shapes.append(shape)
                    yield name, iter([shape])
                    break

    def _usual(self) -> Iterator[Shape | None]:
        """The commonest pairs first."""
        fields, base = self._base.op.fields, self._base
        usual = {name: field.usual(base) for name, field in fields.items() if field.usual and name in self._boundaries}
        ranked = [(rank, name, value) for name, values in usual.items() for rank, value in enumerate(values)]
        changes: list[tuple[int, Changes]] = [(rank, {name: value}) for rank, name, value in ranked]
        for (rank, name, value), (more, other, own) in itertools.combinations(ranked, 2):
            changes += [(rank + more, {name: value, other: own})] if name != other else []
        if not usual:  # the sizes of a product or of a user's op may be any model's widths
            changes = [
                (rank, {name: value}) for name in self._search.extents for rank, value in enumerate(USUAL_WIDTHS)
            ]
        return (self._modest(each) for _, each in sorted(changes, key=lambda item: item[0]))

    def _grids(self) -> Iterator[Shape]:
        sizes = self._search.counts + self._search.extents
        short = dict.fromkeys(self._search.extents, 16)
        changes = [
            short | dict(zip(pair, grid, strict=True)) for pair in itertools.combinations(sizes, 2) for grid in GRIDS
        ]
        # A kernel mostly lays its tiles over a result, so those that make a result large come first.
        shapes = sorted(self._by_effort(changes, [self._thin]), key=lambda shape: not _has_large_result(shape))
        return iter(shapes)

    def _by_effort(self, all_changes: Iterable[Changes], bases: Iterable[Shape]) -> Iterator[Shape]:
        shapes = (self._space.vary(base, changes) for changes in all_changes for base in bases)
        return iter(sorted(filter(None, shapes), key=effort))

    def _modestly(self, all_changes: Iterable[Changes]) -> Iterator[Shape]:
        return iter(sorted(filter(None, map(self._modest, all_changes)), key=effort))

    def _modest(self, changes: Changes) -> Shape | None:
        """What would be costly at the usual shape is tried at a thin one."""
        shape = self._space.vary(self._base, changes)
        if shape and effort(shape) > MODEST:
            return min(shape, self._space.vary(self._thin, changes) or shape, key=effort)
        return shape

    def _products(self) -> Iterator[Changes]:
        """Two counts together, and each count alone, with something in them and with nothing."""
        for emptiness in [{}, *filter(None, [self._search.emptied()])]:
            for pair in itertools.combinations(self._search.counts + self._search.breadths[:1], 2):
                yield from (dict(zip(pair, factors, strict=True)) | emptiness for factors in FACTORS)
            for name in self._search.counts:
                yield from ({name: value} | emptiness for value in self._boundaries.get(name, ()))

    def _far(self) -> Iterator[Shape]:
        slim = thin = self._thin
        for name, value in search_space(thin).slimmed().items():
            slim = self._space.vary(slim, {name: value}) or slim
        sizes = self._search.counts + self._search.extents
        pairs = [pair for pair in itertools.combinations(sizes, 2) if pair[1] in self._search.extents]
        for values, value_pairs in zip(FAR, FAR_PAIRS, strict=True):
            changes: list[Changes] = [{name: value} for name in sizes for value in values]
            changes += [dict(zip(pair, both, strict=True)) for pair in pairs for both in value_pairs]
            # A long axis leaves room for only a short one beside it.
            short = dict.fromkeys(self._search.extents, 16)
            yield from self._by_effort((short | each for each in changes), [slim, thin])
            yield from self._by_effort(changes, [self._base])

    def _plain_number(self, name: str) -> int:
        least = int(self._space.min.get(name, 1))
        return self._random.randint(least, max(least, int(min(least + 600, self._space.max.get(name, math.inf)))))

    def _at_random(self) -> Iterator[Shape | None]:
        """Boundary values in pairs and threes, now and then on top of a corner, or with a plain number instead."""
        choose, misses = self._random, 0
        axes = [names for names in self._search.axes() if all(map(self._boundaries.get, names))]
        while axes and misses < DRAWS_BEFORE_GIVING_UP:
            changes = dict(choose.choice(self._corners)) if self._corners and choose.random() < 0.25 else {}
            for names in choose.sample(axes, min(len(axes), choose.choice((1, 2) if changes else (2, 2, 3)))):
                plain = names[0] in self._search.extents and choose.random() < 0.25
                value = self._plain_number(names[0]) if plain else choose.choice(self._boundaries[names[0]])
                changes = dict.fromkeys(names, value) | changes
            shape = self._space.vary(self._base, changes)
            fresh = shape and shape not in self.seen and effort(shape) <= max(MODEST, 2 * effort(self._base))
            misses = 0 if fresh else misses + 1
            yield shape if fresh else None


def _has_large_result(shape: Shape) -> bool:
    return any(spec.numel >= math.prod(GRIDS[0]) for spec in shape.outputs().values())
