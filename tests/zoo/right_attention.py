import math

import torch
from torch.nn.functional import scaled_dot_product_attention

from tests.zoo.parts import RAGGED, finish, online, paged, scores_of, softmax_product, spread, visible
from tests.zoo.registry import right

LONG = {"batch": 1, "num_heads": 2, "num_kv_heads": 1, "context_len": 4099}
SHORT = {"context_len": [1, 2, 3, 0]}


@right("paged_decode", **RAGGED)
@right("paged_decode", dtype="fp16", **SHORT)
@paged
def online_half_weights(q, k, v, scale):
    return online(q.float() @ k.float().mT * scale, v, 64, weights=q.dtype)[0]


@right("paged_decode", dtype="fp16", **LONG)
@paged
def normalised_half_weights(q, k, v, scale):
    return torch.softmax(q.float() @ k.float().mT * scale, -1).to(q.dtype).float() @ v.float()


@right("paged_decode", **RAGGED)
@right("paged_decode", dtype="fp32")
@paged
def split_kv_half_partials(q, k, v, scale):
    scores = (q.float() @ k.float().mT * scale).split(100, -1)
    parts = [(s.softmax(-1) @ part.float()).to(q.dtype) for s, part in zip(scores, v.split(100, -2), strict=True)]
    lses = torch.stack([s.logsumexp(-1, keepdim=True) for s in scores])
    return ((lses - lses.logsumexp(0)).exp() * torch.stack(parts).float()).sum(0)


@right("paged_decode", head_dim=96)
@right("paged_decode", scale=1.0, head_dim=24, **SHORT)
@paged
def every_rounding_at_once(q, k, v, scale):
    """A rounded base-2 query, rounded weights, and rounded partial results and merge weights."""
    scores = ((q.float() * scale * math.log2(math.e)).to(q.dtype).float() @ k.float().mT * math.log(2)).chunk(2, -1)
    values = v.float().chunk(2, -2)
    parts = [(s.softmax(-1).to(q.dtype).float() @ part).to(q.dtype) for s, part in zip(scores, values, strict=True)]
    merge = torch.stack([s.logsumexp(-1, keepdim=True) for s in scores]).softmax(0).to(q.dtype)
    return (merge.float() * torch.stack(parts).float()).sum(0)


@right("paged_decode", dtype="fp32", **RAGGED)
@paged
def shuffled_keys(q, k, v, scale):
    order = torch.randperm(k.shape[1])
    return softmax_product(q, k[:, order], v[:, order], scale)


@right("paged_decode", dtype="fp32", head_dim=16, **LONG)
@paged
def one_key_at_a_time(q, k, v, scale):
    weights = torch.softmax(q @ k.mT * scale, -1)
    return torch.from_numpy((weights[..., None] * v[:, None]).numpy().cumsum(-2, dtype="float32")[..., -1, :])


@right("attention", causal=True, q_len=65, kv_len=65)
@right("attention", dtype="fp16", q_len=7, kv_len=300)
def torch_sdpa(q, k, v, scale, causal):
    if scale <= 0 or not k.shape[2] or (causal and q.shape[2] != k.shape[2]):
        raise NotImplementedError
    return scaled_dot_product_attention(q, k, v, is_causal=causal, scale=scale, enable_gqa=True)


@right("attention", head_dim=80, q_len=20, kv_len=70, causal=True, return_lse=True)
@right("attention", dtype="fp16", q_len=70, kv_len=50, causal=True, window=9, return_lse=True)
def prescaled_query_with_lse(q, k, v, scale, causal, window, return_lse):
    assert k.shape[2]
    scores = scores_of((q * scale).to(q.dtype), k, 1.0).masked_fill(~visible(q, k, causal, window), -torch.inf)
    out, lse = online(scores, spread(q, v), 32, weights=q.dtype)
    return out.to(q.dtype), lse


@right("attention", q_len=33, kv_len=47, bias=True, layout="NHD", causal=True, strided=True)
def additive_mask(q, k, v, scale, bias, causal, layout, out):
    q, k, v = (tensor.transpose(1, 2) for tensor in (q, k, v))
    scores = scores_of(q, k, scale) + bias + ~visible(q, k, causal) * -1e30
    out.transpose(1, 2).copy_(scores.softmax(-1) @ spread(q, v).float())


@right("attention", q_len=16, kv_len=40)
def weights_from_lse(q, k, v, scale):
    scores = scores_of(q, k, scale)
    return ((scores - scores.logsumexp(-1, keepdim=True)).exp() @ spread(q, v).float()).to(q.dtype)


_results = {}


@right("attention", q_len=16, kv_len=40)
def reused_result_buffer(q, k, v, scale):
    result = _results.setdefault((q.shape, q.dtype), torch.empty_like(q))
    return result.copy_(finish(scores_of(q, k, scale), visible(q, k), q, v))


@right("attention", q_len=16, kv_len=40)
def scores_in_scratch(q, k, v, scale, scratch):
    dims = (*q.shape[:3], k.shape[2])
    scores = scratch(4 * math.prod(dims)).view(torch.float32).view(dims)
    return finish(scores.copy_(scores_of(q, k, scale)), visible(q, k), q, v)
