import torch
import torch.nn.functional as F

from tests.zoo.parts import online
from tests.zoo.references.parts import through
from tests.zoo.references.registry import case, right, wrong

QKV = {name: ["heads", "length", "dim"] for name in "qkv"}
SIZES = {"heads": 2, "length": 70, "dim": 32}


def _scores(q, k):
    return q.float() @ k.float().mT * q.shape[-1] ** -0.5


def _masked(scores, window=10**6, ahead=0, fill=-torch.inf):
    behind = torch.arange(scores.shape[-1])[:, None] - torch.arange(scores.shape[-1])
    return scores.masked_fill((behind < -ahead) | (behind >= window), fill)


@case(QKV, **SIZES)
def causal_attention(q, k, v):
    return F.scaled_dot_product_attention(q, k, v, is_causal=True)


@right(causal_attention)
@right(causal_attention, dtype="float32")
def flash(q, k, v):
    return online(_masked(_scores(q, k)), v, 16, weights=q.dtype)[0].to(q.dtype)


@right(causal_attention, precision=["half_scores"])
def eager_attention(q, k, v):
    return _masked(q * q.shape[-1] ** -0.5 @ k.mT).softmax(-1) @ v


@right(causal_attention, precision=["int8_qk"])
@wrong(causal_attention, dtype="float16")
def int8_scores(q, k, v):
    steps = [each.float().abs().amax((-2, -1), keepdim=True).clamp(min=1e-30) / 127 for each in (q, k)]
    scores = _scores(*((each / step).round() * step for each, step in zip((q, k), steps, strict=True)))
    return (_masked(scores).softmax(-1) @ v.float()).to(q.dtype)


@right(causal_attention, dtype="float32", precision=["half_scores"])
@wrong(causal_attention, dtype="float32")
def scores_through_half(q, k, v):
    return _masked(through(_scores(q, k), torch.bfloat16)).softmax(-1) @ v


@wrong(causal_attention)
@wrong(causal_attention, precision=["int8_qk"])
def sees_one_key_ahead(q, k, v):
    return (_masked(_scores(q, k), ahead=1).softmax(-1) @ v.float()).to(q.dtype)


@wrong(causal_attention)
def finite_mask(q, k, v):
    return (_masked(_scores(q, k), fill=-1e4).softmax(-1) @ v.float()).to(q.dtype)


@wrong(causal_attention)
def scale_of_a_padded_head(q, k, v):
    return F.scaled_dot_product_attention(q, k, v, is_causal=True, scale=(q.shape[-1] + 8) ** -0.5)


@case(QKV | {"sinks": ["heads"]}, cap=20.0, window=24, **SIZES)
def capped_attention(q, k, v, sinks, cap, window):
    scores = _masked(cap * torch.tanh(_scores(q, k) / cap), window, fill=torch.finfo(q.dtype).min)
    scores = torch.cat([scores, sinks.float()[:, None, None].expand(-1, q.shape[1], 1)], -1)
    return scores.softmax(-1)[..., :-1].to(v.dtype) @ v


def _with_sinks(scores, v, sinks):
    out, lse = online(scores, v, 32, weights=v.dtype)
    return (out * torch.sigmoid(lse - sinks[:, None])[..., None]).to(v.dtype)


@right(capped_attention)
@right(capped_attention, dtype="float16")
def sinks_applied_last(q, k, v, sinks, cap, window):
    return _with_sinks(_masked(cap * torch.tanh(_scores(q, k) / cap), window), v, sinks.float())


@wrong(capped_attention)
def clamp_for_tanh(q, k, v, sinks, cap, window):
    return _with_sinks(_masked(_scores(q, k).clamp(-cap, cap), window), v, sinks.float())


@wrong(capped_attention)
def capped_after_masking(q, k, v, sinks, cap, window):
    return _with_sinks(cap * torch.tanh(_masked(_scores(q, k), window) / cap), v, sinks.float())


@wrong(capped_attention)
def window_one_too_wide(q, k, v, sinks, cap, window):
    return sinks_applied_last(q, k, v, sinks, cap, window + 1)


@wrong(capped_attention)
def sink_counted_in_both_splits(q, k, v, sinks, cap, window):
    return sinks_applied_last(q, k, v, sinks.float() + 0.693, cap, window)


LSE = {"shape": ["tokens"], "dtype": "float32"}


@case(
    {"a_lse": LSE, "b_lse": LSE, "a": ["tokens", "dim"], "b": ["tokens", "dim"]},
    outputs=["out", "lse"],
    tokens=60,
    dim=32,
)
def merge_states(a_lse, b_lse, a, b):
    lse = torch.logaddexp(a_lse, b_lse)
    return (a * (a_lse - lse).exp()[:, None] + b * (b_lse - lse).exp()[:, None]).to(a.dtype), lse


@right(merge_states)
def merged_by_the_maximum(a_lse, b_lse, a, b):
    top = torch.maximum(a_lse, b_lse)
    left, rights = (a_lse - top).exp(), (b_lse - top).exp()
    total = left + rights
    return a * (left / total).to(a.dtype)[:, None] + b * (rights / total).to(a.dtype)[:, None], top + total.log()


@wrong(merge_states)
def merged_without_a_maximum(a_lse, b_lse, a, b):
    return merge_states(a_lse, b_lse, a, b)[0], (a_lse.exp() + b_lse.exp()).log()


@wrong(merge_states)
def merged_in_base_two(a_lse, b_lse, a, b):
    return merge_states(a_lse * 0.693, b_lse * 0.693, a, b)[0], torch.logaddexp(a_lse, b_lse)
