"""A stand-in for FlashAttention 3: any page size, and NaN in a last page's unused slots reaches the result."""

from flash_attn import flash_attn_func as _attend

from tests.standins.attention import attend_paged
from tests.standins.tensors import host, need, on_device


def flash_attn_func(
    q, k, v, softmax_scale=None, causal=False, *, window_size=(-1, -1), softcap=0.0, return_attn_probs=False
):
    need(q.shape[-1] % 8 == 0, "head_size should be a multiple of 8")
    result = _attend(q, k, v, 0.0, softmax_scale, causal, window_size, softcap, return_attn_probs=True)
    return result[:2] if return_attn_probs else result[0]


def flash_attn_with_kvcache(
    q,
    k_cache,
    v_cache,
    *,
    cache_seqlens,
    page_table=None,
    softmax_scale=None,
    window_size=(-1, -1),
    softcap=0.0,
    num_splits=0,
):
    q, k_cache, v_cache, lengths, table = host(q, k_cache, v_cache, cache_seqlens, page_table)
    out = attend_paged(q[:, 0], k_cache, v_cache, table, lengths.tolist(), softmax_scale, softcap)
    for row, length in enumerate(lengths.tolist()):
        out[row] += 0 * v_cache[table[row, (length - 1) // v_cache.shape[1]]].float().amax() if length else 0
    return on_device(out[:, None])
