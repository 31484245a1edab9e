from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from runner.ops.attention_shapes import HeadsShape
from runner.ops.ragged_shapes import RaggedShape
from runner.opspec.boundaries import WINDOWS
from runner.opspec.shape import Size, TensorSpec


@dataclass(frozen=True, kw_only=True)
class RaggedPagedAttention(RaggedShape, HeadsShape):
    """Causal attention over a paged cache, for a batch that mixes decode and prefill."""

    op = "ragged_paged_attention"

    window: Size | None = None

    def validate(self) -> None:
        HeadsShape.validate(self)
        RaggedShape.validate(self)

    def inputs(self) -> dict[str, TensorSpec]:
        cache = TensorSpec((self.pages, self.block_size, self.num_kv_heads, self.head_dim), self.dtype)
        return {
            "q": self.by_token(self.head_dim, self.dtype),
            "k_cache": cache,
            "v_cache": cache,
        } | self.index_tensors()

    def outputs(self) -> dict[str, TensorSpec]:
        return {"out": self.by_token(self.head_dim, self.result_dtype)}

    def settings(self) -> dict[str, Any]:
        return super().settings() | {"window": self.window}

    def flops(self) -> int:
        return 4 * self.num_heads * self.head_dim * self.pairs(self.window)

    def bytes_moved(self) -> int:
        return self.traffic(("k_cache", "v_cache"), self.keys_read(self.window))

    def boundaries(self) -> dict[str, Sequence[Any]]:
        return super().boundaries() | {"window": WINDOWS}
