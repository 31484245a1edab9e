import torch
from torch import Tensor

from runner.inputs.draw import Tensors
from runner.numerics.budget import Expected
from runner.numerics.formats import Arithmetic
from runner.ops.common.ragged import attend_ragged, causal, with_new_tokens
from runner.ops.common.softmax_reference import Softmax
from runner.ops.paged_mla.inputs import new_rows
from runner.ops.paged_mla.shape import PagedMla


def reference(shape: PagedMla, tensors: Tensors, arithmetic: Arithmetic, device: str) -> dict[str, Expected]:
    q, new = torch.cat([tensors["q_nope"], tensors["q_pe"]], -1), new_rows(tensors)
    patched = with_new_tokens(shape, tensors, new)

    def read(slots: Tensor) -> tuple[Tensor, Tensor]:
        rows = patched(slots, tensors["kv_cache"].flatten(0, 1).index_select(0, slots))[None]
        return rows, rows[..., : shape.kv_lora_rank]

    softmax = Softmax.of(arithmetic, shape.softmax_scale, q, tensors["kv_cache"], new)
    return {"out": attend_ragged(shape, tensors, q, read, causal(tensors, None), softmax, device)[0]}
