"""The matrix products in plain torch, for any torch device."""

from itertools import accumulate
from typing import Any

import torch
from torch import Tensor

from runner.core.kernel import kernel

WIDENED_AT_A_TIME = 2**21


def _sum_in_float32(a: Tensor) -> None:
    """Left to its defaults, cuBLAS may add up split-K results in half precision."""
    if a.device.type == "cuda":
        torch.backends.cuda.matmul.allow_bf16_reduced_precision_reduction = False
        torch.backends.cuda.matmul.allow_fp16_reduced_precision_reduction = False


@kernel(prepare=_sum_in_float32)
def gemm(a: Tensor, b: Tensor, out: Tensor) -> None:
    if a.device.type == "cpu" and a.dtype != torch.float32:
        # Most processors have no half-precision product, and torch's emulation is fifty times slower.
        wide, columns = a.float(), max(1, WIDENED_AT_A_TIME // len(b))
        for number, part in enumerate(b.split(columns, 1)):
            out[:, number * columns : (number + 1) * columns] = wide @ part.float()
    elif out.dtype == a.dtype and (a.requires_grad or b.requires_grad):  # autograd takes no out=
        out.copy_(a @ b)
    elif out.dtype == a.dtype and out.is_contiguous():
        torch.matmul(a, b, out=out)
    else:  # in float32, since the inputs' format may not have the range of the result's
        out.copy_(a.float() @ b.float())


def _sizes_on_host(a: Tensor, group_sizes: Tensor) -> dict[str, Any]:
    _sum_in_float32(a)
    return {"sizes": group_sizes.tolist()}


@kernel(prepare=_sizes_on_host)
def grouped_gemm(a: Tensor, b: Tensor, out: Tensor, sizes: list[int]) -> None:
    for rows, weights, end in zip(a.split(sizes), b, accumulate(sizes), strict=True):
        gemm(rows, weights, out[end - len(rows) : end])
