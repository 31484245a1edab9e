"""out = softmax(q·row × scale) @ row[:kv_lora_rank], after the new tokens are stored as rows of the cache.

A row is new_kv_c and then new_k_pe, and q is q_nope and then q_pe. The default scale is that of a whole row.
New tokens lie as in ragged_paged_attention.
"""

import torch
from torch import Tensor

from runner.numerics.budget import Expected
from runner.numerics.formats import Arithmetic
from runner.ops.attention.pages import apply_by_position, page_positions
from runner.ops.attention.ragged import (
    attend_ragged,
    begin_draw,
    causal,
    new_slots,
    ragged_probes,
    slots_before_update,
    with_new_tokens,
)
from runner.ops.attention.softmax_reference import Softmax, stalled_denominator
from runner.ops.builders.hand_derived import HandDefinition
from runner.ops.draw import Draw, Tensors
from runner.ops.problem import Store
from runner.opspec.shape import Shape


def fill(shape: Shape, tensors: Tensors, draw: Draw) -> None:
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


def padding(shape: Shape, tensors: Tensors) -> Tensors:
    return {"kv_cache": slots_before_update(shape, tensors)}


def stores(shape: Shape, tensors: Tensors) -> dict[str, Store]:
    return {"kv_cache": (new_slots(shape, tensors), new_rows(tensors))}


def expected(shape: Shape, tensors: Tensors, arithmetic: Arithmetic, device: str) -> dict[str, Expected]:
    q, new = torch.cat([tensors["q_nope"], tensors["q_pe"]], -1), new_rows(tensors)
    patched = with_new_tokens(shape, tensors, new)

    def read(slots: Tensor) -> tuple[Tensor, Tensor]:
        rows = patched(slots, tensors["kv_cache"].flatten(0, 1).index_select(0, slots))[None]
        return rows, rows[..., : shape.kv_lora_rank]

    softmax = Softmax.of(arithmetic, shape.softmax_scale, q, tensors["kv_cache"], new)
    return {"out": attend_ragged(shape, tensors, q, read, causal(tensors, None), softmax, device)[0]}


DEFINITION = HandDefinition(
    probes=ragged_probes,
    fill=fill,
    expected=expected,
    padding=padding,
    stores=stores,
    gain_slack=stalled_denominator,
)
