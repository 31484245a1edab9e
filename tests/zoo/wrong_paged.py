import random

import torch

from tests.zoo.parts import RAGGED, decode, online, paged, softmax_product, tokens
from tests.zoo.registry import beyond, wrong

LONG = {"batch": 1, "num_heads": 2, "num_kv_heads": 1, "context_len": 8192}
SOME_EMPTY = {"context_len": [300, 0, 17, 128]}


def _whole_pages(q, k_cache, v_cache, block_table, context_lens, scale, weigh, slots=None):
    """Loads whole pages, and leaves it to `weigh` to deal with what lies past the end."""
    out, size = torch.zeros_like(q), k_cache.shape[1]
    for row, length in enumerate(context_lens.tolist()):
        loaded = slots or -(-length // size) * size
        k, v = (tokens(cache, block_table[row], loaded).float() for cache in (k_cache, v_cache))
        scores = q[row].unflatten(0, (len(k), -1)).float() @ k.mT * scale
        out[row] = weigh(scores, torch.arange(loaded) < length, v).flatten(0, 1)
    return out


def _masked_scores(scores, live, v):
    return scores.masked_fill(~live, -torch.inf).softmax(-1) @ v


@wrong("A", "nan_padding", "paged_decode", "only when unused slots hold NaN")
def zero_weight_times_tail(q, k_cache, v_cache, block_table, context_lens, scale):
    return _whole_pages(q, k_cache, v_cache, block_table, context_lens, scale, _masked_scores)


@wrong("A", "nan_padding", "paged_decode", context_len=64, max_model_len=128)
def reads_unused_table_entries(q, k_cache, v_cache, block_table, context_lens, scale):
    slots = block_table.shape[1] * k_cache.shape[1]
    return _whole_pages(q, k_cache, v_cache, block_table, context_lens, scale, _masked_scores, slots)


@wrong("A", "huge_padding", "paged_decode", "huge finite values")
def maximum_includes_tail(q, k_cache, v_cache, block_table, context_lens, scale):
    def weigh(scores, live, v):
        weights = (scores - scores.nan_to_num(-1e30).amax(-1, keepdim=True)).exp()[..., live]
        return weights @ v[:, live] / weights.sum(-1, keepdim=True)

    return _whole_pages(q, k_cache, v_cache, block_table, context_lens, scale, weigh)


@wrong("A", "nan_padding", "paged_decode", context_len=64)
def masked_loads_land_in_page_zero(q, k_cache, v_cache, block_table, context_lens, scale):
    return decode(q, k_cache, v_cache, block_table, context_lens, scale) + 0 * v_cache[0, 0, 0]


@wrong("B", "random", "paged_decode", "only sequences whose length is not a multiple of 16", **RAGGED)
def drops_the_partial_page(q, k_cache, v_cache, block_table, context_lens, scale):
    return decode(q, k_cache, v_cache, block_table, context_lens, scale, length_of=lambda n: n // 16 * 16)


@wrong("B", "needles", "paged_decode", **LONG)
@paged
def drops_the_last_key(q, k, v, scale):
    return softmax_product(q, k[:, :-1], v[:, :-1], scale)


@wrong("B", "logit_shift", "paged_decode", "shifted far down", **LONG | {"context_len": 8191})
@paged
def padding_key_scores_zero(q, k, v, scale):
    k, v = (torch.nn.functional.pad(tensor, (0, 0, 0, -tensor.shape[1] % 64)) for tensor in (k, v))
    return softmax_product(q, k, v, scale)


@wrong("K", "needles", "paged_decode", **LONG | {"context_len": 40000})
@paged
def splits_overlap_by_one_key(q, k, v, scale):
    keys = torch.cat([torch.arange(k.shape[1]), torch.tensor([k.shape[1] * 2 // 3])])
    return softmax_product(q, k[:, keys], v[:, keys], scale)


@wrong("K", "random", "paged_decode")
def ignores_the_page_table(q, k_cache, v_cache, block_table, context_lens, scale):
    in_order = torch.arange(block_table.numel()).view(block_table.shape)
    return decode(q, k_cache, v_cache, in_order, context_lens, scale)


@wrong("K", "random", "paged_decode")
def takes_page_zero_for_none(q, k_cache, v_cache, block_table, context_lens, scale):
    v_cache = v_cache.clone()
    v_cache[0] = 0
    return decode(q, k_cache, v_cache, block_table, context_lens, scale)


@wrong("K", "large_values", "paged_decode", "uniformly 0.97× the right")
@paged
def three_percent_short(q, k, v, scale):
    return softmax_product(q, k, v, scale) * 0.97


@wrong("K", "gain", "paged_decode", "uniformly 0.99× the right", batch=16, num_heads=64)
@paged
def one_percent_short(q, k, v, scale):
    return softmax_product(q, k, v, scale) * 0.99


@wrong("D", "random", "paged_decode", "only sequences of length 0", **SOME_EMPTY)
def empty_sequence_divides_by_zero(q, k_cache, v_cache, block_table, context_lens, scale):
    return decode(q, k_cache, v_cache, block_table, context_lens, scale) / context_lens.clamp(max=1)[:, None, None]


@wrong("D", "poisoned_output", "paged_decode", **SOME_EMPTY)
def empty_sequence_left_unwritten(q, k_cache, v_cache, block_table, context_lens, scale, out):
    live = context_lens > 0
    out[live] = decode(q, k_cache, v_cache, block_table, context_lens, scale)[live]


@wrong("E", "random", "paged_decode", "NaN", **RAGGED)
@paged
def empty_split_spoils_the_merge(q, k, v, scale):
    scores = torch.nn.functional.pad(q.float() @ k.float().mT * scale, (0, 320 - k.shape[1]), value=-torch.inf)
    values = torch.nn.functional.pad(v.float(), (0, 0, 0, 320 - k.shape[1]))
    parts = torch.stack([s.softmax(-1) @ x for s, x in zip(scores.chunk(2, -1), values.chunk(2, -2), strict=True)])
    return (torch.stack([s.logsumexp(-1, keepdim=True) for s in scores.chunk(2, -1)]).softmax(0) * parts).sum(0)


@wrong("F", "logit_shift", "paged_decode", "shifted far")
@paged
def no_maximum_subtracted(q, k, v, scale):
    weights = (q.float() @ k.float().mT * scale).exp()
    return weights @ v.float() / weights.sum(-1, keepdim=True)


@wrong("F", "logit_shift", "paged_decode", "shifted far down", dtype="fp16")
@paged
def finite_minus_infinity(q, k, v, scale):
    scores = q.float() @ k.float().mT * scale
    weights = (scores - scores.amax(-1, keepdim=True).clamp(min=-5e4)).exp()
    return weights @ v.float() / weights.sum(-1, keepdim=True).clamp(min=1e-30)


@wrong("F", "logit_shift", "paged_decode")
@paged
def clamps_its_logits(q, k, v, scale):
    return (q.float() @ k.float().mT * scale).clamp(-50, 50).softmax(-1) @ v.float()


@wrong("F", "large_values", "paged_decode", "infinite", dtype="fp16")
@paged
def tile_sums_overflow_fp16(q, k, v, scale):
    scores = q.float() @ k.float().mT * scale
    weights = (scores - scores.amax(-1, keepdim=True)).exp()
    tiles = zip(weights.split(64, -1), v.float().split(64, -2), strict=True)
    return sum((p @ values).half().float() for p, values in tiles) / weights.sum(-1, keepdim=True)


@wrong("F", "zero_channel", "paged_decode", "NaN")
@paged
def channel_scale_of_zero(q, k, v, scale):
    largest = v.float().abs().amax(-2, keepdim=True)
    return softmax_product(q, k, v / largest, scale) * largest


@wrong("F", "small_values", "paged_decode")
@paged
def values_pass_through_fp16(q, k, v, scale):
    return softmax_product(q, k, v.half(), scale)


@wrong("G", "strides", "paged_decode", "strided views", strided=True)
def v_takes_the_strides_of_k(q, k_cache, v_cache, block_table, context_lens, scale):
    if k_cache.stride() != v_cache.stride():
        v_cache = v_cache.flip(1)
    return decode(q, k_cache, v_cache, block_table, context_lens, scale)


@wrong("H", "guard_pages", "paged_decode", "just after the end of context_lens")
def prefetches_the_next_length(q, k_cache, v_cache, block_table, context_lens, scale):
    int(beyond(context_lens, after=1)[-1])
    return decode(q, k_cache, v_cache, block_table, context_lens, scale)


@wrong("H", "guard_pages", "paged_decode", "4 bytes before the start of block_table")
def reads_table_entry_minus_one(q, k_cache, v_cache, block_table, context_lens, scale):
    int(beyond(block_table, before=1)[0])
    return decode(q, k_cache, v_cache, block_table, context_lens, scale)


@wrong("H", "inputs_unchanged", "paged_decode", "overwrote its input v_cache")
def clears_the_padding_in_place(q, k_cache, v_cache, block_table, context_lens, scale):
    return decode(q, k_cache, v_cache.nan_to_num_(0), block_table, context_lens, scale)


_tables, _plans = {}, {}


@wrong("I", "fresh_values", "paged_decode", "new values lie where earlier ones did")
def page_table_cached_by_address(q, k_cache, v_cache, block_table, context_lens, scale):
    table = _tables.setdefault((block_table.data_ptr(), block_table.shape), block_table.clone())
    return decode(q, k_cache, v_cache, table, context_lens, scale)


@wrong("I", "resize", "paged_decode", "half the size", batch=1)
def lengths_cached_by_address(q, k_cache, v_cache, block_table, context_lens, scale):
    longest = _plans.setdefault(context_lens.data_ptr(), int(context_lens.max()))
    return decode(q, k_cache, v_cache, block_table, context_lens, scale) * (int(context_lens.max()) / longest)


_luck = random.Random(3)


@wrong("J", "repeat", "paged_decode", "only in some calls")
def loses_a_race_one_call_in_five(q, k_cache, v_cache, block_table, context_lens, scale):
    lost = _luck.random() < 0.2
    return decode(q, k_cache, v_cache, block_table, context_lens, scale, length_of=lambda n: n - 16 * lost)


@wrong("J", "random", "paged_decode", "only sequences longer than", context_len=[16, 32, 320, 304])
def split_count_from_the_batch_mean(q, k_cache, v_cache, block_table, context_lens, scale):
    most = int(context_lens.float().mean())
    return decode(q, k_cache, v_cache, block_table, context_lens, scale, length_of=lambda n: min(n, most))


@wrong("P", "long_sum", "paged_decode", "declare precision=half_accumulate", context_len=1024)
@paged
def half_running_sum(q, k, v, scale):
    return online(q.float() @ k.float().mT * scale, v, 64, sums=q.dtype)[0]


@wrong("P", "random", "paged_decode", "declare precision=fp8", dtype="fp16")
@paged
def fp8_cache(q, k, v, scale):
    return softmax_product(q, k.to(torch.float8_e4m3fn), v.to(torch.float8_e4m3fn), scale)


@wrong("X", "random", "paged_decode", "zero", **LONG)
@paged
def returns_zeros(q, k, v, scale):
    return torch.zeros_like(q)


@wrong("X", "peaked", "paged_decode")
@paged
def skips_tiles_that_look_light(q, k, v, scale):
    scores = q.float() @ k.float().mT * scale
    rough = q.float()[..., ::2] @ k.float()[..., ::2].mT * scale
    return scores.masked_fill(rough < rough.amax(-1, keepdim=True) - 20, -torch.inf).softmax(-1) @ v.float()
