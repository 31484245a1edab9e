"""The matrix products in plain torch, for any torch device."""

from typing import Any

import torch
from torch import Tensor

from runner.adapter import kernel


def gemm(a: Tensor, b: Tensor, out: Tensor) -> None:
    if out.dtype == a.dtype and out.is_contiguous():
        torch.matmul(a, b, out=out)
    else:  # in float32, since the inputs' format may not have the range of the result's
        out.copy_(a.float() @ b.float())


def _sizes_on_host(group_sizes: Tensor) -> dict[str, Any]:
    return {"sizes": group_sizes.tolist()}


@kernel(prepare=_sizes_on_host)
def grouped_gemm(a: Tensor, b: Tensor, out: Tensor, sizes: list[int]) -> None:
    for rows, weights, target in zip(a.split(sizes), b, out.split(sizes), strict=True):
        gemm(rows, weights, target)
