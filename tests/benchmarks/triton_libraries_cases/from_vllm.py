"""vLLM's own kernels and launch code. The stubs are for what importing them needs: the rest of vLLM."""

import logging
import math
import sys
from importlib import import_module
from types import SimpleNamespace

import torch
import triton
from stand_ins import bare

LAYERS, ATTENTION = "vllm.model_executor.layers", "vllm.v1.attention.ops"
CHUNK = 16
platform = dict.fromkeys(["is_xpu", "is_cuda", "is_cuda_alike", "is_cpu"], lambda: False)
platform["is_rocm"] = lambda: bool(torch.version.hip)


def no_draft_row():
    """Only speculative decoding calls it."""


for name, members in {
    "platforms": {"current_platform": SimpleNamespace(**platform, fp8_dtype=lambda: torch.float8_e4m3fn)},
    "triton_utils": {
        "triton": triton,
        "tl": triton.language,
        "use_tensor_descriptor": bool,
        "HAS_TRITON": True,
        "tensor_descriptor_compatible": lambda *_: False,
    },
    "triton_utils.allocation": {"set_triton_allocator": None},
    "logger": {"init_logger": logging.getLogger},
    "utils.platform_utils": {"get_device_name_as_file_name": None},
    "v1.attention.backends.utils": {"NULL_BLOCK_ID": 0},
    "utils.math_utils": {"RCP_LN2": 1 / math.log(2)},
    "v1.worker.gpu.spec_decode.draft_logits": {"draft_logits_row": triton.jit(no_draft_row)},
    "utils.mem_utils": {"get_max_shared_memory_bytes": None},
}.items():
    sys.modules[f"vllm.{name}"] = SimpleNamespace(**members)
bare("vllm", "vllm.model_executor", LAYERS, f"{LAYERS}.quantization", f"{LAYERS}.quantization.utils")
bare(f"{LAYERS}.quantization.compressed_tensors")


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


def mamba2(x, dt, a, b, c):
    out, ends = torch.empty_like(x), torch.tensor([*range(0, len(x), CHUNK), len(x)], dtype=torch.int32)
    lengths = ends[[0, -1]], ends, ends.new_tensor([len(ends) - 2]), ends.new_zeros(len(ends) - 1)
    scan = import_module(f"{LAYERS}.mamba.ops.ssd_combined").mamba_chunk_scan_combined_varlen
    return out, scan(x, dt, a, b, c, CHUNK, *lengths, out, state_dtype=torch.float32)


def gumbel_sample(logits, temperature, seeds):
    rows = torch.arange(len(logits))
    sample = import_module("vllm.v1.worker.gpu.sample.gumbel").gumbel_sample
    return sample(logits, rows.int(), temperature, seeds, rows, apply_temperature=True, is_drafting=False)
