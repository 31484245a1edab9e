"""The matrix products in plain torch, for any torch device."""

from functools import partial
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor

from runner.core.kernel import kernel

WIDENED_AT_A_TIME = 2**21
HAS_OUT_DTYPE = "dtype_out" in torch.ops.aten.mm.overloads()
MOST_GROUPS = 1023


def _sum_in_float32(a: Tensor) -> None:
    """Left to its defaults, cuBLAS may add up split-K results in half precision."""
    if a.device.type == "cuda":
        torch.backends.cuda.matmul.allow_bf16_reduced_precision_reduction = False
        torch.backends.cuda.matmul.allow_fp16_reduced_precision_reduction = False


@kernel(prepare=_sum_in_float32)
def gemm(
    a: Tensor,
    b: Tensor,
    out: Tensor,
    bias: Tensor | None = None,
    transpose_b: bool | None = None,
    batch_count: int | None = None,
) -> None:
    b = b.mT if transpose_b else b
    if bias is None and not batch_count:
        _product(a, b, out)
    elif a.device.type == "cpu" or out.dtype != a.dtype:
        out.copy_(a.float() @ b.float() + (0 if bias is None else bias.float()))
    else:
        function = torch.bmm if bias is None else partial(torch.baddbmm if batch_count else torch.addmm, bias)
        if a.requires_grad:  # autograd takes no out=
            out.copy_(function(a, b))
        else:
            function(a, b, out=out)


def _product(a: Tensor, b: Tensor, out: Tensor) -> None:
    is_tracked = a.requires_grad or b.requires_grad  # autograd takes no out=
    if a.device.type == "cpu" and a.dtype != torch.float32:
        # Most processors have no half-precision product, and torch's emulation is fifty times slower.
        wide, columns = a.float(), max(1, WIDENED_AT_A_TIME // len(b))
        for number, part in enumerate(b.split(columns, 1)):
            out[:, number * columns : (number + 1) * columns] = wide @ part.float()
    elif out.dtype == a.dtype and is_tracked:
        out.copy_(a @ b)
    elif out.dtype == a.dtype and out.is_contiguous():
        torch.matmul(a, b, out=out)
    elif (
        out.dtype == torch.float32
        and a.device.type == "cuda"
        and HAS_OUT_DTYPE
        and out.is_contiguous()
        and not is_tracked
    ):
        torch.mm(a, b, out_dtype=out.dtype, out=out)
    else:  # in float32, since the inputs' format may not have the range of the result's
        out.copy_(a.float() @ b.float())


def _fits_grouped_mm(a: Tensor, b: Tensor, out_dtype: str) -> bool:
    if a.device.type != "cuda" or not hasattr(torch.nn.functional, "grouped_mm") or not len(a) or len(b) > MOST_GROUPS:
        return False
    is_aligned = a.is_contiguous() and b.is_contiguous() and not (b.shape[1] % 8 or b.shape[2] % 8)
    # Its backward pass needs aligned groups and a contiguous upstream gradient.
    is_plain = a.dtype == torch.bfloat16 and out_dtype == "bfloat16" and not (a.requires_grad or b.requires_grad)
    return is_aligned and is_plain and torch.cuda.get_device_properties(0).major >= 8


def _groups(a: Tensor, b: Tensor, out_dtype: str, group_sizes: Tensor) -> dict[str, Any]:
    _sum_in_float32(a)
    ends = group_sizes.cumsum(0, dtype=torch.int32) if _fits_grouped_mm(a, b, out_dtype) else None
    return {"sizes": group_sizes.tolist(), "ends": ends}


@kernel(prepare=_groups)
def grouped_gemm(a: Tensor, b: Tensor, out_dtype: str, sizes: list[int], ends: Tensor | None) -> Tensor:
    if ends is not None:
        return torch.nn.functional.grouped_mm(a, b, offs=ends)
    out = a.new_empty(len(a), b.shape[2], dtype=getattr(torch, out_dtype))
    for rows, weights, end in zip(a.split(sizes), b, accumulate(sizes), strict=True):
        _product(rows, weights, out[end - len(rows) : end])
    return out
