"""torch_npu's operators for the ops beside attention."""

from typing import Any

import torch
from torch import Tensor

from backends.libraries.adapter import HALF, Library, narrow_table

library = Library("torch_npu", "pip install torch_npu")


@library()
def rms_norm(x: Tensor, weight: Tensor, eps: float, one_plus_weight: bool) -> Tensor:
    return getattr(library[""], "npu_gemma_rms_norm" if one_plus_weight else "npu_rms_norm")(x, weight, eps)[0]


@library("not one_plus_weight")
def add_rms_norm(x: Tensor, residual: Tensor, weight: Tensor, eps: float) -> Any:
    return library[""].npu_add_rms_norm(x, residual, weight, eps)[::2]


@library("activation != 'gpt_oss' and gate == 'first'", "activation == 'silu' or width <= 512")
def gated_activation(x: Tensor, activation: str) -> Tensor:
    if activation == "silu":
        return library[""].npu_swiglu(x)
    return library[""].npu_gelu_mul(x, approximate="tanh" if activation == "gelu_tanh" else "none")


@library("not label_smoothing")
def cross_entropy(logits: Tensor, target: Tensor, ignore_index: int) -> Tensor:
    return library[""].npu_cross_entropy_loss(logits.float(), target, reduction="none", ignore_index=ignore_index)[0]


@library("head_dim % 32 == 0 and rotated % 32 == 0", prepare=narrow_table)
def rope(q: Tensor, k: Tensor, positions: Tensor, table: Tensor, style: str) -> tuple[Tensor, Tensor]:
    mode = "half" if style == "neox" else "interleave"
    rotated = library[""].npu_mrope(positions, q.flatten(1), k.flatten(1), table, q.shape[-1], rotary_mode=mode)
    return rotated[0].view(q.shape), rotated[1].view(k.shape)


@library(HALF, waives={"special_inputs": "the operator takes no negative slot"})
def kv_cache_write(k: Tensor, v: Tensor, k_cache: Tensor, v_cache: Tensor, slots: Tensor) -> None:
    library[""].npu_scatter_pa_kv_cache(k, v, k_cache, v_cache, slots, cache_mode="Norm")


@library(
    "scoring == 'sigmoid' and renormalize", "num_experts <= 2048", prepare=lambda logits: {"logits": logits.float()}
)
def moe_routing(
    logits: Tensor, bias: Tensor | None, top_k: int, expert_groups: int, top_groups: int, routed_scale: float
) -> Any:
    groups = {"k_group": top_groups, "group_count": expert_groups, "group_select_mode": int(bias is not None)}
    return library[""].npu_moe_gating_top_k(
        logits, top_k, bias=bias, norm_type=1, routed_scaling_factor=routed_scale, **groups
    )[:2]


@library(HALF, "format == 'int8' and granularity == 'token' and scale_rounding == 'usual'", "least_amax == 0")
def quantize(x: Tensor) -> tuple[Tensor, Tensor]:
    q, scale = library[""].npu_dynamic_quant(x)
    return q, scale[:, None]


@library(HALF, "format == 'int8' and granularity == 'token'")
def scaled_gemm(a: Tensor, b: Tensor, a_scale: Tensor, b_scale: Tensor, out_dtype: torch.dtype) -> Tensor:
    return library[""].npu_quant_matmul(a, b.T, b_scale[:, 0], pertoken_scale=a_scale[:, 0], output_dtype=out_dtype)
