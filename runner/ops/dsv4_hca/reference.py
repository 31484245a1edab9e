import torch
from torch import Tensor

from runner.inputs.draw import Tensors
from runner.numerics.budget import Expected
from runner.numerics.formats import Arithmetic
from runner.ops.common.latent import attend_latent, merge
from runner.ops.common.packed_caches import join_bytes
from runner.ops.common.ragged import between
from runner.ops.dsv4_hca.shape import HeavilyCompressed


def reference(shape: HeavilyCompressed, tensors: Tensors, arithmetic: Arithmetic, device: str) -> dict[str, Expected]:
    def rows(slots: Tensor) -> Tensor:
        return join_bytes(tensors["kv_cache"].flatten(0, 1).index_select(0, slots))

    ends = tensors["lens_to_attend"]
    out, lse, _, _ = attend_latent(shape, tensors, rows, between(torch.zeros_like(ends), ends), arithmetic, device)
    return {"out": merge(out, lse, tensors, arithmetic)}
