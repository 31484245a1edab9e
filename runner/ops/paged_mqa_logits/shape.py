from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from runner.ops.paged_shapes import PagedShape
from runner.opspec.boundaries import HEAD_DIMS, HEADS, Changes
from runner.opspec.shape import Dtype, Size, TensorSpec


@dataclass(frozen=True, kw_only=True)
class PagedMqaLogits(PagedShape):
    """An indexer's score for each cached token: its scale times a weighted sum, over heads, of ReLU(q·k)."""

    op = "paged_mqa_logits"
    has_own_formats = True
    counts, breadths = ("batch", "next_n"), ("num_heads",)
    precisions = ("half_scores", "half_accumulate", "fp8")

    dtype: Dtype = "float8_e4m3fn"
    next_n: Size
    num_heads: Size
    head_dim: Size

    @property
    def result_dtype(self) -> str:
        return self.out_dtype or "float32"

    def inputs(self) -> dict[str, TensorSpec]:
        rows = (self.batch, self.next_n, self.num_heads)
        return {
            "q": TensorSpec((*rows, self.head_dim), self.dtype),
            "k_cache": TensorSpec((self.pages, self.block_size, self.head_dim), self.dtype),
            "k_scale": TensorSpec((self.pages, self.block_size), "float32"),
            "weights": TensorSpec(rows, "float32"),
        } | self.index_tensors()

    def outputs(self) -> dict[str, TensorSpec]:
        dims = (self.batch, self.next_n, self.table_width * self.block_size)
        return {"out": TensorSpec(dims, self.result_dtype, ("sequence", "token", "key"))}

    def flops(self) -> int:
        return 2 * self.tokens * self.next_n * self.num_heads * self.head_dim

    def bytes_moved(self) -> int:
        inputs, logits = self.inputs(), TensorSpec((self.tokens, self.next_n), self.result_dtype)
        return inputs["q"].nbytes + inputs["weights"].nbytes + self.tokens * (self.head_dim + 4) + logits.nbytes

    def boundaries(self) -> dict[str, Sequence[Any]]:
        return super().boundaries() | {"next_n": range(1, 10), "num_heads": HEADS, "head_dim": HEAD_DIMS}

    def slimmed(self) -> Changes:
        return {"head_dim": 8}
