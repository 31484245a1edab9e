import torch
from torch import Tensor

from runner.inputs.draw import Draw, Inputs, Tensors
from runner.ops.common.pages import apply_by_position, page_positions
from runner.ops.common.ragged import begin_draw, new_slots, ragged_probes, slots_before_update
from runner.ops.common.softmax_probes import without_scale
from runner.ops.paged_mla.shape import PagedMla


def fill(shape: PagedMla, tensors: Tensors, draw: Draw) -> None:
    recipe, cache = begin_draw(shape, tensors, draw), tensors["kv_cache"]
    rows = recipe.tie_values_to_keys()
    q = cache.new_empty(shape.queries, shape.num_heads, shape.key_dim)
    for tensor in (q, cache):
        draw.fill_normal(tensor)
    recipe.q.apply(q, shape.queries, shape.num_heads)
    apply_by_position(rows, cache[:, :, None], page_positions(shape, tensors))
    # The new tokens are drawn in their slots, which then count as padding.
    for whole, names in ((q, ("q_nope", "q_pe")), (cache[new_slots(shape, tensors)], ("new_kv_c", "new_k_pe"))):
        for name, part in zip(names, whole.split([shape.kv_lora_rank, shape.rope_dim], -1), strict=True):
            tensors[name].copy_(part)


def new_rows(tensors: Tensors) -> Tensor:
    return torch.cat([tensors["new_kv_c"], tensors["new_k_pe"]], -1)


INPUTS = Inputs(
    ragged_probes,
    fill,
    mirrored=("q_nope", "q_pe", "new_kv_c", "new_k_pe", "kv_cache"),
    padding=lambda shape, tensors: {"kv_cache": slots_before_update(shape, tensors)},
    update=lambda shape, tensors: (new_slots(shape, tensors), new_rows(tensors)),
    mistakes=without_scale,
)
