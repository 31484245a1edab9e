"""Attention to the last `window` rows, after the new tokens are stored.

One cached row c is key and value for every head. With scores s, the results are Σ e^(s−m) c, l = Σ e^(s−m) and
m = max s. With `normalize`, there is only the final result, with sinks. New tokens lie as in ragged_paged_attention.
kv_cache holds, for each 128 bfloat16 values of a row, their low bytes and then their high bytes.
"""

from torch import Tensor

from runner.numerics.budget import Expected
from runner.numerics.formats import Arithmetic
from runner.ops.attention.pages import slots_behind_window
from runner.ops.attention.ragged import begin_draw, causal, new_slots, places, slots_before_update, with_new_tokens
from runner.ops.attention.softmax_reference import stalled_denominator
from runner.ops.builders.hand_derived import HandDefinition
from runner.ops.deepseek_v4.latent import attend_latent, fill_latent, fill_merged, latent_probes, merge
from runner.ops.deepseek_v4.packed_caches import PADDING_BYTES, join_bytes, split_bytes, split_sign_bits
from runner.ops.draw import Draw, Tensors
from runner.ops.problem import Store
from runner.opspec.shape import Shape


def fill(shape: Shape, tensors: Tensors, draw: Draw) -> None:
    recipe = begin_draw(shape, tensors, draw, shape.window)
    fill_latent(shape, tensors, recipe, lambda rows: {"kv_cache": split_bytes(rows)})
    tensors["new_kv"].copy_(join_bytes(tensors["kv_cache"][new_slots(shape, tensors)]))
    if shape.normalize:
        fill_merged(tensors, recipe, (places(tensors)[1] + 1).clamp(max=shape.window))


def padding(shape: Shape, tensors: Tensors) -> Tensors:
    return {"kv_cache": slots_before_update(shape, tensors) | slots_behind_window(shape, tensors)}


def stores(shape: Shape, tensors: Tensors) -> dict[str, Store]:
    return {"kv_cache": (new_slots(shape, tensors), split_bytes(tensors["new_kv"]))}


def sign_bits(shape: Shape) -> Tensors:
    return {"kv_cache": split_sign_bits(shape.head_dim)}


def expected(shape: Shape, tensors: Tensors, arithmetic: Arithmetic, device: str) -> dict[str, Expected]:
    patched = with_new_tokens(shape, tensors, tensors["new_kv"])

    def rows(slots: Tensor) -> Tensor:
        return patched(slots, join_bytes(tensors["kv_cache"].flatten(0, 1).index_select(0, slots)))

    out, lse, top, total = attend_latent(shape, tensors, rows, causal(tensors, shape.window), arithmetic, device)
    if shape.normalize:
        return {"out": merge(out, lse, tensors, arithmetic)}
    total.budget = (total.value * total.budget.expm1()).clamp(max=shape.window).float()
    budget = (total.value + total.budget)[..., None] * out.budget + total.budget[..., None] * out.value.abs()
    return {"out": Expected(out.value * total.value[..., None], budget.float()), "l": total, "m": top}


DEFINITION = HandDefinition(
    probes=latent_probes,
    fill=fill,
    expected=expected,
    padding=padding,
    packed_padding=PADDING_BYTES,
    sign_bits=sign_bits,
    stores=stores,
    gain_slack=stalled_denominator,
)
