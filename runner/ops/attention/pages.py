"""Page tables for the paged ops."""

from collections.abc import Iterator

import torch
from torch import Tensor

from runner.numerics.tiles import at_a_time
from runner.ops.attention.options import drawing
from runner.ops.attention.softmax_probes import Pattern, Recipe
from runner.ops.draw import BLEND, Draw, Probe, Tensors
from runner.opspec.expressions import ceil_div
from runner.opspec.shape import Shape

ELEMENTS_AT_A_TIME = 2**21


def fill_page_table(shape: Shape, tensors: Tensors, draw: Draw, least: Tensor | int = 1) -> None:
    """Shuffled pages, with unused entries pointing at spare ones. No sequence is shortened below `least`."""
    tensors["context_lens"].copy_(_lengths(shape, draw, least))
    order = draw.randperm(shape.pages)
    used = _filled_slots(shape, tensors) > 0
    live, last = int(used.sum()), shape.pages - 1
    # In turn: page 0, where masked loads often land, is spare; or both ends of the pool are in use.
    wanted = {0: 0, live - 1: last} if draw.number % 2 and live else {last: 0}
    for place, page in wanted.items():
        order[order == page] = int(order[place])
        order[place] = page
    spare = order[live:] if live < shape.pages else order
    table = tensors["block_table"]
    table.copy_(spare[draw.randint(0, len(spare), *table.shape)])
    table[used] = order[:live].int()


def _lengths(shape: Shape, draw: Draw, least: Tensor | int) -> Tensor:
    lengths = torch.tensor(shape.spelt_out("context_len"))
    if draw.varies_lengths:
        shorter = 1 + (draw.randint(0, 2**31, len(lengths)) % (lengths - 1).clamp(min=1))
        # In a blend most sequences keep their length, as its other probes need that.
        chosen = slice(1, None, 8) if draw.probe.check == BLEND else slice(0, None, 2)
        lengths[chosen] = shorter.clamp(min=least).minimum(lengths)[chosen]
    return lengths


def length_probes(blended: bool) -> list[Probe]:
    return [] if blended else [Probe("lengths", "when some sequences are shorter than declared")]


def fill_kv_caches(shape: Shape, tensors: Tensors, recipe: Recipe) -> None:
    """Fill q, k_cache and v_cache, once the page table is there."""
    keys = min(shape.longest, shape.window or shape.longest)
    with drawing(shape, tensors, recipe.draw, ("k_cache", "v_cache"), keys) as wide:
        for name in ("q", "k_cache", "v_cache"):
            recipe.draw.fill_normal(wide[name])
        recipe.q.apply(wide["q"], *wide["q"].shape[:2])
        has_tables = any(len(table) > 1 for each in (recipe.k, recipe.v) for table in (each.gain, each.offset))
        positions = page_positions(shape, tensors) if has_tables else torch.empty(0)
        apply_by_position(recipe.k, wide["k_cache"], positions)
        apply_by_position(recipe.v, wide["v_cache"], positions)


def kv_padding(shape: Shape, tensors: Tensors) -> Tensors:
    behind = slots_behind_window(shape, tensors) if shape.window else False
    return dict.fromkeys(("k_cache", "v_cache"), unused_slots(shape, tensors) | behind)


