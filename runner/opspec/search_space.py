"""What a hunt may vary in a shape, and which values it tries."""

import importlib
import math
from collections.abc import Iterator, Sequence
from typing import Any

from runner.opspec.boundaries import COUNTS, LENGTHS, Changes, repeated
from runner.opspec.shape import Shape


class SearchSpace:
    """The one that an op's fields describe. An op may name a subclass, for its corners."""

    def __init__(self, shape: Shape) -> None:
        self.shape, self._fields, self._hints = shape, shape.op.fields, shape.op.hunt
        self.counts = self._with_role("count")  # of equal pieces of work, such as the batch
        self.extents = self._with_role("extent")  # that a kernel walks in tiles
        # Other fields that are 1 in a thin shape. A divisor is declared after its multiple, and must become 1 first.
        self.breadths = self._with_role("breadth")[::-1]

    def _with_role(self, role: str) -> tuple[str, ...]:
        return tuple(name for name, field in self._fields.items() if field.hunt == role)

    def boundaries(self) -> dict[str, Sequence[Any]]:
        """Gives the values to try, for each field that a hunt may vary."""
        found: dict[str, Sequence[Any]] = {**dict.fromkeys(self.counts, COUNTS), **dict.fromkeys(self.extents, LENGTHS)}
        found |= {name: field.values(self.shape) for name, field in self._fields.items() if field.values}
        return {name: values for name, values in found.items() if values}

    def axes(self) -> list[tuple[str, ...]]:
        """Lists the fields to vary singly, and those to vary as one."""
        return [*((name,) for name in self.boundaries()), *self._hints.together]

    def corners(self) -> Iterator[Changes]:
        """Yields awkward shapes that no single boundary value gives."""
        yield from ()

    def huge_pools(self) -> Iterator[Changes]:
        yield from ()

    def emptied(self) -> Changes:
        return dict(self._hints.empty)

    def tight(self) -> Changes:
        return dict(self._hints.tight)

    def slimmed(self) -> Changes:
        return dict(self._hints.slim)

    def following(self, changes: Changes) -> Changes:
        """Adds the changes that must go with these.

        A new list sets the field that is its length, other lists get that length, and multiples stay multiples.
        """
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
    if not shape.op.hunt.search:
        return SearchSpace(shape)
    module, _, name = shape.op.hunt.search.rpartition(".")
    return getattr(importlib.import_module(module), name)(shape)
