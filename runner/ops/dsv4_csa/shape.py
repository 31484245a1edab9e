from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from runner.ops.ragged_shapes import DeepSeekV4Shape
from runner.opspec.boundaries import COUNTS
from runner.opspec.shape import Size, TensorSpec

ROPE_DIM = 64
SCALE_BLOCK = 64


@dataclass(frozen=True, kw_only=True)
class CompressedSparse(DeepSeekV4Shape):
    """DeepSeek-V4's attention to each token's top-k rows of an FP8 cache."""

    op = "dsv4_csa"

    top_k: Size

    def inputs(self) -> dict[str, TensorSpec]:
        own = {
            "q": self.by_token(self.head_dim, self.dtype),
            "nope_cache": self.cache(self.head_dim),
            "rope_cache": self.cache(2 * ROPE_DIM),
            "topk_indices": TensorSpec((self.queries, self.top_k), "int32"),
        }
        return own | self.merged_inputs() | self.index_tensors()

    def needed_arguments(self) -> list[str]:
        return [name for name in super().needed_arguments() if name != "context_lens"]

    def flops(self) -> int:
        return 4 * self.num_heads * self.head_dim * self.pairs(self.top_k)

    def bytes_moved(self) -> int:
        return self.traffic(("nope_cache", "rope_cache"), min(self.keys_read(), self.pairs(self.top_k)))

    def boundaries(self) -> dict[str, Sequence[Any]]:
        return super().boundaries() | {"top_k": COUNTS}
