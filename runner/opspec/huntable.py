"""What a shape tells a hunt about itself."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar, TypeVar

from runner.opspec.boundaries import COUNTS, LENGTHS, Changes

AnyShape = TypeVar("AnyShape", bound="Huntable")


@dataclasses.dataclass(frozen=True)
class Huntable:
    counts: ClassVar[tuple[str, ...]] = ()  # fields that count like pieces of work, such as the batch
    extents: ClassVar[tuple[str, ...]] = ()  # fields that a kernel walks in tiles
    breadths: ClassVar[tuple[str, ...]] = ()  # others that a thin shape has just one of, such as heads

    def boundaries(self) -> dict[str, Sequence[Any]]:
        """For each field that a hunt may vary, the values to try."""
        return {**dict.fromkeys(self.counts, COUNTS), **dict.fromkeys(self.extents, LENGTHS)}

    def axes(self) -> list[tuple[str, ...]]:
        """The fields to vary singly, and those to vary as one."""
        return [(name,) for name in self.boundaries()]

    def corners(self) -> Iterator[Changes]:
        """Awkward shapes that no single boundary value gives."""
        yield from ()

    def emptied(self) -> Changes:
        """What leaves the op with nothing to do."""
        return {}

    def tight(self) -> Changes:
        """What takes away all room that the shape does not need."""
        return {}

    def slimmed(self) -> Changes:
        """What makes room for a very long axis, if the kernel takes it."""
        return {}

    def huge_pools(self) -> Iterator[Changes]:
        yield from ()

    def following(self, changes: Changes) -> Changes:
        """The changes, with those that must go with them."""
        return changes

    def varied(self: AnyShape, changes: Changes) -> AnyShape:
        return dataclasses.replace(self, **self.following(changes))
