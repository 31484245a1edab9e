from torch import Tensor

from runner.inputs.draw import Tensors
from runner.numerics.budget import Expected
from runner.numerics.formats import Arithmetic
from runner.ops.common.latent import attend_latent, merge
from runner.ops.common.packed_caches import join_bytes
from runner.ops.common.ragged import causal, with_new_tokens
from runner.ops.dsv4_swa.shape import SlidingWindow


def reference(shape: SlidingWindow, tensors: Tensors, arithmetic: Arithmetic, device: str) -> dict[str, Expected]:
    patched = with_new_tokens(shape, tensors, tensors["new_kv"])

    def rows(slots: Tensor) -> Tensor:
        return patched(slots, join_bytes(tensors["kv_cache"].flatten(0, 1).index_select(0, slots)))

    out, lse, top, total = attend_latent(shape, tensors, rows, causal(tensors, shape.window), arithmetic, device)
    if shape.normalize:
        return {"out": merge(out, lse, tensors, arithmetic)}
    total.budget = (total.value * total.budget.expm1()).clamp(max=shape.window).float()
    budget = (total.value + total.budget)[..., None] * out.budget + total.budget[..., None] * out.value.abs()
    return {"out": Expected(out.value * total.value[..., None], budget.float()), "l": total, "m": top}
