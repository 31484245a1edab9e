from torch import Tensor

from runner.inputs.draw import Tensors
from runner.numerics.budget import Expected
from runner.numerics.formats import Arithmetic
from runner.ops.common.ragged import attend_ragged, causal
from runner.ops.common.softmax_reference import Softmax
from runner.ops.ragged_paged_attention.shape import RaggedPagedAttention


def reference(
    shape: RaggedPagedAttention, tensors: Tensors, arithmetic: Arithmetic, device: str
) -> dict[str, Expected]:
    def read(slots: Tensor) -> tuple[Tensor, Tensor]:
        k, v = (tensors[name].flatten(0, 1).index_select(0, slots).transpose(0, 1) for name in ("k_cache", "v_cache"))
        return k, v

    softmax = Softmax.of(arithmetic, shape.softmax_scale, tensors["q"], tensors["k_cache"])
    return {"out": attend_ragged(shape, tensors, tensors["q"], read, causal(tensors, shape.window), softmax, device)[0]}
