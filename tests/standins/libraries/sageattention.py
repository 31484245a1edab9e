"""A stand-in for sageattention 2.x, and with STAND_IN_SM=75 its fork: unknown keywords are ignored, and the
causal mask aligns top left. Each call logs which function ran, and whether it smoothed K."""

import os
import sys

import torch

from tests.standins.attention import attend
from tests.standins.tensors import host, need, on_device

core = sys.modules[__name__]
SM = int(os.environ.get("STAND_IN_SM", "90"))


def _function(name, *capabilities):
    def function(
        q, k, v, tensor_layout="HND", is_causal=False, *, sm_scale=None, smooth_k=True, return_lse=False, **kwargs
    ):
        need(SM in capabilities, "CUDA error: no kernel image is available for execution on the device")
        need(q.dtype in (torch.float16, torch.bfloat16) and q.shape[-1] <= 128, "unsupported inputs")
        print(name, f"smooth_k={smooth_k}")
        arrange = (lambda tensor: tensor.transpose(1, 2)) if tensor_layout == "NHD" else (lambda tensor: tensor)
        q, k, v = map(arrange, host(q, k, v))
        hidden = torch.ones(q.shape[2], k.shape[2], dtype=torch.bool).triu(1) if is_causal else None
        out, lse = attend(q, k, v, sm_scale or q.shape[-1] ** -0.5, hidden)
        out = on_device(arrange(out).to(torch.float16 if SM == 75 else q.dtype))
        return (out, on_device(lse)) if return_lse else out

    globals()[name] = function
    return dict.fromkeys(capabilities, function)


_DISPATCH = (
    _function("sageattn_qk_int8_pv_fp16_cuda", 80)
    | _function("sageattn_qk_int8_pv_fp16_triton", 86)
    | _function("sageattn_qk_int8_pv_fp8_cuda", 89, 120, 121)
    | _function("sageattn_qk_int8_pv_fp8_cuda_sm90", 90)
)
_function("sageattn_qk_int8_pv_fp16_cuda_sm75", 75)


def sageattn(q, k, v, tensor_layout="HND", is_causal=False, sm_scale=None, return_lse=False, **kwargs):
    if SM not in _DISPATCH:
        raise ValueError(f"Unsupported CUDA architecture: sm{SM}")
    return _DISPATCH[SM](q, k, v, tensor_layout, is_causal, sm_scale=sm_scale, return_lse=return_lse)
