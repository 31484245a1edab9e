"""out = a @ b"""

from runner.inputs.draw import Draw, Probe, Tensors
from runner.numerics.budget import Expected, common_gain
from runner.numerics.formats import Arithmetic
from runner.ops.products.probes import fill_operands, product_probes
from runner.ops.products.reference import multiply
from runner.opspec.shape import Shape


def probes(shape: Shape, arithmetic: Arithmetic, blended: bool) -> list[Probe]:
    return product_probes(shape.m, shape.n, shape.k, arithmetic, blended)


def fill(shape: Shape, tensors: Tensors, draw: Draw) -> None:
    fill_operands(tensors["a"], tensors["b"], draw)


def expected(shape: Shape, tensors: Tensors, arithmetic: Arithmetic, device: str) -> dict[str, Expected]:
    out = Expected.unjudged((shape.m, shape.n), 0.0, common_gain(arithmetic, shape.k))
    multiply(tensors["a"], tensors["b"], out.value, out.budget, arithmetic, device)
    return {"out": out}
