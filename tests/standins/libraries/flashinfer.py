"""A stand-in for FlashInfer. Its decode has a zeroed workspace, a plan in CSR form, and float16 by default."""

import os
import sys
from functools import partial
from types import SimpleNamespace

import llm_ops as maths
import torch

from tests.standins.attention import attend_paged
from tests.standins.tensors import host, need, on_device


class BatchDecodeWithPagedKVCacheWrapper:
    def __init__(self, float_workspace_buffer, kv_layout="NHD", *, use_tensor_cores=False):
        need(not host(float_workspace_buffer[::4099].contiguous())[0].any(), "the workspace must be zeroed")
        need(kv_layout == "NHD", "the stand-in takes NHD")
        self.tensor_cores = use_tensor_cores

    def plan(
        self,
        indptr,
        indices,
        last_page_len,
        num_qo_heads,
        num_kv_heads,
        head_dim,
        page_size,
        *,
        q_data_type=torch.float16,
        kv_data_type=None,
        sm_scale=None,
    ):
        indptr, indices, last = host(indptr, indices, last_page_len)
        need(indptr.dtype == indices.dtype == last.dtype == torch.int32, "index tensors must be int32")
        need(last.min() >= 1 and last.max() <= page_size and indptr[-1] == len(indices), "bad page lists")
        need(head_dim in (64, 128, 256, 512), "Unsupported head_dim")
        need(self.tensor_cores or num_qo_heads // num_kv_heads in (1, 2, 3, 4, 8), "Unsupported group_size")
        self.table = indices.split(indptr.diff().tolist())
        self.lengths = ((indptr.diff() - 1) * page_size + last).tolist()
        self.dtypes = (q_data_type, kv_data_type or q_data_type)
        self.scale = head_dim**-0.5 if sm_scale is None else sm_scale

    def run(self, q, paged_kv_cache):
        q, k_cache, v_cache = host(q, *paged_kv_cache)
        need((q.dtype, k_cache.dtype) == self.dtypes, "the dtypes are not those of the plan")
        return on_device(attend_paged(q, k_cache, v_cache, self.table, self.lengths, self.scale))


def rmsnorm(input, weight, eps=1e-6, out=None, offset=0):
    need(not os.environ.get("STAND_IN_WITHOUT_NVCC"), "Could not find nvcc and default cuda_home doesn't exist")
    return out.copy_(maths.norm(input, weight, eps, offset))


def layernorm(input, gemma, beta, eps=1e-6):
    need((input.dtype, gemma.dtype, beta.dtype) == (torch.bfloat16, torch.float32, torch.float32), "bad dtypes")
    return torch.nn.functional.layer_norm(input.float(), gemma.shape, gemma, beta, eps).to(input.dtype)


def _rope(positions, query, key, head_size, cos_sin_cache, is_neox=True):
    need(cos_sin_cache.dtype == torch.float32 and query.dim() == 2, "cos_sin_cache should be float32")
    for each in (query, key):
        maths.rotate(positions, each, head_size, cos_sin_cache, is_neox)


def merge_state(v_a, s_a, v_b, s_b):
    """In base 2."""
    need(v_a.shape[1] * min(v_a.shape[2] // 8, 32) <= 1024, "failed with error invalid configuration argument")
    out, lse = maths.merge(v_a, s_a * 0.6931471805599453, v_b, s_b * 0.6931471805599453)
    return out, lse / 0.6931471805599453


CURVES = {"silu_and_mul": None, "gelu_and_mul": "none", "gelu_tanh_and_mul": "tanh"}
for module, members in {
    "norm": {
        "rmsnorm": rmsnorm,
        "gemma_rmsnorm": partial(rmsnorm, offset=1),
        "fused_add_rmsnorm": maths.add_norm,
        "gemma_fused_add_rmsnorm": partial(maths.add_norm, offset=1),
        "layernorm": layernorm,
    },
    "activation": {
        name: lambda x, out, curve=curve: out.copy_(maths.gated(x, curve)) for name, curve in CURVES.items()
    },
    "sampling": {"softmax": lambda logits: logits.float().softmax(-1)},
    "topk": {"top_k": lambda input, k, sorted=False: input.topk(k, sorted=sorted)},
    "rope": {"apply_rope_with_cos_sin_cache_inplace": _rope},
    "cascade": {"merge_state": merge_state},
}.items():
    sys.modules[f"flashinfer.{module}"] = SimpleNamespace(**members)
