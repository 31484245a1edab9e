"""The awkward shapes of grouped products, for a hunt."""

from collections.abc import Iterator

from runner.opspec.boundaries import Changes, repeated, uneven_lengths
from runner.opspec.search_space import SearchSpace


class GroupSearch(SearchSpace):
    def corners(self) -> Iterator[Changes]:
        yield from ({"group_sizes": sizes} for sizes in uneven_lengths())
        yield from ({"group_sizes": (size, size, size)} for size in (1, 15, 16, 17, 64, 127, 128, 129))

    def following(self, changes: Changes) -> Changes:
        """Listed sizes decide m and the number of groups. A new m leaves the sizes open."""
        sizes = changes.get("group_sizes", None if "m" in changes else self.shape.group_sizes)
        rows, groups = changes.get("m", self.shape.m), changes.get("num_groups", self.shape.num_groups)
        if sizes is None and rows < groups:  # some are empty, which the shape should show
            changes = changes | {"group_sizes": (sizes := (0,) * (groups - rows) + (1,) * rows)}
        if sizes is None:
            return changes | {"group_sizes": None}
        if "group_sizes" not in changes:
            sizes = repeated(sizes, groups)
        return changes | {"group_sizes": sizes, "m": sum(sizes), "num_groups": len(sizes)}
