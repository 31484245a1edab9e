"""out[rows of group g] = a[rows of group g] @ b[g]"""

from itertools import accumulate

import torch
from torch import Tensor

from runner.numerics.budget import Expected, common_gain
from runner.numerics.formats import Arithmetic
from runner.ops.builders.hand_derived import HandDefinition
from runner.ops.draw import Draw, Probe, Tensors
from runner.ops.matmul.probes import fill_operands, matmul_probes
from runner.ops.matmul.reference import multiply
from runner.opspec.shape import Shape


def probes(shape: Shape, arithmetic: Arithmetic, blended: bool) -> list[Probe]:
    moved = Probe("lengths", "when each group has the size that was declared for its neighbour")
    return [
        *([moved] if shape.group_sizes and not blended else []),
        *matmul_probes(shape.m, shape.n, shape.k, arithmetic, blended),
    ]


def fill(shape: Shape, tensors: Tensors, draw: Draw) -> None:
    tensors["group_sizes"].copy_(_group_sizes(shape, draw))
    fill_operands(tensors["a"], tensors["b"], draw)


def _group_sizes(shape: Shape, draw: Draw) -> Tensor:
    """Sizes that the case leaves open are even in the draw that is timed, and uneven in the others."""
    if shape.group_sizes is not None:
        return torch.tensor(shape.group_sizes).roll(int(draw.varies_lengths))
    if draw.number == 0 or shape.m <= shape.num_groups:
        return (torch.arange(shape.num_groups + 1) * shape.m // shape.num_groups).diff()
    cuts = draw.randperm(shape.m - 1)[: shape.num_groups - 1].sort().values + 1
    return cuts.diff(prepend=torch.tensor([0]), append=torch.tensor([shape.m]))


def expected(shape: Shape, tensors: Tensors, arithmetic: Arithmetic, device: str) -> dict[str, Expected]:
    out = Expected.unjudged((shape.m, shape.n), 0.0, common_gain(arithmetic, shape.k))
    sizes = tensors["group_sizes"].tolist()
    by_group = (tensors["a"].split(sizes), tensors["b"], out.value.split(sizes), out.budget.split(sizes))
    for a, b, value, budget in zip(*by_group, strict=True):
        multiply(a, b, value, budget, arithmetic, device)
    return {"out": out}


def gradients(
    shape: Shape, tensors: Tensors, results: object, upstream: Tensors, arithmetic: Arithmetic, device: str
) -> dict[str, Expected]:
    """The gradient of an empty group's matrix is exactly zero."""
    own, sizes = arithmetic.for_gradient(shape.dtype, shape.result_dtype), tensors["group_sizes"].tolist()
    of_a, of_b = (
        Expected.unjudged(tensors[name].shape, 0.0, common_gain(own, terms))
        for name, terms in (("a", shape.n), ("b", shape.m))
    )
    for group, end in enumerate(accumulate(sizes)):
        rows = slice(end - sizes[group], end)
        grad = upstream["out"][rows]
        multiply(grad, tensors["b"][group].T, of_a.value[rows], of_a.budget[rows], own, device)
        multiply(tensors["a"][rows].T, grad, of_b.value[group], of_b.budget[group], own, device)
    return {"a": of_a, "b": of_b}


DEFINITION = HandDefinition(
    probes=probes,
    fill=fill,
    expected=expected,
    gradients=gradients,
)
