import torch
from torch import Tensor

from runner.inputs.draw import Tensors
from runner.numerics.budget import Expected
from runner.numerics.formats import Arithmetic
from runner.ops.common.latent import attend_latent, merge
from runner.ops.common.packed_caches import unpack_sparse
from runner.ops.dsv4_csa.inputs import CACHES
from runner.ops.dsv4_csa.shape import CompressedSparse


def reference(shape: CompressedSparse, tensors: Tensors, arithmetic: Arithmetic, device: str) -> dict[str, Expected]:
    def rows(slots: Tensor) -> Tensor:
        return unpack_sparse(*(tensors[name].flatten(0, 1).index_select(0, slots) for name in CACHES))

    def select(tokens: slice) -> tuple[Tensor, Tensor]:
        """An index counts each time that it occurs, and -1 never."""
        positions, columns = tensors["topk_indices"][tokens].long().unique(return_inverse=True)
        counts = torch.zeros(len(columns), len(positions)).scatter_add_(1, columns, torch.ones(columns.shape))
        return positions[positions >= 0], counts[:, positions >= 0]

    out, lse, _, _ = attend_latent(shape, tensors, rows, select, arithmetic, device)
    return {"out": merge(out, lse, tensors, arithmetic)}
