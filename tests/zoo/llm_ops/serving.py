import torch

from tests.standins.attention import attend
from tests.zoo.llm_ops.registry import right, wrong


def turned(x, positions, theta, width, table=torch.float32, exact=torch.float32):
    angles = positions.to(exact)[:, None, None] * (1 / theta ** (torch.arange(0, width, 2, dtype=exact) / width))
    cos, sin, (a, b) = angles.cos().to(table), angles.sin().to(table), x[..., :width].chunk(2, -1)
    return torch.cat([a * cos - b * sin, b * cos + a * sin, x[..., width:]], -1).to(x.dtype)


@right("rope")
@right("rope", rotary_dim=16)
def table_in_half(q, k, positions, theta, rotary_dim):
    return [turned(x, positions, theta, rotary_dim, x.dtype) for x in (q, k)]


@right("rope")
@right("rope", dtype="float32")
def exact_angles_in_place(q, k, positions, theta, rotary_dim):
    for x in (q, k):
        x.copy_(turned(x, positions, theta, rotary_dim, exact=torch.float64))


@wrong("rope", "case.style=neox", style="interleaved")
def halves_for_neighbours(q, k, positions, theta, rotary_dim):
    return table_in_half(q, k, positions, theta, rotary_dim)


@wrong("rope", "just below max_position")
def positions_in_16_bits(q, k, positions, theta, rotary_dim):
    return table_in_half(q, k, positions % 65536, theta, rotary_dim)


@wrong("rope", rotary_dim=16)
def whole_head_turned(q, k, positions, theta, rotary_dim):
    return table_in_half(q, k, positions, theta, q.shape[-1])


def by_sequence(q, k, v, new, old, scale, causal, offset=lambda rows, keys: keys - rows):
    parts = []
    for each in zip(q.split(new), k.split(old), v.split(old), strict=True):
        rows, keys = len(each[0]), len(each[1])
        hidden = torch.ones(rows, keys, dtype=torch.bool).triu(1 + offset(rows, keys)) & causal
        parts.append(attend(*(part.transpose(0, 1) for part in each), scale, hidden)[0].transpose(0, 1))
    return torch.cat(parts)


@right("varlen_attention", causal=True, past_tokens=20)
def one_sequence_at_a_time(q, k, v, cu_seqlens_q, cu_seqlens_k, scale, causal):
    return by_sequence(q, k, v, cu_seqlens_q.diff().tolist(), cu_seqlens_k.diff().tolist(), scale, causal)


@right("varlen_attention")
def one_mask_in_half(q, k, v, cu_seqlens_q, cu_seqlens_k, scale):
    rows, keys = (torch.repeat_interleave(each.diff().long()) for each in (cu_seqlens_q, cu_seqlens_k))
    q, k, v = (each.transpose(0, 1) for each in (q, k, v))
    return torch.nn.functional.scaled_dot_product_attention(
        q[None], k[None], v[None], rows[:, None] == keys, scale=scale, enable_gqa=True
    )[0].transpose(0, 1)


@wrong("varlen_attention", causal=True, past_tokens=20)
def mask_from_the_top_left(q, k, v, cu_seqlens_q, cu_seqlens_k, scale, causal):
    return by_sequence(q, k, v, cu_seqlens_q.diff().tolist(), cu_seqlens_k.diff().tolist(), scale, causal, lambda *_: 0)


@wrong("varlen_attention", "different lengths", tokens=48)
def equal_lengths_assumed(q, k, v, cu_seqlens_q, cu_seqlens_k, scale):
    sizes = [len(part) for part in q.tensor_split(len(cu_seqlens_q) - 1)]
    return by_sequence(q, k, v, sizes, sizes, scale, False)


@wrong("varlen_attention", "special_inputs")
def stops_at_an_empty_sequence(q, k, v, cu_seqlens_q, cu_seqlens_k, scale):
    going = (cu_seqlens_q.diff() > 0).cumprod(0).repeat_interleave(cu_seqlens_q.diff().long())
    return one_sequence_at_a_time(q, k, v, cu_seqlens_q, cu_seqlens_k, scale, False) * going[:, None, None]


def store(cache, slots, rows):
    cache.flatten(0, 1)[slots] = rows.to(cache.dtype)


@right("kv_cache_write", kv_dtype="fp8")
def times_the_reciprocal(k, v, k_cache, v_cache, slots, k_scale, v_scale):
    for new, cache, scale in ((k, k_cache, k_scale), (v, v_cache, v_scale)):
        store(cache, slots[slots >= 0], (new.float() * (1 / scale)).clamp(-448, 448)[slots >= 0])


@right("kv_cache_write")
def into_new_caches(k, v, k_cache, v_cache, slots):
    live = slots >= 0
    return [
        cache.flatten(0, 1).index_copy(0, slots[live], new[live]).view(cache.shape)
        for new, cache in ((k, k_cache), (v, v_cache))
    ]


@wrong("kv_cache_write", "slot is -1")
def padding_goes_to_the_last_slot(k, v, k_cache, v_cache, slots):
    store(k_cache, slots, k)
    store(v_cache, slots, v)


@wrong("kv_cache_write", "special_inputs")
def slot_0_taken_for_padding(k, v, k_cache, v_cache, slots):
    return into_new_caches(k, v, k_cache, v_cache, slots - (slots == 0).long())


@wrong("kv_cache_write", "v_cache", kv_dtype="fp8")
def one_scale_for_both(k, v, k_cache, v_cache, slots, k_scale, v_scale):
    times_the_reciprocal(k, v, k_cache, v_cache, slots, k_scale, k_scale)


def merged(a, a_lse, b, b_lse, top, exp=torch.exp, log=torch.log):
    first, second = exp(a_lse - top)[..., None], exp(b_lse - top)[..., None]
    return ((a * first + b * second) / (first + second)).to(a.dtype), top + log(first + second)[..., 0]


@right("merge_attention")
def below_the_maximum(a, a_lse, b, b_lse):
    return merged(a, a_lse, b, b_lse, a_lse.maximum(b_lse))


@right("merge_attention")
def shares_in_half(a, a_lse, b, b_lse):
    first, second = ((one - other).sigmoid()[..., None].to(a.dtype) for one, other in ((a_lse, b_lse), (b_lse, a_lse)))
    return a * first + b * second, a_lse.logaddexp(b_lse)


@wrong("merge_attention", 'case.lse_base="2"')
@right("merge_attention", lse_base="2")
def in_base_2(a, a_lse, b, b_lse):
    return merged(a, a_lse, b, b_lse, a_lse.maximum(b_lse), torch.exp2, torch.log2)


@wrong("merge_attention", "hundreds")
def without_a_maximum(a, a_lse, b, b_lse):
    return merged(a, a_lse, b, b_lse, 0)


@wrong("merge_attention", "saw no key")
def empty_part_gives_nan(a, a_lse, b, b_lse):
    return merged(a, a_lse, b, b_lse, a_lse + (b_lse - a_lse).clamp(min=0))
