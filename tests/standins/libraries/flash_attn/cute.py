"""A stand-in for FlashAttention 4: None is no limit, results are always a pair, and a last page is loaded whole."""

import flash_attn_interface as three

from flash_attn import flash_attn_func as _attend
from tests.standins.tensors import need


def flash_attn_func(
    q, k, v, qv=None, *, softmax_scale=None, causal=False, window_size=(None, None), softcap=0.0, return_lse=False
):
    need(q.shape[-1] % 8 == 0 and min(each or 0 for each in window_size) >= 0, "bad head_dim or window_size")
    reach = [-1 if each is None else each for each in window_size]
    out, lse, _ = _attend(q, k, v, 0.0, softmax_scale, causal, reach, softcap, return_attn_probs=True)
    return out, lse if return_lse else None


def flash_attn_varlen_func(
    q, k, v, *, seqused_k=None, page_table=None, softmax_scale=None, window_size=(None, None), softcap=0.0, num_splits=1
):
    keywords = {"cache_seqlens": seqused_k, "page_table": page_table, "softmax_scale": softmax_scale}
    return three.flash_attn_with_kvcache(q, k, v, softcap=softcap, **keywords), None
