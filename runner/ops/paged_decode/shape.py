from dataclasses import dataclass

from runner.ops.attention_shapes import HeadsShape
from runner.ops.paged_shapes import PagedShape
from runner.opspec.shape import TensorSpec


@dataclass(frozen=True, kw_only=True)
class PagedDecode(PagedShape, HeadsShape):
    """One new query a sequence, attending to a paged KV cache."""

    op = "paged_decode"

    def validate(self) -> None:
        HeadsShape.validate(self)
        PagedShape.validate(self)

    def inputs(self) -> dict[str, TensorSpec]:
        cache = TensorSpec((self.pages, self.block_size, self.num_kv_heads, self.head_dim), self.dtype)
        q = TensorSpec((self.batch, self.num_heads, self.head_dim), self.dtype)
        return {"q": q, "k_cache": cache, "v_cache": cache} | self.index_tensors()

    def outputs(self) -> dict[str, TensorSpec]:
        dims = (self.batch, self.num_heads, self.head_dim)
        return {"out": TensorSpec(dims, self.result_dtype, ("sequence", "head", "channel"))}

    def flops(self) -> int:
        return 4 * self.tokens * self.num_heads * self.head_dim

    def bytes_moved(self) -> int:
        live = TensorSpec((2, self.tokens, self.num_kv_heads, self.head_dim), self.dtype)
        return live.nbytes + self.inputs()["q"].nbytes + self.outputs()["out"].nbytes
