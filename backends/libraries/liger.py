"""Liger-Kernel's autograd functions."""

from typing import Any

import torch
from torch import Tensor

from backends.libraries.adapter import Library, cos_sin_table

library = Library("liger_kernel", "pip install liger-kernel", is_triton=True)
# It is told to round once, as Gemma does, or twice, as Llama does.
ROUNDING = {False: "llama", True: "gemma"}


@library("width <= 65536")
def softmax(x: Tensor) -> Tensor:
    return library["ops.softmax"].LigerSoftmaxFunction.apply(x)


@library("width <= 65536")
def rms_norm(x: Tensor, weight: Tensor, eps: float, one_plus_weight: bool) -> Tensor:
    function = library["ops.rms_norm"].LigerRMSNormFunction
    return function.apply(x, weight, eps, float(one_plus_weight), ROUNDING[one_plus_weight], False)


@library("width <= 65536")
def add_rms_norm(x: Tensor, residual: Tensor, weight: Tensor, eps: float, one_plus_weight: bool) -> Any:
    function = library["ops.fused_add_rms_norm"].LigerFusedAddRMSNormFunction
    return function.apply(x, residual, weight, eps, float(one_plus_weight), ROUNDING[one_plus_weight], False)


@library("width <= 65536", "not one_plus_weight")
def layer_norm(x: Tensor, weight: Tensor, bias: Tensor, eps: float) -> Tensor:
    return library["ops.layer_norm"].LigerLayerNormFunction.apply(x, weight, bias, eps)


@library("width <= 65536", "activation == 'silu' and gate == 'first'")
def gated_activation(x: Tensor) -> Tensor:
    return library["ops.swiglu"].LigerFusedGateUpSiLUMulFunction.apply(x)


@library()
def cross_entropy(
    logits: Tensor, target: Tensor, ignore_index: int, label_smoothing: float, softcap: float | None
) -> Tensor:
    function = library["ops.cross_entropy"].LigerCrossEntropyFunction
    return function.apply(
        logits, target, None, ignore_index, 0.0, label_smoothing, "none", softcap, False, False, False, torch.float32
    )[0]


def _tables(positions: Tensor, theta: float, rotary_dim: int) -> dict[str, Tensor]:
    cos, sin = (half.repeat(1, 1, 2) for half in cos_sin_table(positions, theta, rotary_dim).chunk(2, -1))
    return {"cos": cos, "sin": sin}


@library("style == 'neox'", "rotated == head_dim", prepare=_tables)
def rope(q: Tensor, k: Tensor, cos: Tensor, sin: Tensor) -> list[Tensor]:
    rotated = library["ops.rope"].LigerRopeFunction.apply(q.transpose(0, 1)[None], k.transpose(0, 1)[None], cos, sin)
    return [each[0].transpose(0, 1) for each in rotated]
