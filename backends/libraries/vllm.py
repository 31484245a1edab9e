"""vLLM's kernels."""

from typing import Any

import torch
from torch import Tensor

from backends.common.limits import Rule, at_least, on_nvidia, sm
from backends.libraries.adapter import HALF, Library, narrow_table
from runner.core.kernel import Facts
from runner.opspec.shape import Shape

library = Library("vllm", "pip install vllm")
LAYERS = "model_executor.layers"
ACTIVATIONS = {"silu": "silu_and_mul", "gelu": "gelu_and_mul", "gelu_tanh": "gelu_tanh_and_mul"}
# The least_amax that its kernel for each kind of quantisation has.
FLOORS = (
    "least_amax == (1e-10 if granularity == 'block' else 1 / 512 if format == 'fp8' and granularity == 'token' else 0)"
)


@library("not one_plus_weight")
def rms_norm(x: Tensor, weight: Tensor, eps: float, out: Tensor) -> None:
    library["_custom_ops"].rms_norm(out, x, weight, eps)


@library("not one_plus_weight")
def add_rms_norm(x: Tensor, residual: Tensor, weight: Tensor, eps: float) -> None:
    library["_custom_ops"].fused_add_rms_norm(x, residual, weight, eps)


@library("activation != 'gpt_oss' and gate == 'first'")
def gated_activation(x: Tensor, activation: str, out: Tensor) -> None:
    library["_custom_ops"]  # importing it registers the operators
    getattr(torch.ops._C, ACTIVATIONS[activation])(out, x)


@library(prepare=narrow_table)
def rope(q: Tensor, k: Tensor, positions: Tensor, table: Tensor, style: str) -> None:
    library["_custom_ops"].rotary_embedding(positions, q, k, q.shape[-1], table, style == "neox")


def _scales(k: Tensor, k_scale: Tensor | None, v_scale: Tensor | None) -> dict[str, Any]:
    one = torch.ones(1, dtype=torch.float32, device=k.device)
    return {"form": ("auto", one, one) if k_scale is None else ("fp8", k_scale, v_scale)}


@library(prepare=_scales)
def kv_cache_write(k: Tensor, v: Tensor, k_cache: Tensor, v_cache: Tensor, slots: Tensor, form: Any) -> None:
    library["_custom_ops"].reshape_and_cache_flash(k, v, k_cache, v_cache, slots, *form)


def _heads_first(a_lse: Tensor, b_lse: Tensor) -> dict[str, Tensor]:
    return {"a_lse": a_lse.T.contiguous(), "b_lse": b_lse.T.contiguous()}


@library("lse_base == 'e'", "head_dim % 8 == 0", prepare=_heads_first)
def merge_attention(a: Tensor, a_lse: Tensor, b: Tensor, b_lse: Tensor, out: Tensor) -> tuple[Tensor, Tensor]:
    library["_custom_ops"].merge_attn_states(out, a, a_lse, b, b_lse, lse := torch.empty_like(a_lse))
    return out, lse.T


@library()
def moe_routing(
    logits: Tensor,
    bias: Tensor | None,
    top_k: int,
    scoring: str,
    renormalize: bool,
    expert_groups: int,
    top_groups: int,
    routed_scale: float,
) -> Any:
    """Calls vLLM's router, which reads only the number of tokens from its first argument."""
    if bias is None and expert_groups == 1 and routed_scale == 1:
        plain = library[f"{LAYERS}.fused_moe.router.fused_topk_router"].fused_topk
        return plain(logits, logits, top_k, renormalize, scoring_func=scoring)[:2]
    grouped = library[f"{LAYERS}.fused_moe.router.grouped_topk_router"].grouped_topk
    return grouped(logits, logits, top_k, renormalize, expert_groups, top_groups, scoring, routed_scale, bias)


@library("activation == 'silu' and gate == 'first'")
def fused_moe(x: Tensor, w1: Tensor, w2: Tensor, weights: Tensor, ids: Tensor) -> Tensor:
    return library[f"{LAYERS}.fused_moe.fused_moe"].fused_experts(x, w1, w2, weights, ids)


@library("format == 'fp8' or format == 'int8' and granularity == 'token'", FLOORS, "scale_rounding == 'usual' or block")
def quantize(x: Tensor, format: str, granularity: str, group_size: int, scale_rounding: str) -> Any:
    if format == "int8":
        return library["_custom_ops"].scaled_int8_quant(x)[:2]
    if granularity == "block":
        by_group = library[f"{LAYERS}.quantization.utils.fp8_utils"].per_token_group_quant_fp8
        return by_group(x, group_size, use_ue8m0=scale_rounding == "up")
    q, scale = library["_custom_ops"].scaled_fp8_quant(x, use_per_token_if_dynamic=granularity == "token")
    return q, scale.view(-1, 1)


def _cutlass_limits(shape: Shape, device_facts: Facts) -> list[Rule]:
    if shape.values["format"] == "fp8":
        return [on_nvidia(device_facts), at_least(device_facts, 89)]
    return [on_nvidia(device_facts), (75 <= (sm(device_facts) or 75) < 100, "a GPU from sm75 to sm90 for INT8")]


@library(HALF, "format in ['fp8', 'int8'] and granularity != 'block'", on_device=_cutlass_limits)
def scaled_gemm(
    a: Tensor, b: Tensor, a_scale: Tensor, b_scale: Tensor, bias: Tensor | None, out_dtype: torch.dtype
) -> Tensor:
    return library["_custom_ops"].cutlass_scaled_mm(a, b.T, a_scale, b_scale, out_dtype, bias)


@library("dtype == 'float16' and packing == 'awq'", "n % 64 == 0 and n % group_size == 0")
def w4a16_gemm(x: Tensor, qweight: Tensor, scales: Tensor, qzeros: Tensor, split_k: int = 8) -> Tensor:
    return library["_custom_ops"].awq_gemm(x, qweight, scales, qzeros, split_k)
