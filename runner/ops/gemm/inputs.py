from runner.inputs.draw import Draw, Inputs, Probe, Tensors
from runner.numerics.formats import Arithmetic
from runner.ops.common.product_probes import fill_operands, product_probes
from runner.ops.gemm.shape import Gemm


def probes(shape: Gemm, arithmetic: Arithmetic, blended: bool) -> list[Probe]:
    return product_probes(shape.m, shape.n, shape.k, arithmetic, blended)


def fill(shape: Gemm, tensors: Tensors, draw: Draw) -> None:
    fill_operands(tensors["a"], tensors["b"], draw)


INPUTS = Inputs(probes, fill, mirrored=("b",))
