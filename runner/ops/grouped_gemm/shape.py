from dataclasses import dataclass, replace

from runner.ops.shape import Count, Counts, ImpossibleShape, Shape, Size, TensorSpec


@dataclass(frozen=True, kw_only=True)
class GroupedGemm(Shape):
    """Consecutive groups of rows, each multiplied by its own matrix."""

    op = "grouped_gemm"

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
