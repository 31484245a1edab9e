"""The fields that attention-like ops share: grouped heads, and paged sequences."""

import dataclasses
from abc import abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from runner.ops.formats import PRECISIONS
from runner.ops.shape import Count, Counts, ImpossibleShape, Shape, Size, TensorSpec, ceil_div

# Pages that no sequence owns, for unused table entries to point at.
SPARE_PAGES = 2


@dataclass(frozen=True, kw_only=True)
class SoftmaxShape(Shape):
    precisions = PRECISIONS

    batch: Size
    num_heads: Size
    scale: float | None = None

    @property
    @abstractmethod
    def key_dim(self) -> int:
        """The length of a query's dot product with a key."""

    @property
    def softmax_scale(self) -> float:
        return self.key_dim**-0.5 if self.scale is None else self.scale

    def settings(self) -> dict[str, Any]:
        return {"scale": self.softmax_scale}

    def needed_arguments(self) -> list[str]:
        return super().needed_arguments() + ([] if self.scale is None else ["scale"])


@dataclass(frozen=True, kw_only=True)
class HeadsShape(SoftmaxShape):
    num_kv_heads: Size
    head_dim: Size

    @property
    def key_dim(self) -> int:
        return self.head_dim

    @property
    def group_size(self) -> int:
        return self.num_heads // self.num_kv_heads

    def validate(self) -> None:
        if self.num_heads % self.num_kv_heads:
            raise ImpossibleShape(
                f"num_heads ({self.num_heads}) is not divisible by num_kv_heads ({self.num_kv_heads})"
            )


@dataclass(frozen=True, kw_only=True)
class PagedShape(Shape):
    batch: Size
    block_size: Size
    context_len: Count | Counts
    max_model_len: Size | None = None
    num_blocks: Size | None = None

    def lengths(self) -> tuple[int, ...]:
        return self.context_len if isinstance(self.context_len, tuple) else (self.context_len,) * self.batch

    def row_lengths(self) -> tuple[int, ...] | None:
        return self.lengths()

    def _total(self, unit: int) -> int:
        # A batch too large to run must still be planned and refused at once, so it is not spelt out.
        if isinstance(self.context_len, tuple):
            return sum(ceil_div(length, unit) for length in self.context_len)
        return self.batch * ceil_div(self.context_len, unit)

    @cached_property
    def tokens(self) -> int:
        return self._total(1)

    @cached_property
    def live_pages(self) -> int:
        return self._total(self.block_size)

    @cached_property
    def longest(self) -> int:
        return max(self.context_len, default=0) if isinstance(self.context_len, tuple) else self.context_len

    @property
    def pages(self) -> int:
        return self.num_blocks or self.live_pages + SPARE_PAGES

    @property
    def table_width(self) -> int:
        return max(1, ceil_div(self.max_model_len or self.longest, self.block_size))

    def validate(self) -> None:
        if isinstance(self.context_len, tuple) and len(self.context_len) != self.batch:
            raise ImpossibleShape(f"context_len lists {len(self.context_len)} lengths, but batch is {self.batch}")
        if self.max_model_len and self.longest > self.max_model_len:
            raise ImpossibleShape(f"context_len ({self.longest}) exceeds max_model_len ({self.max_model_len})")
        if self.pages < self.live_pages:
            raise ImpossibleShape(f"num_blocks is {self.pages}, but the sequences need {self.live_pages} pages")

    def index_tensors(self) -> dict[str, TensorSpec]:
        return {
            "block_table": TensorSpec((self.batch, self.table_width), "int32"),
            "context_lens": TensorSpec((self.batch,), "int32"),
        }

    def halved(self) -> Shape | None:
        if self.batch == 1:
            return dataclasses.replace(self, context_len=self.longest // 2) if self.longest > 1 else None
        batch = self.batch // 2
        lengths = self.context_len[:batch] if isinstance(self.context_len, tuple) else self.context_len
        room = self.max_model_len or max(1, self.longest)
        return dataclasses.replace(self, batch=batch, context_len=lengths, max_model_len=room, num_blocks=self.pages)

    @property
    def half_is_front(self) -> bool:
        return self.batch > 1
