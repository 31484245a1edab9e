from collections.abc import Sequence

from torch import Tensor

from runner.inputs.draw import Tensors
from runner.numerics.budget import Expected, common_gain
from runner.numerics.formats import Arithmetic
from runner.ops.common.pages import Gatherer, sequence_batches
from runner.ops.common.softmax_reference import TILE, Softmax
from runner.ops.common.threads import share_out
from runner.ops.paged_decode.shape import PagedDecode


def reference(shape: PagedDecode, tensors: Tensors, arithmetic: Arithmetic, device: str) -> dict[str, Expected]:
    q = tensors["q"].unflatten(1, (shape.num_kv_heads, shape.group_size))
    out = Expected.unjudged(tensors["q"].shape, 0.0, common_gain(arithmetic, shape.longest))

    def attend(batches: Sequence[tuple[Tensor, int]]) -> None:
        softmax = Softmax.of(arithmetic, shape.softmax_scale, tensors["q"], tensors["k_cache"])
        gatherers = [Gatherer(tensors[name]) for name in ("k_cache", "v_cache")]
        for sequences, length in batches:
            table = tensors["block_table"][sequences]
            k, v = (gather(table, length).to(device).transpose(1, 2) for gather in gatherers)
            part = softmax.attend(q[sequences].to(device), k, v).out
            out.value[sequences] = part.value.flatten(1, 2).cpu()
            out.budget[sequences] = part.budget.flatten(1, 2).cpu()

    per_token = max(shape.num_heads, shape.num_kv_heads * shape.head_dim)
    share_out(attend, list(sequence_batches(shape, TILE // per_token)), device)
    return {"out": out}
