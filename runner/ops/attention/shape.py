from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any

from runner.ops.attention_shapes import HeadsShape
from runner.opspec.boundaries import WINDOWS, Changes
from runner.opspec.shape import Count, Shape, Size, TensorSpec, triangle


@dataclass(frozen=True, kw_only=True)
class Attention(HeadsShape):
    """Dense attention, with the mask aligned to the bottom right."""

    op = "attention"
    counts, extents = ("batch",), ("q_len", "kv_len")

    q_len: Size
    kv_len: Count
    causal: bool = False
    window: Size | None = None
    bias: bool = False
    return_lse: bool = False
    layout: Annotated[str, ("HND", "NHD")] = "HND"

    def _spec(self, heads: int, length: int, dtype: str) -> TensorSpec:
        if self.layout == "NHD":
            dims = (self.batch, length, heads, self.head_dim)
            return TensorSpec(dims, dtype, ("sequence", "row", "head", "channel"))
        return TensorSpec((self.batch, heads, length, self.head_dim), dtype, ("sequence", "head", "row", "channel"))

    def inputs(self) -> dict[str, TensorSpec]:
        keys = self._spec(self.num_kv_heads, self.kv_len, self.dtype)
        tensors = {"q": self._spec(self.num_heads, self.q_len, self.dtype), "k": keys, "v": keys}
        if self.bias:
            tensors["bias"] = TensorSpec((self.batch, self.num_heads, self.q_len, self.kv_len), self.dtype)
        return tensors

    def outputs(self) -> dict[str, TensorSpec]:
        tensors = {"out": self._spec(self.num_heads, self.q_len, self.result_dtype)}
        if self.return_lse:
            dims = (self.batch, self.num_heads, self.q_len)
            tensors["lse"] = TensorSpec(dims, "float32", ("sequence", "head", "row"))
        return tensors

    def settings(self) -> dict[str, Any]:
        mask = {"causal": self.causal, "window": self.window, "bias": None}
        return super().settings() | mask | {"return_lse": self.return_lse, "layout": self.layout}

    def visible_pairs(self) -> int:
        """How many (query, key) pairs of one head the mask allows."""
        window = self.window or self.kv_len + self.q_len

        def at_or_before(shift: int) -> int:
            return triangle(self.kv_len - shift) - triangle(self.kv_len - self.q_len - shift)

        return (at_or_before(0) if self.causal else self.q_len * self.kv_len) - at_or_before(window)

    def flops(self) -> int:
        return 4 * self.batch * self.num_heads * self.head_dim * self.visible_pairs()

    def halved(self) -> Shape | None:
        if self.batch > 1:
            return replace(self, batch=self.batch // 2)
        if max(self.q_len, self.kv_len) > 1:
            return replace(self, q_len=max(1, self.q_len // 2), kv_len=max(self.kv_len // 2, min(self.kv_len, 1)))
        return None

    @property
    def half_is_front(self) -> bool:
        return self.batch > 1

    def boundaries(self) -> dict[str, Sequence[Any]]:
        # Options are only ever turned on: a kernel may take one that its case declares for granted.
        options: dict[str, Sequence[Any]] = {"causal": [True], "bias": [True], "return_lse": [True], "layout": ["NHD"]}
        return super().boundaries() | options | ({"window": WINDOWS} if self.causal or self.window else {})

    def axes(self) -> list[tuple[str, ...]]:
        return [*super().axes(), ("kv_len", "q_len")]

    def corners(self) -> Iterator[Changes]:
        rectangles = [(1, 300), (2, 257), (8, 260), (17, 64), (64, 17), (33, 129), (129, 33), (200, 1), (300, 300)]
        masks: list[Changes] = [{}, {"causal": True}, *({"causal": True, "window": window} for window in (1, 10, 65))]
        for q_len, kv_len in rectangles:
            for mask in masks:
                yield {"q_len": q_len, "kv_len": kv_len} | mask

    def emptied(self) -> Changes:
        return {"kv_len": 0}
