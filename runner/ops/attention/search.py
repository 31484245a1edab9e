"""The awkward shapes of attention ops, for a hunt."""

import math
from collections.abc import Iterator

from runner.opspec.boundaries import Changes, around, uneven_lengths
from runner.opspec.search_space import SearchSpace

RECTANGLES = ((1, 300), (2, 257), (8, 260), (17, 64), (64, 17), (33, 129), (129, 33), (200, 1), (300, 300))


class DenseSearch(SearchSpace):
    def corners(self) -> Iterator[Changes]:
        masks: list[Changes] = [{}, {"causal": True}, *({"causal": True, "window": window} for window in (1, 10, 65))]
        for q_len, kv_len in RECTANGLES:
            for mask in masks:
                yield {"q_len": q_len, "kv_len": kv_len} | mask


class PagedSearch(SearchSpace):
    def corners(self) -> Iterator[Changes]:
        shape = self.shape
        yield from ({"context_len": lengths} for lengths in uneven_lengths())
        for size in (shape.block_size, 1, 3, 16, 256):
            lengths = (length for pages in (1, 2, 3, 5) for length in around([pages * size]))
            yield from ({"block_size": size, "context_len": length} for length in lengths)
        yield from ({"max_model_len": shape.longest + spare * shape.block_size} for spare in (1, 2, 3, 4, 7, 64))
        yield from ({"num_blocks": shape.live_pages + spare} for spare in (0, 1, 300))

    def huge_pools(self) -> Iterator[Changes]:
        """Every page in use lies past 2^31 or 2^32 elements, or has an id past 2^16."""
        pool = next(name for name, operand in self.shape.op.formulas.inputs.items() if operand.idle_rows)
        page = math.prod(self.shape.inputs()[pool].dims[1:])
        for idle in (2**31 // page, 2**32 // page, 2**16):
            yield {"num_blocks": idle + 1 + 4 * self.shape.least_pages, "strided": False}

    def following(self, changes: Changes) -> Changes:
        """Room that is no longer enough goes back to its default."""
        changes = super().following(changes)
        varied = self.shape.changed(**changes)
        needs = {"max_model_len": varied.longest, "num_blocks": varied.live_pages}
        return {name: None for name, need in needs.items() if (self.shape[name] or need) < need} | changes


class RaggedSearch(PagedSearch):
    def corners(self) -> Iterator[Changes]:
        yield from super().corners()
        for lengths in uneven_lengths():
            yield {"q_len": lengths, "context_len": lengths}
            yield {
                "q_len": tuple(min(length, 40) for length in lengths),
                "context_len": tuple(length + 17 for length in lengths),
            }

    def following(self, changes: Changes) -> Changes:
        """The context includes the new tokens, so the length that was not changed adapts to the other."""
        varied = self.shape.changed(**super().following(changes))
        pairs = [(varied.q_len, varied.context_len)]
        if is_list := any(isinstance(length, tuple) for length in pairs[0]):
            pairs = list(zip(varied.spelt_out("q_len"), varied.spelt_out("context_len"), strict=False))
        if not {"q_len", "context_len"} <= set(changes) and any(new > length for new, length in pairs):
            name, choose = ("context_len", max) if "q_len" in changes else ("q_len", min)
            changes = changes | {name: tuple(map(choose, pairs)) if is_list else choose(pairs[0])}
        return super().following(changes)
