"""out = a @ b"""

from runner.inputs.draw import Draw, Probe, Tensors
from runner.numerics.budget import Expected
from runner.numerics.formats import Arithmetic
from runner.ops.products.probes import fill_operands, product_probes
from runner.ops.products.reference import product
from runner.opspec.shape import Shape


def probes(shape: Shape, arithmetic: Arithmetic, blended: bool) -> list[Probe]:
    return product_probes(shape.m, shape.n, shape.k, arithmetic, blended)


def fill(shape: Shape, tensors: Tensors, draw: Draw) -> None:
    fill_operands(tensors["a"], tensors["b"], draw)


def expected(shape: Shape, tensors: Tensors, arithmetic: Arithmetic, device: str) -> dict[str, Expected]:
    return {"out": product(tensors["a"], tensors["b"], arithmetic, device)}


def gradients(
    shape: Shape, tensors: Tensors, results: object, upstream: Tensors, arithmetic: Arithmetic, device: str
) -> dict[str, Expected]:
    own, grad = arithmetic.for_gradient(shape.dtype, shape.result_dtype), upstream["out"]
    return {"a": product(grad, tensors["b"].T, own, device), "b": product(tensors["a"].T, grad, own, device)}