def apply_by_position(pattern: Pattern, cache: Tensor, positions: Tensor) -> None:
    block_size = cache.shape[1]
    for table, update in pattern.steps(cache.dtype):
        if len(table) == 1:
            update(cache, table)
            continue
        spare_slots = ceil_div(len(table), block_size) * block_size - len(table)
        by_page = torch.nn.functional.pad(table, (0, 0, 0, spare_slots)).view(-1, block_size, 1, table.shape[1])
        size = max(1, at_a_time(ELEMENTS_AT_A_TIME, cache.device) // cache[0].numel())
        for pages, places in zip(cache.split(size), positions.split(size), strict=True):
            update(pages, by_page.index_select(0, places))


def page_positions(shape: Shape, tensors: Tensors) -> Tensor:
    """[N]: each page's place in its sequence; 0 for a spare page."""
    return _by_page(shape, tensors, torch.arange(shape.table_width).expand(shape.batch, -1))


def unused_slots(shape: Shape, tensors: Tensors) -> Tensor:
    """[N, P]: the slots that no sequence owns."""
    return torch.arange(shape.block_size) >= _by_page(shape, tensors, _filled_slots(shape, tensors))[:, None]


def slots_behind_window(shape: Shape, tensors: Tensors) -> Tensor:
    """[N, P]: the slots that no new token sees. A server frees their pages, and so they may hold anything."""
    first = tensors["context_lens"] - (tensors["cu_q_lens"].diff() if "cu_q_lens" in tensors else 1) + 1 - shape.window
    behind = first[:, None] - torch.arange(shape.table_width) * shape.block_size
    return torch.arange(shape.block_size) < _by_page(shape, tensors, behind)[:, None]


def sequence_batches(tensors: Tensors, most_tokens: int) -> Iterator[tuple[Tensor, int]]:
    """Sequences of one length, and that length, with about `most_tokens` at a time. None is empty."""
    by_length: dict[int, list[int]] = {}
    for sequence, length in enumerate(tensors["context_lens"].tolist()):
        by_length.setdefault(length, []).append(sequence)
    by_length.pop(0, None)
    for length, sequences in by_length.items():
        for batch in torch.tensor(sequences).split(max(1, most_tokens // length)):
            yield batch, length


def padded_batches(shape: Shape, tensors: Tensors, most_tokens: int) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
    """Sequences of any lengths but 0, their slots [b, n], and which of those count. A short one repeats its last."""
    lengths, order = tensors["context_lens"].sort(descending=True)
    sizes, start = [length for length in lengths.tolist() if length], 0
    while start < len(sizes):
        batch = slice(start, min(len(sizes), start + max(1, most_tokens // sizes[start])))
        keys, last = torch.arange(sizes[start]), lengths[batch, None] - 1
        positions = torch.minimum(keys, last)
        pages = tensors["block_table"][order[batch]].gather(1, positions // shape.block_size).long()
        yield order[batch], pages * shape.block_size + positions % shape.block_size, keys <= last
        start = batch.stop


class Gatherer:
    """Collects sequences from one paged cache, into memory that it reuses."""

    def __init__(self, cache: Tensor) -> None:
        self._cache, self._memory = cache, cache.new_empty(0, *cache.shape[1:])

    def __call__(self, table: Tensor, length: int) -> Tensor:
        """[b, length, ...]: the tokens of the sequences whose rows of the page table are given."""
        pages = table[:, : ceil_div(length, self._cache.shape[1])].flatten()
        if self._cache.requires_grad:  # autograd takes no out=
            return self._cache[pages.long()].view(len(table), -1, *self._cache.shape[2:])[:, :length]
        if len(self._memory) < len(pages):
            self._memory = self._cache.new_empty(len(pages), *self._cache.shape[1:])
        gathered = torch.index_select(self._cache, 0, pages, out=self._memory[: len(pages)])
        return gathered.view(len(table), -1, *self._cache.shape[2:])[:, :length]


def _filled_slots(shape: Shape, tensors: Tensors) -> Tensor:
    starts = torch.arange(shape.table_width) * shape.block_size
    return (tensors["context_lens"][:, None] - starts).clamp(0, shape.block_size)


def _by_page(shape: Shape, tensors: Tensors, by_entry: Tensor) -> Tensor:
    used = _filled_slots(shape, tensors) > 0
    values = torch.zeros(shape.pages, dtype=torch.int64)
    values[tensors["block_table"][used].long()] = by_entry[used]
    return values


def context_lengths(shape: Shape, tensors: Tensors) -> tuple[int, ...]:
    return tuple(tensors["context_lens"].tolist())
