"""The options of attention and GEMM."""

import torch

from tests.zoo.llm_ops.registry import right, wrong

SMALL = {"batch": 1, "q_len": 40, "kv_len": 70}


def flash(q, k, v, scale, change=lambda scores: scores, sinks=None):
    """With weights in the inputs' dtype."""
    k, v = (each.repeat_interleave(q.shape[1] // k.shape[1], 1).float() for each in (k, v))
    scores = change(q.float() @ k.mT * scale)
    extra = (
        torch.full_like(scores[..., :1], -torch.inf)
        if sinks is None
        else sinks[:, None, None].expand_as(scores[..., :1])
    )
    top = scores.amax(-1, keepdim=True).maximum(extra)
    weights = (scores - top).exp()
    return (weights.to(q.dtype).float() @ v / (weights.sum(-1, keepdim=True) + (extra - top).exp())).to(q.dtype)


@right("attention", softcap=30.0, **SMALL)
@right("attention", softcap=30.0, dtype="float32", **SMALL)
def tanh_by_sigmoid(q, k, v, scale, softcap):
    return flash(q, k, v, scale, lambda scores: softcap * (2 * (2 * scores / softcap).sigmoid() - 1))


@wrong("attention", softcap=30.0, **SMALL)
def tanh_overflows(q, k, v, scale, softcap):
    return flash(q, k, v, scale, lambda scores: softcap * (scores / softcap).sinh() / (scores / softcap).cosh())


@wrong("attention", "a softcap before the scale", softcap=30.0, **SMALL)
def capped_before_the_scale(q, k, v, scale, softcap):
    return tanh_by_sigmoid(q, k, v, scale, softcap * scale)


@wrong("attention", softcap=30.0, causal=True, **SMALL)
def masked_before_the_cap(q, k, v, scale, softcap, causal):
    return flash(q, k, v, scale, lambda scores: softcap * (causally(scores) / softcap).tanh())


def causally(scores):
    rows, keys = scores.shape[-2:]
    return scores.masked_fill(torch.ones(rows, keys, dtype=torch.bool).triu(1 + keys - rows), -torch.inf)


@right("attention", alibi=True, causal=True, **SMALL)
@right("attention", alibi=True, causal=True, dtype="float32", **SMALL)
def alibi_from_the_first_key(q, k, v, scale, alibi_slopes, causal):
    return flash(
        q, k, v, scale, lambda scores: causally(scores + alibi_slopes[:, None, None] * torch.arange(k.shape[2]))
    )


@wrong("attention", alibi=True, causal=True, **SMALL)
def slope_of_the_kv_head(q, k, v, scale, alibi_slopes, causal):
    return alibi_from_the_first_key(q, k, v, scale, alibi_slopes[torch.arange(q.shape[1]) // 2], causal)


@right("attention", sinks=True, **SMALL)
def with_sinks(q, k, v, scale, sinks):
    return flash(q, k, v, scale, sinks=sinks)


@wrong("attention", "each sink counted 2 times", sinks=True, **SMALL)
def sink_in_each_of_two_splits(q, k, v, scale, sinks):
    return flash(q, k, v, scale, sinks=sinks.logaddexp(sinks))


@right("attention", kv_dtype="fp8", head_dim_v=24, **SMALL)
def dequantised_to_half(q, k, v, scale, k_scale, v_scale):
    return flash(q, (k.float() * k_scale).to(q.dtype), (v.float() * v_scale).to(q.dtype), scale)


@right("attention", kv_dtype="fp8", **SMALL)
def scales_folded(q, k, v, scale, k_scale, v_scale):
    return flash(q, k, v.float() * v_scale, scale * k_scale)


@wrong("attention", "k_scale used for V too", kv_dtype="fp8", **SMALL)
def one_scale_for_both(q, k, v, scale, k_scale, v_scale):
    return scales_folded(q, k, v, scale, k_scale, k_scale)


@wrong("attention", head_dim_v=16, **SMALL)
def scale_from_the_values_size(q, k, v):
    return flash(q, k, v, v.shape[-1] ** -0.5)


@right("paged_decode", window=37, context_len=[100, 20, 37, 38])
def last_keys(q, k_cache, v_cache, block_table, context_lens, scale, window):
    outs = []
    for query, pages, length in zip(q, block_table.long(), context_lens.tolist(), strict=True):
        k, v = (
            cache[pages].flatten(0, 1)[max(0, length - window) : length].transpose(0, 1)[None]
            for cache in (k_cache, v_cache)
        )
        outs.append(flash(query[None, :, None], k, v, scale)[0, :, 0])
    return torch.stack(outs)


@wrong("paged_decode", window=37)
def window_counts_the_keys_before(q, k_cache, v_cache, block_table, context_lens, scale, window):
    return last_keys(q, k_cache, v_cache, block_table, context_lens, scale, window + 1)


@right("gemm", bias=True, batch_count=3, transpose_b=True, m=20, n=33)
def bias_after_rounding(a, b, bias):
    return (a.float() @ b.float().mT).to(a.dtype) + bias


@wrong("gemm", bias=True)
def bias_in_each_split(a, b, bias):
    return sum(left @ right + bias for left, right in zip(a.float().chunk(2, 1), b.float().chunk(2), strict=True)).to(
        a.dtype
    )


@wrong("gemm", "case.transpose_b=false", transpose_b=True, n=64, k=64)
def not_transposed(a, b):
    return (a.float() @ b.float()).to(a.dtype)


@wrong("gemm", batch_count=3)
def first_b_for_all(a, b):
    return (a.float() @ b[0].float()).to(a.dtype)
