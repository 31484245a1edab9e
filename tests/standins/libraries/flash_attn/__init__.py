"""A stand-in for flash-attn 2: tensors are [B, L, H, D], masks align bottom right, pages are multiples of 256."""

import torch

from tests.standins.attention import attend, attend_paged
from tests.standins.tensors import host, need, on_device


def _checked(*tensors):
    need(all(tensor.stride(-1) == 1 and tensor.dim() == 4 for tensor in tensors), "bad layout")
    need(
        all(tensor.dtype in (torch.float16, torch.bfloat16) for tensor in tensors),
        "FlashAttention only support fp16 and bf16",
    )
    need(tensors[0].shape[-1] <= 256, "FlashAttention forward only supports head dimension at most 256")
    return host(*(tensor.contiguous() for tensor in tensors))


def flash_attn_func(
    q,
    k,
    v,
    dropout_p=0.0,
    softmax_scale=None,
    causal=False,
    window_size=(-1, -1),
    softcap=0.0,
    alibi_slopes=None,
    *,
    return_attn_probs=False,
):
    q, k, v = (tensor.transpose(1, 2) for tensor in _checked(q, k, v))
    behind = torch.arange(k.shape[2] - q.shape[2], k.shape[2])[:, None] - torch.arange(k.shape[2])
    left, right = window_size[0], 0 if causal else window_size[1]
    hidden = ((behind > left) & (left >= 0)) | ((-behind > right) & (right >= 0))
    bias = 0 if alibi_slopes is None else -host(alibi_slopes)[0][:, None, None] * behind.abs()
    out, lse = attend(q, k, v, q.shape[-1] ** -0.5 if softmax_scale is None else softmax_scale, hidden, bias, softcap)
    out = on_device(out.transpose(1, 2).contiguous())
    return (out, on_device(lse), None) if return_attn_probs else out


def flash_attn_with_kvcache(
    q,
    k_cache,
    v_cache,
    k=None,
    v=None,
    *,
    cache_seqlens=None,
    block_table=None,
    softmax_scale=None,
    window_size=(-1, -1),
    softcap=0.0,
    num_splits=0,
):
    q, k_cache, v_cache = _checked(q, k_cache, v_cache)
    lengths, table = host(cache_seqlens, block_table)
    need(k is None and v is None and q.shape[1] == 1, "the stand-in only decodes")
    need(k_cache.shape[1] % 256 == 0, "Paged KV cache block size must be divisible by 256")
    need(lengths.dtype == table.dtype == torch.int32, "cache_seqlens and block_table must be int32")
    scale = q.shape[-1] ** -0.5 if softmax_scale is None else softmax_scale
    return on_device(attend_paged(q[:, 0], k_cache, v_cache, table, lengths.tolist(), scale, softcap)[:, None])


def flash_attn_varlen_func(q, k, v, cu_seqlens_q, cu_seqlens_k, max_seqlen_q, max_seqlen_k, **keywords):
    new, old = (each.diff().tolist() for each in host(cu_seqlens_q, cu_seqlens_k))
    need((max(new), max(old)) == (max_seqlen_q, max_seqlen_k) and cu_seqlens_q.dtype == torch.int32, "bad lengths")
    parts = zip(q[None].split(new, 1), k[None].split(old, 1), v[None].split(old, 1), strict=True)
    return torch.cat([flash_attn_func(*part, **keywords)[0] for part in parts if part[0].numel()])
