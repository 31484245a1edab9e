from dataclasses import dataclass, replace

from runner.opspec.shape import Shape, Size, TensorSpec


@dataclass(frozen=True, kw_only=True)
class Gemm(Shape):
    """A dense matrix product."""

    op = "gemm"
    extents = ("m", "n", "k")

    m: Size
    n: Size
    k: Size

    def inputs(self) -> dict[str, TensorSpec]:
        return {"a": TensorSpec((self.m, self.k), self.dtype), "b": TensorSpec((self.k, self.n), self.dtype)}

    def outputs(self) -> dict[str, TensorSpec]:
        return {"out": TensorSpec((self.m, self.n), self.result_dtype, ("row", "column"))}

    def flops(self) -> int:
        return 2 * self.m * self.n * self.k

    def halved(self) -> Shape | None:
        if self.m > 1:
            return replace(self, m=self.m // 2)
        return replace(self, n=self.n // 2) if self.n > 1 else None

    @property
    def half_is_front(self) -> bool:
        return self.m > 1

    def axes(self) -> list[tuple[str, ...]]:
        return [*super().axes(), ("m", "n", "k")]
