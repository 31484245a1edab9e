"""A stand-in for torch_npu, with the documented signatures, defaults, layouts and limits of the operators we call."""

import os
from types import SimpleNamespace

import llm_ops as maths
import torch

from tests.standins.attention import attend, attend_paged
from tests.standins.device import Runtime
from tests.standins.tensors import OnDevice, host, need, on_device

__version__ = "stand-in"

torch.utils.rename_privateuse1_backend("npu")
BAD_INDEX = "ACL stream synchronize failed, error code:507035\nEZ9999: Index out of range in the gather"
torch.npu = Runtime("npu", "ASCEND_RT_VISIBLE_DEVICES", has_float64=False, bad_index=BAD_INDEX, cube_core_num=24)
torch.npu.utils = SimpleNamespace(
    is_support_inf_nan=lambda: not os.environ.get("INF_NAN_MODE_FORCE_DISABLE"),
    get_cann_version=lambda module="CANN": f"stand-in {module}",
)


def _valid(condition, what):
    need(condition, f"call aclnn failed, error code is 161002\nEZ1001: {what}")


def _check_heads(query, heads, kv_heads, head_dim):
    _valid(query.dtype in (torch.float16, torch.bfloat16), "unsupported dtype")
    _valid(heads <= 256 and heads % kv_heads == 0 and heads // kv_heads <= 64, "unsupported number of heads")
    _valid(head_dim <= 512, "D is too large")


def _paged(query, key, value, table, lengths, heads, kv_heads, block_size, scale, layout):
    query, key, value, table = host(query, key, value, table)
    kv_heads, head_dim = kv_heads or heads, query.shape[-1] // heads
    _check_heads(query, heads, kv_heads, head_dim)
    _valid(layout == "BSH" and query.dim() == 3 and query.shape[1] == 1, "decode takes [B, 1, H]")
    _valid(key.shape == value.shape == (len(key), block_size, kv_heads * head_dim), "the cache must be [N, P, G*D]")
    _valid(block_size % 16 == 0 and block_size <= 512 and table.dtype == torch.int32, "bad block_size or block_table")
    _valid(isinstance(lengths, list) and len(lengths) == len(query), "the lengths must be a list, one a sequence")
    _valid(max(lengths) <= 262144 and len(key) >= sum(-(-n // block_size) for n in lengths), "bad lengths")
    caches = (cache.unflatten(2, (kv_heads, head_dim)) for cache in (key, value))
    return on_device(attend_paged(query.view(len(query), heads, -1), *caches, table, lengths, scale).view(query.shape))


def npu_incre_flash_attention(
    query,
    key,
    value,
    *,
    actual_seq_lengths=None,
    block_table=None,
    num_heads=1,
    scale_value=1.0,
    input_layout="BSH",
    num_key_value_heads=0,
    block_size=0,
    inner_precise=1,
):
    _valid(inner_precise == 0, "the stand-in has only the high-precision mode")
    return _paged(
        query,
        key,
        value,
        block_table,
        actual_seq_lengths,
        num_heads,
        num_key_value_heads,
        block_size,
        scale_value,
        input_layout,
    )


def npu_fused_infer_attention_score(
    query,
    key,
    value,
    *,
    pse_shift=None,
    atten_mask=None,
    actual_seq_lengths_kv=None,
    block_table=None,
    num_heads=1,
    scale=1.0,
    input_layout="BSH",
    num_key_value_heads=0,
    sparse_mode=0,
    inner_precise=0,
    block_size=0,
    softmax_lse_flag=False,
):
    no_lse = on_device(torch.zeros(1))
    _valid(inner_precise == 0, "the stand-in has only the high-precision mode")
    if block_table is not None:
        return _paged(
            query,
            key,
            value,
            block_table,
            actual_seq_lengths_kv,
            num_heads,
            num_key_value_heads,
            block_size,
            scale,
            input_layout,
        ), no_lse

    _valid(input_layout in ("BNSD", "BSND"), "unsupported layout")
    arrange = (lambda tensor: tensor.transpose(1, 2)) if input_layout == "BSND" else (lambda tensor: tensor)
    q, k, v = map(arrange, host(query, key, value))
    _check_heads(q, num_heads, num_key_value_heads or num_heads, q.shape[3])
    _valid((q.shape[1], k.shape[1]) == (num_heads, num_key_value_heads or num_heads), "the head counts do not match")
    _valid(q.shape[3] % 16 == 0, "D is not aligned")
    hidden = None if atten_mask is None else host(atten_mask)[0].bool()
    if sparse_mode in (2, 3) and q.shape[2] > 1:
        _valid(hidden is not None and hidden.equal(torch.ones(2048, 2048).triu(1).bool()), "bad compressed mask")
        offset = k.shape[2] - q.shape[2] if sparse_mode == 3 else 0
        hidden = torch.ones(q.shape[2], k.shape[2], dtype=torch.bool).triu(1 + offset)
    elif hidden is not None:
        _valid(sparse_mode in (0, 1) and hidden.shape == (len(q), 1, q.shape[2], k.shape[2]), "bad mask")
    bias = 0 if pse_shift is None else host(pse_shift)[0]
    _valid(pse_shift is None or (bias.dtype, bias.shape[1:]) == (q.dtype, (*q.shape[1:3], k.shape[2])), "bad pse_shift")
    out, lse = attend(q, k, v, scale, hidden, bias)
    return on_device(arrange(out).contiguous()), on_device(lse[..., None]) if softmax_lse_flag else no_lse


def _npu_paged_attention(
    query,
    key_cache,
    value_cache,
    num_kv_heads,
    num_heads,
    scale_value,
    block_table,
    context_lens,
    out,
    *,
    workspace=None,
):
    if os.environ.get("STAND_IN_WITHOUT_NNAL"):
        raise OSError("libatb.so: cannot open shared object file: No such file or directory")
    need(
        not isinstance(context_lens, OnDevice) and context_lens.dtype == torch.int32, "context_lens must be on the CPU"
    )
    query, key_cache, value_cache, table = host(query, key_cache, value_cache, block_table)
    need((query.shape[1], key_cache.shape[2]) == (num_heads, num_kv_heads), "the head counts do not match")
    out.copy_(attend_paged(query, key_cache, value_cache, table, context_lens.tolist(), scale_value))


def npu_grouped_matmul(x, weight, *, group_list=None, split_item=0, group_type=None, group_list_type=0):
    _valid(len(x) == len(weight) == 1 and split_item in (2, 3) and group_type == 0, "not the MoE form")
    rows, weights, groups = host(x[0], weight[0], group_list)
    sizes = groups if group_list_type == 1 else groups.diff(prepend=groups.new_zeros(1))
    _valid(groups.dtype == torch.int64 and int(sizes.sum()) == len(rows), "bad group_list")
    _valid(len(weights) <= 1024 and max(weights.shape[1:]) < 65536, "too large")
    parts = [part.float() @ each.float() for part, each in zip(rows.split(sizes.tolist()), weights, strict=True)]
    return [on_device(torch.cat(parts).to(rows.dtype))]


def get_npu_format(tensor):
    return 2


def npu_rms_norm(self, gamma, epsilon=1e-6):
    return maths.norm(self, gamma, epsilon), None


def npu_gemma_rms_norm(self, gamma, epsilon=1e-6):
    return maths.norm(self, gamma, epsilon, 1), None


def npu_add_rms_norm(x1, x2, gamma, epsilon=1e-6):
    return maths.norm(x1 + x2, gamma, epsilon), None, x1 + x2


def npu_swiglu(self, dim=-1):
    return maths.gated(self)


def npu_gelu_mul(input, *, approximate="none"):
    _valid(input.shape[-1] <= 1024, "the last axis is too long")
    return maths.gated(input, approximate)


def npu_cross_entropy_loss(
    input,
    target,
    weight=None,
    reduction="mean",
    ignore_index=-100,
    label_smoothing=0.0,
    lse_square_scale_for_zloss=0.0,
    return_zloss=False,
):
    return (
        torch.nn.functional.cross_entropy(input, target, reduction=reduction, ignore_index=ignore_index),
        None,
        None,
        None,
    )


def npu_mrope(positions, query, key, cos_sin_cache, head_size, *, rotary_mode="half"):
    _valid(rotary_mode in ("half", "interleave") and cos_sin_cache.dtype == query.dtype, "bad mode or table")
    return [
        maths.rotate(positions, each.clone(), head_size, cos_sin_cache, rotary_mode == "half") for each in (query, key)
    ]


def npu_scatter_pa_kv_cache(key, value, key_cache, value_cache, slot_mapping, *, cache_mode="PA_NZ"):
    _valid(cache_mode == "Norm" and slot_mapping.min() >= 0, "bad cache_mode or slot_mapping")
    maths.store(key_cache, slot_mapping, key)
    maths.store(value_cache, slot_mapping, value)


def npu_moe_gating_top_k(
    x, k, *, bias=None, k_group=1, group_count=1, group_select_mode=0, norm_type=0, routed_scaling_factor=1.0
):
    _valid(norm_type == 1 and (bias is None or bias.dtype == x.dtype), "the stand-in has only sigmoid")
    return *maths.route(
        x.sigmoid(), k, True, group_count, k_group, routed_scaling_factor, bias, group_select_mode
    ), None


def npu_dynamic_quant(input):
    q, scale = maths.quantise(input, input.abs().amax(1, keepdim=True), torch.int8)
    return q, scale[:, 0]


def npu_quant_matmul(x1, x2, scale, *, pertoken_scale=None, output_dtype=None):
    _valid(x1.dtype == x2.dtype == torch.int8 and scale.dim() == pertoken_scale.dim() == 1, "bad formats")
    return (x1.float() @ x2.float() * scale * pertoken_scale[:, None]).to(output_dtype)
