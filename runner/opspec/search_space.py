"""What a hunt may vary in a shape, and which values it tries."""

import importlib
import math
from collections.abc import Iterator, Sequence
from typing import Any

from runner.opspec.boundaries import COUNTS, LENGTHS, Changes, repeated
from runner.opspec.shape import Shape


class SearchSpace:
    counts: tuple[str, ...] = ()  # fields that count equal pieces of work, such as the batch
    extents: tuple[str, ...] = ()  # fields that a kernel walks in tiles
    breadths: tuple[str, ...] = ()  # other fields that are 1 in a thin shape, such as the heads

    def boundaries(self) -> dict[str, Sequence[Any]]:
        """For each field that a hunt may vary, the values to try."""
        return {**dict.fromkeys(self.counts, COUNTS), **dict.fromkeys(self.extents, LENGTHS)}

    def axes(self) -> list[tuple[str, ...]]:
        """The fields to vary singly, and those to vary as one."""
        return [(name,) for name in self.boundaries()]

    def corners(self) -> Iterator[Changes]:
        """Awkward shapes that no single boundary value gives."""
        yield from ()

    def huge_pools(self) -> Iterator[Changes]:
        yield from ()

    def emptied(self) -> Changes:
        return {}

    def tight(self) -> Changes:
        return {}

    def slimmed(self) -> Changes:
        return {}

    def following(self, changes: Changes) -> Changes:
        """The changes, with those that must go with them."""
        return changes


class OpSearch(SearchSpace):
    """The search space that an op's file describes."""

    def __init__(self, shape: Shape) -> None:
        self.shape, self._fields, self._hints = shape, shape.spec.fields, shape.spec.hunt
        self.counts, self.extents, breadths = (
            tuple(name for name, field in self._fields.items() if field.hunt == role)
            for role in ("count", "extent", "breadth")
        )
        self.breadths = breadths[::-1]  # a divisor is declared after its multiple, and must become 1 first

    def boundaries(self) -> dict[str, Sequence[Any]]:
        own = {name: field.values(self.shape) for name, field in self._fields.items() if field.values}
        return {name: values for name, values in (super().boundaries() | own).items() if values}

    def axes(self) -> list[tuple[str, ...]]:
        return [*super().axes(), *self._hints.together]

    def emptied(self) -> Changes:
        return dict(self._hints.empty)

    def tight(self) -> Changes:
        return dict(self._hints.tight)

    def slimmed(self) -> Changes:
        return dict(self._hints.slim)

    def following(self, changes: Changes) -> Changes:
        """A new list sets the field that is its length, other lists get that length, and multiples stay multiples."""
        shape, changes = self.shape, dict(changes)
        lists = {name: field.one_for_each for name, field in self._fields.items() if field.one_for_each}
        for name, count in lists.items():
            if isinstance(changes.get(name), tuple):
                changes[count] = len(changes[name])
        for name, count in lists.items():
            if isinstance(shape[name], tuple):
                changes.setdefault(name, repeated(shape[name], changes.get(count, shape[count])))
        for name, field in self._fields.items():
            if (divisor := field.multiple_of) and divisor in changes:
                changes.setdefault(name, changes[divisor] * (shape[name] // shape[divisor]))
            elif divisor and changes.get(name, 0) % shape[divisor]:
                changes[divisor] = math.gcd(changes[name], shape[divisor])
        return changes


def search_space(shape: Shape) -> SearchSpace:
    if shape.spec.shape_class:
        return shape.spec.shape_class(**shape.values)
    module, _, name = (shape.spec.hunt.search or f"{__name__}.OpSearch").rpartition(".")
    return getattr(importlib.import_module(module), name)(shape)
