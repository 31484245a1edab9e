from runner.inputs.draw import Tensors
from runner.numerics.budget import Expected, common_gain
from runner.numerics.formats import Arithmetic
from runner.ops.common.product_reference import multiply
from runner.ops.gemm.shape import Gemm


def reference(shape: Gemm, tensors: Tensors, arithmetic: Arithmetic, device: str) -> dict[str, Expected]:
    out = Expected.unjudged((shape.m, shape.n), 0.0, common_gain(arithmetic, shape.k))
    multiply(tensors["a"], tensors["b"], out.value, out.budget, arithmetic, device)
    return {"out": out}
