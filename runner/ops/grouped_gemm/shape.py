from collections.abc import Iterator
from dataclasses import dataclass, replace

from runner.opspec.boundaries import Changes, repeated, uneven_lengths
from runner.opspec.shape import Count, Counts, ImpossibleShape, Shape, Size, TensorSpec


@dataclass(frozen=True, kw_only=True)
class GroupedGemm(Shape):
    """Consecutive groups of rows, each multiplied by its own matrix."""

    op = "grouped_gemm"
    counts, extents = ("num_groups",), ("m", "n", "k")

    m: Count
    n: Size
    k: Size
    num_groups: Size
    group_sizes: Counts | None = None

    def validate(self) -> None:
        if self.group_sizes is None:
            return
        if len(self.group_sizes) != self.num_groups:
            raise ImpossibleShape(
                f"group_sizes lists {len(self.group_sizes)} groups, but num_groups is {self.num_groups}"
            )
        if sum(self.group_sizes) != self.m:
            raise ImpossibleShape(f"group_sizes sum to {sum(self.group_sizes)}, but m is {self.m}")

    def inputs(self) -> dict[str, TensorSpec]:
        return {
            "a": TensorSpec((self.m, self.k), self.dtype),
            "b": TensorSpec((self.num_groups, self.k, self.n), self.dtype),
            "group_sizes": TensorSpec((self.num_groups,), "int32"),
        }

    def outputs(self) -> dict[str, TensorSpec]:
        return {"out": TensorSpec((self.m, self.n), self.result_dtype, ("row", "column"))}

    def flops(self) -> int:
        return 2 * self.m * self.n * self.k

    def bytes_moved(self) -> int:
        live = sum(map(bool, self.group_sizes)) if self.group_sizes else min(self.m, self.num_groups)
        weights = TensorSpec((live, self.k, self.n), self.dtype)
        return self.inputs()["a"].nbytes + weights.nbytes + self.outputs()["out"].nbytes

    def halved(self) -> Shape | None:
        if self.m < 2:
            return None
        if self.group_sizes is None:
            return replace(self, m=self.m // 2)
        sizes = tuple((size + 1) // 2 for size in self.group_sizes)
        return replace(self, m=sum(sizes), group_sizes=sizes)

    def corners(self) -> Iterator[Changes]:
        yield from ({"group_sizes": sizes} for sizes in uneven_lengths())
        yield from ({"group_sizes": (size, size, size)} for size in (1, 15, 16, 17, 64, 127, 128, 129))

    def emptied(self) -> Changes:
        return {"m": 0}

    def following(self, changes: Changes) -> Changes:
        """Listed sizes decide m and the number of groups. A new m leaves the sizes open."""
        sizes = changes.get("group_sizes", None if "m" in changes else self.group_sizes)
        rows, groups = changes.get("m", self.m), changes.get("num_groups", self.num_groups)
        if sizes is None and rows < groups:  # some are empty, which the shape should show
            changes = changes | {"group_sizes": (sizes := (0,) * (groups - rows) + (1,) * rows)}
        if sizes is None:
            return changes | {"group_sizes": None}
        if "group_sizes" not in changes:
            sizes = repeated(sizes, groups)
        return changes | {"group_sizes": sizes, "m": sum(sizes), "num_groups": len(sizes)}
