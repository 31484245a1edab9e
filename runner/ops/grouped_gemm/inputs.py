import torch
from torch import Tensor

from runner.inputs.draw import Draw, Inputs, Probe, Tensors
from runner.numerics.formats import Arithmetic
from runner.ops.common.product_probes import fill_operands, product_probes
from runner.ops.grouped_gemm.shape import GroupedGemm


def probes(shape: GroupedGemm, arithmetic: Arithmetic, blended: bool) -> list[Probe]:
    return product_probes(shape.m, shape.n, shape.k, arithmetic, blended)


def fill(shape: GroupedGemm, tensors: Tensors, draw: Draw) -> None:
    tensors["group_sizes"].copy_(_group_sizes(shape, draw))
    fill_operands(tensors["a"], tensors["b"], draw)


def _group_sizes(shape: GroupedGemm, draw: Draw) -> Tensor:
    """Sizes that the case leaves open are even in the draw that is timed, and uneven in the others."""
    if shape.group_sizes is not None:
        return torch.tensor(shape.group_sizes)
    if draw.number == 0 or shape.m <= shape.num_groups:
        return (torch.arange(shape.num_groups + 1) * shape.m // shape.num_groups).diff()
    cuts = draw.randperm(shape.m - 1)[: shape.num_groups - 1].sort().values + 1
    return cuts.diff(prepend=torch.tensor([0]), append=torch.tensor([shape.m]))


INPUTS = Inputs(probes, fill, mirrored=("b",))
