"""A stand-in for vLLM 0.36: the signatures, layouts and conventions of the functions that we call."""

import os
import sys
from types import SimpleNamespace

import llm_ops as maths
import torch

from tests.standins.tensors import need

SM = int(os.environ.get("STAND_IN_SM", "90"))


def rms_norm(out, input, weight, epsilon):
    out.copy_(maths.norm(input, weight, epsilon))


def fused_add_rms_norm(input, residual, weight, epsilon):
    maths.add_norm(input, residual, weight, epsilon)


def rotary_embedding(positions, query, key, head_size, cos_sin_cache, is_neox):
    need(cos_sin_cache.dtype == query.dtype, "the table must have the query's dtype")
    for each in (query, key):
        maths.rotate(positions, each, head_size, cos_sin_cache, is_neox)


def reshape_and_cache_flash(key, value, key_cache, value_cache, slot_mapping, kv_cache_dtype, k_scale, v_scale):
    need(k_scale.dtype == torch.float32 and (kv_cache_dtype == "auto") == (key_cache.dtype == key.dtype), "bad formats")
    for new, cache, scale in ((key, key_cache, k_scale), (value, value_cache, v_scale)):
        maths.store(cache, slot_mapping, new if kv_cache_dtype == "auto" else (new.float() / scale).clamp(-448, 448))


def merge_attn_states(output, prefix_output, prefix_lse, suffix_output, suffix_lse, output_lse=None):
    need(prefix_lse.is_contiguous() and prefix_lse.shape == output.shape[1::-1], "an LSE is [heads, tokens]")
    out, lse = maths.merge(prefix_output, prefix_lse.T, suffix_output, suffix_lse.T)
    output.copy_(out)
    output_lse.copy_(lse.T)


def scaled_fp8_quant(input, scale=None, num_token_padding=None, scale_ub=None, use_per_token_if_dynamic=False):
    by_token = input.abs().amax(1, keepdim=True).float()
    amax = by_token.clamp(min=1 / 512) if use_per_token_if_dynamic else by_token.amax(0, keepdim=True)
    q, scale = maths.quantise(input, amax, torch.float8_e4m3fn)
    return q, scale if use_per_token_if_dynamic else scale[0]


def scaled_int8_quant(input):
    return *maths.quantise(input, input.abs().amax(1, keepdim=True), torch.int8), None


def per_token_group_quant_fp8(x, group_size, eps=1e-10, *, use_ue8m0=None):
    amax = x.float().unflatten(1, (-1, group_size)).abs().amax(-1).clamp(min=eps)
    return maths.quantise(x, 448 * (amax / 448).log2().ceil().exp2() if use_ue8m0 else amax, torch.float8_e4m3fn)


def cutlass_scaled_mm(a, b, scale_a, scale_b, out_dtype, bias=None):
    need(b.stride(0) == 1, "b must be column-major")
    need(SM < 100 if a.dtype == torch.int8 else SM >= 89, f"No compiled cutlass_scaled_mm for {a.dtype} on sm{SM}")
    need(not os.environ.get("STAND_IN_GFX"), "a build for ROCm has no cutlass_scaled_mm")
    return (a.float() @ b.float() * scale_a * scale_b.flatten() + (0 if bias is None else bias)).to(out_dtype)


def awq_gemm(input, qweight, scales, qzeros, split_k_iters):
    def unpacked(words):
        return torch.stack([words >> 4 * place & 15 for place in range(8)], -1).unflatten(-1, (2, 4)).mT.flatten(1)

    steps = unpacked(qweight).unflatten(0, (len(scales), -1)) - unpacked(qzeros)[:, None]
    return (input.float() @ (steps * scales[:, None]).flatten(0, 1).float()).to(input.dtype)


def grouped_topk(
    hidden_states,
    gating_output,
    topk,
    renormalize,
    num_expert_group=0,
    topk_group=0,
    scoring_func="softmax",
    routed_scaling_factor=1.0,
    e_score_correction_bias=None,
):
    need(len(hidden_states) == len(gating_output), "Number of tokens mismatch")
    scores = gating_output.float().softmax(-1) if scoring_func == "softmax" else gating_output.float().sigmoid()
    bias = e_score_correction_bias
    return maths.route(
        scores, topk, renormalize, num_expert_group, topk_group, routed_scaling_factor, bias, bias is not None
    )


def fused_topk(hidden_states, gating_output, topk, renormalize, indices_type=None, scoring_func="softmax"):
    return *grouped_topk(hidden_states, gating_output, topk, renormalize, 1, 1, scoring_func), None


def fused_experts(hidden_states, w1, w2, topk_weights, topk_ids):
    inner = maths.gated(torch.einsum("tkih,th->tki", w1[topk_ids].float(), hidden_states.float()))
    return torch.einsum("tkhi,tki,tk->th", w2[topk_ids].float(), inner, topk_weights).to(hidden_states.dtype)


for name, curve in (("silu_and_mul", None), ("gelu_and_mul", "none"), ("gelu_tanh_and_mul", "tanh")):
    setattr(torch.ops._C, name, lambda out, x, curve=curve: out.copy_(maths.gated(x, curve)))

# Where the real functions are.
MODULES = {
    "_custom_ops": """rms_norm fused_add_rms_norm rotary_embedding reshape_and_cache_flash merge_attn_states
        scaled_fp8_quant scaled_int8_quant cutlass_scaled_mm awq_gemm""",
    "model_executor.layers.quantization.utils.fp8_utils": "per_token_group_quant_fp8",
    "model_executor.layers.fused_moe.router.grouped_topk_router": "grouped_topk",
    "model_executor.layers.fused_moe.router.fused_topk_router": "fused_topk",
    "model_executor.layers.fused_moe.fused_moe": "fused_experts",
}
for module, names in MODULES.items():
    sys.modules[f"vllm.{module}"] = SimpleNamespace(**{name: globals()[name] for name in names.split()})
