"""vLLM's own kernels and launch code. Only its questions about the platform are answered here."""

import contextlib
import math
import sys
from importlib import import_module
from types import SimpleNamespace

import torch
import triton
from stand_ins import bare

LAYERS, ATTENTION = "vllm.model_executor.layers", "vllm.v1.attention.ops"
platform = dict.fromkeys(["is_rocm", "is_xpu", "is_cuda", "is_cuda_alike"], lambda: False)
for name, members in {
    "platforms": {"current_platform": SimpleNamespace(**platform, fp8_dtype=lambda: torch.float8_e4m3fn)},
    "triton_utils": {"triton": triton, "tl": triton.language, "use_tensor_descriptor": bool},
    "triton_utils.allocation": {"set_triton_allocator": None},
    "utils.math_utils": {"RCP_LN2": 1 / math.log(2)},
    "utils.mem_utils": {"get_max_shared_memory_bytes": None},
}.items():
    sys.modules[f"vllm.{name}"] = SimpleNamespace(**members)
bare("vllm", "vllm.model_executor", LAYERS, f"{LAYERS}.quantization", f"{LAYERS}.quantization.utils")
bare(f"{LAYERS}.quantization.compressed_tensors")
torch.accelerator.device_index = contextlib.nullcontext


def merge_attention(first, first_lse, second, second_lse, out):
    import_module(f"{ATTENTION}.triton_merge_attn_states").merge_attn_states(out, first, first_lse, second, second_lse)


def gated_rms_norm(x, gate, weight, eps):
    return import_module(f"{LAYERS}.mamba.ops.layernorm_gated").rms_norm_gated(x, weight, None, gate, eps)


def int8_rows(x):
    return import_module(f"{LAYERS}.quantization.utils.int8_utils").per_token_quant_int8(x)


def scaled_matmul(a, b, a_scale, b_scale, dtype):
    module = import_module(f"{LAYERS}.quantization.compressed_tensors.triton_scaled_mm")
    return module.triton_scaled_mm(a, b, a_scale, b_scale, dtype)


def causal_attention(q, k, v, out):
    starts, lengths = torch.tensor([0]), torch.tensor([len(q)])
    import_module(f"{ATTENTION}.triton_prefill_attention").context_attention_fwd(q, k, v, out, starts, lengths, len(q))
