from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from runner.ops.ragged_shapes import RaggedShape
from runner.opspec.boundaries import HEAD_DIMS, Changes
from runner.opspec.shape import Size, TensorSpec


@dataclass(frozen=True, kw_only=True)
class PagedMla(RaggedShape):
    """Latent attention. The new tokens are stored first; a token's latent part is also its value."""

    op = "paged_mla"
    updates = "kv_cache"

    kv_lora_rank: Size
    rope_dim: Size

    @property
    def key_dim(self) -> int:
        return self.kv_lora_rank + self.rope_dim

    def inputs(self) -> dict[str, TensorSpec]:
        return {
            "q_nope": self.by_token(self.kv_lora_rank, self.dtype),
            "q_pe": self.by_token(self.rope_dim, self.dtype),
            "new_kv_c": TensorSpec((self.queries, self.kv_lora_rank), self.dtype),
            "new_k_pe": TensorSpec((self.queries, self.rope_dim), self.dtype),
            "kv_cache": TensorSpec((self.pages, self.block_size, self.key_dim), self.dtype),
        } | self.index_tensors()

    def outputs(self) -> dict[str, TensorSpec]:
        return {"out": self.by_token(self.kv_lora_rank, self.result_dtype)}

    def flops(self) -> int:
        return 2 * self.num_heads * (self.key_dim + self.kv_lora_rank) * self.pairs()

    def bytes_moved(self) -> int:
        return self.traffic(("kv_cache",), self.keys_read())

    def boundaries(self) -> dict[str, Sequence[Any]]:
        return super().boundaries() | {"kv_lora_rank": HEAD_DIMS, "rope_dim": HEAD_DIMS[:12]}

    def slimmed(self) -> Changes:
        return {"kv_lora_rank": 8, "rope_dim": 8}
