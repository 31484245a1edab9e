import torch
from torch import Tensor

from runner.ops.common.draw import Draw, Inputs, Probe, Tensors
from runner.ops.common.pages import fill_page_table, page_positions, unused_slots
from runner.ops.common.softmax_probes import Pattern, Recipe, softmax_probes
from runner.ops.formats import Arithmetic
from runner.ops.paged_decode.shape import PagedDecode
from runner.ops.shape import ceil_div

ELEMENTS_AT_A_TIME = 2**21


def probes(shape: PagedDecode, arithmetic: Arithmetic, blended: bool) -> list[Probe]:
    return softmax_probes(shape, shape.longest, arithmetic, blended)


def fill(shape: PagedDecode, tensors: Tensors, draw: Draw) -> None:
    fill_page_table(shape, tensors, draw)
    for name in ("q", "k_cache", "v_cache"):
        draw.fill_normal(tensors[name])
    recipe = Recipe(shape, shape.batch * shape.num_heads, shape.longest, draw)
    recipe.q.apply(tensors["q"], shape.batch, shape.num_heads)
    positions = page_positions(shape, tensors)
    _apply_by_position(recipe.k, tensors["k_cache"], positions)
    _apply_by_position(recipe.v, tensors["v_cache"], positions)


def _apply_by_position(pattern: Pattern, cache: Tensor, positions: Tensor) -> None:
    block_size = cache.shape[1]
    for table, update in pattern.steps(cache.dtype):
        if len(table) == 1:
            update(cache, table)
            continue
        spare_slots = ceil_div(len(table), block_size) * block_size - len(table)
        by_page = torch.nn.functional.pad(table, (0, 0, 0, spare_slots)).view(-1, block_size, 1, table.shape[1])
        size = max(1, ELEMENTS_AT_A_TIME // cache[0].numel())
        for pages, places in zip(cache.split(size), positions.split(size), strict=True):
            update(pages, by_page.index_select(0, places))


def padding(shape: PagedDecode, tensors: Tensors) -> Tensors:
    return dict.fromkeys(("k_cache", "v_cache"), unused_slots(shape, tensors))


INPUTS = Inputs(probes, fill, mirrored=("q", "k_cache", "v_cache"), padding=padding)
