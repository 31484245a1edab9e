"""The fields of ops whose sequences lie in a pool of pages."""

import dataclasses
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

from runner.opspec import boundaries as usual
from runner.opspec.boundaries import Changes
from runner.opspec.shape import Count, Counts, ImpossibleShape, Shape, Size, TensorSpec, ceil_div

# Pages that no sequence owns, for unused table entries to point at.
SPARE_PAGES = 2
# A pool with more unused slots than this has its live pages at the top, and the rest is never touched.
MOST_TOUCHED_SLOTS = 2**18


@dataclass(frozen=True, kw_only=True)
class PagedShape(Shape):
    counts: ClassVar[tuple[str, ...]] = ("batch",)
    extents: ClassVar[tuple[str, ...]] = ("context_len",)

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
        """Those that hold values, of the tokens or of the padding."""
        return (self.num_blocks or self.live_pages + SPARE_PAGES) - self.idle_pages

    @property
    def idle_pages(self) -> int:
        idle = (self.num_blocks or 0) - 4 * (self.live_pages + SPARE_PAGES)
        return idle if idle * self.block_size > MOST_TOUCHED_SLOTS and not self.strided else 0

    def _pools(self) -> dict[str, TensorSpec]:
        return {name: spec for name, spec in self.inputs().items() if name.endswith(("_cache", "_scale"))}

    def idle_rows(self) -> dict[str, int]:
        return dict.fromkeys(self._pools(), self.idle_pages) if self.idle_pages else {}

    def index_shifts(self) -> dict[str, int]:
        return {"block_table": self.idle_pages} if self.idle_pages else {}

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
        return dataclasses.replace(
            self, batch=batch, context_len=lengths, max_model_len=room, num_blocks=self.num_blocks or self.pages
        )

    @property
    def half_is_front(self) -> bool:
        half = self.halved()
        return self.batch > 1 and isinstance(half, PagedShape) and half.pages == self.pages

    def boundaries(self) -> dict[str, Sequence[Any]]:
        return super().boundaries() | {"block_size": usual.PAGE_SIZES}

    def corners(self) -> Iterator[Changes]:
        yield from super().corners()
        yield from ({"context_len": lengths} for lengths in usual.uneven_lengths())
        for size in (self.block_size, 1, 3, 16, 256):
            lengths = (length for pages in (1, 2, 3, 5) for length in usual.around([pages * size]))
            yield from ({"block_size": size, "context_len": length} for length in lengths)
        yield from ({"max_model_len": self.longest + spare * self.block_size} for spare in (1, 2, 3, 4, 7, 64))
        yield from ({"num_blocks": self.live_pages + spare} for spare in (0, 1, 300))

    def emptied(self) -> Changes:
        return {"context_len": 0}

    def tight(self) -> Changes:
        return {"max_model_len": None, "num_blocks": None}

    def huge_pools(self) -> Iterator[Changes]:
        """Every page in use lies past 2^31 or 2^32 elements, or has an id past 2^16."""
        page = math.prod(next(iter(self._pools().values())).dims[1:])
        for idle in (2**31 // page, 2**32 // page, 2**16):
            yield {"num_blocks": idle + 1 + 4 * (self.live_pages + SPARE_PAGES), "strided": False}

    def following(self, changes: Changes) -> Changes:
        lists = [value for value in changes.values() if isinstance(value, tuple)]
        batch = len(lists[0]) if lists else changes.get("batch", self.batch)
        kept = {name: tuple(value) for name, value in self.fields().items() if isinstance(value, list)}
        changes = {name: usual.repeated(value, batch) for name, value in kept.items()} | changes | {"batch": batch}
        changes = super().following(changes)
        # Room that no longer suffices goes back to being just enough.
        varied = dataclasses.replace(self, **changes)
        needs = {"max_model_len": varied.longest, "num_blocks": varied.live_pages}
        return {name: None for name, need in needs.items() if (getattr(self, name) or need) < need} | changes
