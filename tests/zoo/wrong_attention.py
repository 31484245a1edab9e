import math

import torch

from tests.zoo.parts import finish, online, scores_of, spread, visible
from tests.zoo.registry import beyond, tf32, wrong

THIN = {"batch": 1, "num_heads": 1, "num_kv_heads": 1}
LONG = THIN | {"q_len": 4, "kv_len": 8192}


def _plain(q, k, v, scale):
    return finish(scores_of(q, k, scale), visible(q, k), q, v)


@wrong("B", "random", "attention", "only the last 3 rows", q_len=67)
def query_tail_unwritten(q, k, v, scale, out):
    rows = q.shape[2] // 16 * 16
    out[:, :, :rows] = _plain(q, k, v, scale)[:, :, :rows]


@wrong("B", "guard_bands", "attention", "after the end of v is poisoned", kv_len=65, **THIN)
def last_tile_of_v_unmasked(q, k, v, scale):
    extra = -k.shape[2] % 16
    weights = torch.nn.functional.pad(scores_of(q, k, scale).softmax(-1), (0, extra))
    return (weights @ beyond(v, after=extra * v.shape[3]).view(-1, v.shape[3]).float()).to(q.dtype)


@wrong("K", "needles", "attention", causal=True, **LONG)
def causal_sees_one_key_too_many(q, k, v, scale, causal):
    return finish(scores_of(q, k, scale), visible(q, k, causal).roll(1, 1) | visible(q, k, causal), q, v)


@wrong("K", "needles", "attention", causal=True, window=4096, **LONG)
def window_one_too_wide(q, k, v, scale, causal, window):
    return finish(scores_of(q, k, scale), visible(q, k, causal, window + 1), q, v)


@wrong("K", "random", "attention", causal=True, q_len=120)
def causal_top_left(q, k, v, scale, causal):
    return finish(scores_of(q, k, scale), torch.ones(q.shape[2], k.shape[2], dtype=torch.bool).tril(), q, v)


@wrong("K", "random", "attention", "KV head h % num_kv_heads")
def kv_heads_interleaved(q, k, v, scale):
    return _plain(q, k.repeat(1, 2, 1, 1), v.repeat(1, 2, 1, 1), scale)


@wrong("K", "random", "attention", bias=True)
def bias_before_scale(q, k, v, scale, bias):
    return finish(scores_of(q, k, scale) + bias * scale, visible(q, k), q, v)


@wrong("K", "random", "attention", "lse at", return_lse=True)
def lse_in_base_two(q, k, v, scale, return_lse):
    return _plain(q, k, v, scale), scores_of(q, k, scale).logsumexp(-1) * math.log2(math.e)


@wrong("F", "biased_keys", "attention", "lse at", return_lse=True, **LONG)
def smoothed_keys_without_lse_correction(q, k, v, scale, return_lse):
    smoothed = k.float() - k.float().mean(2, keepdim=True) * (k.float().mean(2, keepdim=True).abs() > 0.5)
    return _plain(q, k, v, scale), scores_of(q, smoothed, scale).logsumexp(-1)


@wrong("E", "random", "attention", "NaN", causal=True, window=10)
def first_tile_wholly_masked(q, k, v, scale, causal, window):
    scores = scores_of(q, k, scale).masked_fill(~visible(q, k, causal, window), -torch.inf)
    return online(scores, spread(q, v), 32, guard=False)[0].to(q.dtype)


@wrong("E", "random", "attention", "only the first 28 rows", causal=True, kv_len=100)
def row_that_sees_nothing_is_nan(q, k, v, scale, causal):
    scores = scores_of(q, k, scale).masked_fill(~visible(q, k, causal), -torch.inf)
    return (scores.softmax(-1) @ spread(q, v).float()).to(q.dtype)


@wrong("F", "masked_keys", "attention", "masked keys", causal=True)
def mask_subtracts_ten_thousand(q, k, v, scale, causal):
    return ((scores_of(q, k, scale) - 1e4 * ~visible(q, k, causal)).softmax(-1) @ spread(q, v).float()).to(q.dtype)


@wrong("F", "masked_keys", "attention", causal=True)
def maximum_before_the_mask(q, k, v, scale, causal):
    scores = scores_of(q, k, scale).double()
    weights = (scores - scores.amax(-1, keepdim=True)).exp() * visible(q, k, causal)
    return (weights @ spread(q, v).double() / weights.sum(-1, keepdim=True)).to(q.dtype)


@wrong("G", "strides", "attention", "strided views", strided=True)
def assumes_unit_last_stride(q, k, v, scale):
    return _plain(q.as_strided(q.shape, (*q.stride()[:3], 1)) if q.stride(3) == 2 else q, k, v, scale)


@wrong("H", "inputs_unchanged", "attention", "overwrote its input k")
def negates_k_in_place(q, k, v, scale):
    return _plain(-q, k.neg_(), v, scale)


@wrong("H", "guard_bands", "attention", "wrote after the end of scratch buffer 1")
def workspace_ignores_the_batch(q, k, v, scale, scratch):
    one_sequence = q[0, :, :, 0].numel()
    beyond(scratch(4 * one_sequence).view(torch.float32), after=one_sequence * (len(q) - 1)).zero_()
    return _plain(q, k, v, scale)


@wrong("I", "poisoned_output", "attention", "scratch")
def expects_a_zeroed_workspace(q, k, v, scale, scratch):
    total = scratch(4 * q.numel()).view(torch.float32).view(q.shape)
    return total.add_(_plain(q, k, v, scale)).to(q.dtype)


_converted = {}


@wrong("I", "fresh_values", "attention")
def keys_converted_once(q, k, v, scale):
    return _plain(q, _converted.setdefault((k.data_ptr(), k.shape), k.float()), v, scale)


@wrong("P", "logit_shift", "attention", "declare precision=half_scores")
@wrong("P", "logit_shift", "attention", "declare precision=half_scores", dtype="fp16")
@wrong("P", "logit_shift", "attention", "declare precision=half_scores", **LONG)
def newcomers_softmax(q, k, v, scale):
    return torch.softmax(q @ spread(q, k).mT * scale, -1) @ spread(q, v)


@wrong("P", "random", "attention", "declare precision=tf32", dtype="fp32")
def tf32_products(q, k, v, scale):
    return tf32(scores_of(tf32(q), tf32(k), scale).softmax(-1)) @ tf32(spread(q, v))


@wrong("P", "random", "attention", "declare precision=int8_qk", dtype="fp16")
def int8_scores(q, k, v, scale):
    steps = [tensor.float().abs().amax((2, 3), keepdim=True).clamp(min=1e-20) / 127 for tensor in (q, k)]
    rounded = [(tensor / step).round() * step for tensor, step in zip((q, k), steps, strict=True)]
    return finish(scores_of(*rounded, scale), visible(q, k), q, v)


@wrong("P", "needles", "attention", "lse at", return_lse=True)
def lse_rounded_to_half(q, k, v, scale, return_lse):
    return _plain(q, k, v, scale), scores_of(q, k, scale).logsumexp(-1).to(q.dtype).float()
