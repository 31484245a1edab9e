from dataclasses import dataclass

from runner.ops.ragged_shapes import DeepSeekV4Shape
from runner.opspec.shape import TensorSpec


@dataclass(frozen=True, kw_only=True)
class HeavilyCompressed(DeepSeekV4Shape):
    """DeepSeek-V4's attention to the first rows of a byte-split bfloat16 cache."""

    op = "dsv4_hca"

    def inputs(self) -> dict[str, TensorSpec]:
        own = {
            "q": self.by_token(self.head_dim, self.dtype),
            "kv_cache": self.cache(2 * self.head_dim),
            "lens_to_attend": TensorSpec((self.queries,), "int32"),
        }
        return own | self.merged_inputs() | self.index_tensors()

    def needed_arguments(self) -> list[str]:
        return [name for name in super().needed_arguments() if name != "context_lens"]

    def flops(self) -> int:
        return 4 * self.num_heads * self.head_dim * self.pairs()

    def bytes_moved(self) -> int:
        return self.traffic(("kv_cache",), self.keys_read())
