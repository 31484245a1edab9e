"""DeepGEMM's dense and grouped products: in bfloat16, or with precision=fp8 in block-scaled FP8."""

from typing import Any

import torch
from torch import Tensor

from backends.common.limits import demand, sm
from backends.cuda.deep_gemm_library import family, library, supported_gpu
from runner.core.kernel import Facts, kernel
from runner.numerics.formats import E4M3
from runner.opspec.expressions import ceil_div
from runner.opspec.shape import Shape

BLOCK = 128
PADDING_ROW = -1


def _limits(shape: Shape, device_facts: Facts, declared_precision: tuple[str, ...]) -> None:
    in_fp8, on_sm90 = "fp8" in declared_precision, sm(device_facts) == 90
    results = ("bfloat16", "float32") if shape.op.name == "gemm" and not (in_fp8 and on_sm90) else ("bfloat16",)
    step = 16 if in_fp8 else 64 if on_sm90 and shape.op.name == "grouped_gemm" else 8
    demand(
        "deep_gemm",
        supported_gpu(device_facts),
        (shape.dtype == "bfloat16" and not shape.strided, "contiguous bfloat16 inputs"),
        (shape.result_dtype in results, f"a result in {' or '.join(results)}"),
        (shape.k % step == 0 and shape.n % 8 == 0, f"k to be a multiple of {step}, and n of 8"),
        (shape.m > 0, "at least one row"),
    )


def block_scaled(matrix: Tensor, block_rows: int) -> tuple[Tensor, Tensor]:
    """e4m3 values, and a scale for each block of `block_rows` × 128. SM100 takes only powers of two."""
    rows, columns = matrix.shape[-2:]
    padded = torch.nn.functional.pad(matrix.float(), (0, -columns % BLOCK, 0, -rows % block_rows))
    blocks = padded.unflatten(-1, (-1, BLOCK)).unflatten(-3, (-1, block_rows))
    scales = blocks.abs().amax((-3, -1), keepdim=True).clamp(min=1e-4) / E4M3.largest
    if family() == 10:
        scales = scales.log2().ceil().exp2()
    values = (blocks / scales).clamp(-E4M3.largest, E4M3.largest).view(padded.shape)[..., :rows, :columns]
    return values.contiguous().to(torch.float8_e4m3fn), scales.squeeze(-1).squeeze(-2)


def _as_operand(matrix: Tensor, is_first: bool) -> tuple[Tensor, Tensor]:
    """Quantises a matrix, with its scales in the layout that the library would otherwise make in every call."""
    values, scales = block_scaled(matrix, 1 if is_first else BLOCK)
    groups = len(matrix) if matrix.dim() == 3 else None
    recipe = 1, BLOCK, BLOCK
    return values, library().transform_sf_into_required_layout(scales, *matrix.shape[-2:], recipe, groups, is_first)


def _operands(a: Tensor, b: Tensor, declared_precision: tuple[str, ...], name: str) -> dict[str, Any]:
    """The library multiplies by the transpose of its second operand."""
    b = b.mT.contiguous()
    if "fp8" in declared_precision:
        operands = _as_operand(a, is_first=True), _as_operand(b, is_first=False)
        return {"product": getattr(library(), name.format("fp8")), "operands": operands}
    return {"product": getattr(library(), name.format("bf16")), "operands": (a, b)}


def _prepare_dense(a: Tensor, b: Tensor, declared_precision: tuple[str, ...]) -> dict[str, Any]:
    return _operands(a, b, declared_precision, "{}_gemm_nt")


@kernel(prepare=_prepare_dense, limits=_limits, requires=library)
def gemm(product: Any, operands: tuple[Any, Any], out: Tensor) -> None:
    product(*operands, out)


def _prepare_groups(a: Tensor, b: Tensor, group_sizes: Tensor, declared_precision: tuple[str, ...]) -> dict[str, Any]:
    """Lays the groups out so that each starts at a multiple of the library's alignment."""
    alignment = library().get_mk_alignment_for_contiguous_layout()
    groups: list[int] = []
    for group, size in enumerate(group_sizes.tolist()):
        groups += [group] * size + [PADDING_ROW] * (ceil_div(size, alignment) * alignment - size)
    layout = torch.tensor(groups, dtype=torch.int32).to(a.device)
    rows = (layout != PADDING_ROW).nonzero()[:, 0]
    padded = a.new_zeros(len(groups), a.shape[1]).index_copy_(0, rows, a)
    arguments = _operands(padded, b, declared_precision, "m_grouped_{}_gemm_nt_contiguous")
    return arguments | {"layout": layout, "rows": rows, "result": a.new_empty(len(groups), b.shape[2])}


@kernel(prepare=_prepare_groups, limits=_limits, requires=library)
def grouped_gemm(product: Any, operands: tuple[Any, Any], layout: Tensor, rows: Tensor, result: Tensor) -> Tensor:
    product(*operands, result, layout)
    return result if len(rows) == len(result) else result.index_select(0, rows)
