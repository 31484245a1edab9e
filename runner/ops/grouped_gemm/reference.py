from runner.inputs.draw import Tensors
from runner.numerics.budget import Expected, common_gain
from runner.numerics.formats import Arithmetic
from runner.ops.common.product_reference import multiply
from runner.ops.grouped_gemm.shape import GroupedGemm


def reference(shape: GroupedGemm, tensors: Tensors, arithmetic: Arithmetic, device: str) -> dict[str, Expected]:
    out = Expected.unjudged((shape.m, shape.n), 0.0, common_gain(arithmetic, shape.k))
    sizes = tensors["group_sizes"].tolist()
    by_group = (tensors["a"].split(sizes), tensors["b"], out.value.split(sizes), out.budget.split(sizes))
    for a, b, value, budget in zip(*by_group, strict=True):
        multiply(a, b, value, budget, arithmetic, device)
    return {"out": out}
