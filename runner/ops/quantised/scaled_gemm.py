"""out = (a × a_scale) @ (b × b_scale)ᵀ + bias, where each scale is repeated over its block. NVFP4 also has × alpha."""

import torch
from torch import Tensor

from runner.ops.quantised import fp4
from runner.ops.quantised.quantize import E8M0_BIAS


def reference(
    a: Tensor,
    b: Tensor,
    a_scale: Tensor,
    b_scale: Tensor,
    alpha: Tensor | None,
    bias: Tensor | None,
    block: int,
    b_block_rows: int,
    out_dtype: torch.dtype,
) -> Tensor:
    out = dequantised(a, a_scale, 1, block) @ dequantised(b, b_scale, b_block_rows, block).T
    out = out if alpha is None else out * alpha
    return (out if bias is None else out + bias.float()).to(out_dtype)


def dequantised(codes: Tensor, scale: Tensor, block_rows: int, block: int) -> Tensor:
    values = fp4.decode(codes) if codes.dtype == torch.uint8 else codes.float()
    scale = (scale.float() - E8M0_BIAS).exp2() if scale.dtype == torch.uint8 else scale.float()
    if block:
        scale = scale.repeat_interleave(block_rows, 0).repeat_interleave(block, 1)[: len(values), : values.shape[1]]
    return values * scale
