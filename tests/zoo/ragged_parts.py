"""The ragged ops straight from their definitions, a token at a time, with a switch for each usual fault."""

import functools
import inspect
import itertools

import torch


def each_token(cu_q_lens, context_lens):
    """(token, sequence, position)"""
    for sequence, (start, end) in enumerate(itertools.pairwise(cu_q_lens.tolist())):
        for token in range(start, end):
            yield token, sequence, int(context_lens[sequence]) - (end - token)


def rows_at(cache, pages, positions):
    positions = torch.as_tensor(list(positions), dtype=torch.int64)
    return cache[pages[positions // cache.shape[1]].long(), positions % cache.shape[1]]


def from_bytes(low, high):
    return (high.int() * 2**24 + low.int() * 2**16).view(torch.float32)


def unsplit(packed):
    """Element 128g + i has its low byte at 256g + i, and its high byte 128 further on."""
    element = torch.arange(packed.shape[-1] // 2)
    low = element // 128 * 256 + element % 128
    return from_bytes(packed[..., low], packed[..., low + 128])


def split(row):
    element, packed = torch.arange(len(row)), torch.empty(2 * len(row), dtype=torch.uint8)
    low = element // 128 * 256 + element % 128
    packed[low], packed[low + 128] = row.contiguous().view(torch.uint8).view(-1, 2).T
    return packed


def with_sink(scores, rows, sinks, acc=0.0, total=0.0, top=-torch.inf):
    sinks, total, top = (torch.as_tensor(each, dtype=scores.dtype).expand(len(scores)) for each in (sinks, total, top))
    largest = torch.cat([scores, sinks[:, None], top[:, None]], 1).amax(1)
    weights, share = (scores - largest[:, None]).exp(), (top - largest).exp()
    return (share[:, None] * acc + weights @ rows) / (share * total + weights.sum(1) + (sinks - largest).exp())[:, None]


def ragged(q, k_cache, v_cache, block_table, context_lens, cu_q_lens, scale, window=None, ahead=0, wide=torch.float32):
    out = torch.empty(q.shape, dtype=wide)
    for token, sequence, position in each_token(cu_q_lens, context_lens):
        seen = range(
            max(0, position + 1 - window) if window else 0, min(position + 1 + ahead, int(context_lens[sequence]))
        )
        k, v = (
            rows_at(cache, block_table[sequence], seen).to(wide).repeat_interleave(q.shape[1] // cache.shape[2], 1)
            for cache in (k_cache, v_cache)
        )
        out[token] = torch.einsum(
            "hn,nhd->hd", (torch.einsum("hd,nhd->hn", q[token].to(wide), k) * scale).softmax(1), v
        )
    return out


def store(cache, rows, block_table, context_lens, cu_q_lens, shift=0):
    for token, sequence, position in each_token(cu_q_lens, context_lens):
        cache[block_table[sequence, position // cache.shape[1]], (position + shift) % cache.shape[1]] = rows[token]
    return cache


def mla(q_nope, q_pe, new_kv_c, new_k_pe, kv_cache, block_table, context_lens, cu_q_lens, scale, wide=torch.float32):
    cache = store(kv_cache.clone(), torch.cat([new_kv_c, new_k_pe], 1), block_table, context_lens, cu_q_lens)
    both = cache[:, :, None]
    out = ragged(torch.cat([q_nope, q_pe], 2), both, both, block_table, context_lens, cu_q_lens, scale, wide=wide)
    return out[..., : q_nope.shape[2]], cache


def swa(q, new_kv, kv_cache, block_table, context_lens, cu_q_lens, scale, window, sinks=None, wide=torch.float32):
    cache = store(kv_cache.clone(), [split(row) for row in new_kv], block_table, context_lens, cu_q_lens)
    out, (total, top) = torch.empty(q.shape, dtype=wide), torch.empty(2, *q.shape[:2], dtype=wide)
    for token, sequence, position in each_token(cu_q_lens, context_lens):
        rows = unsplit(rows_at(cache, block_table[sequence], range(max(0, position + 1 - window), position + 1))).to(
            wide
        )
        scores = q[token].to(wide) @ rows.T * scale
        top[token] = scores.amax(1)
        weights = (scores - top[token, :, None]).exp()
        out[token], total[token] = weights @ rows if sinks is None else with_sink(scores, rows, sinks), weights.sum(1)
    return (out, total, top, cache) if sinks is None else (out, cache)


def merged(
    q, rows_of, sinks, window_acc, window_l, window_m, block_table, context_lens, cu_q_lens, scale, wide=torch.float32
):
    out = torch.empty(q.shape, dtype=wide)
    for token, sequence, _ in each_token(cu_q_lens, context_lens):
        rows = rows_of(token, block_table[sequence]).to(wide)
        out[token] = with_sink(
            q[token].to(wide) @ rows.T * scale,
            rows,
            sinks,
            window_acc[token].to(wide),
            window_l[token],
            window_m[token],
        )
    return out


def hca(q, kv_cache, lens_to_attend, **rest):
    return merged(q, lambda token, pages: unsplit(rows_at(kv_cache, pages, range(lens_to_attend[token]))), **rest)


def csa(q, nope_cache, rope_cache, topk_indices, count_padding=False, choose=list, **rest):
    width = q.shape[2] - 64

    def rows_of(token, pages):
        chosen = choose(index for index in topk_indices[token].tolist() if index >= 0)
        nope, rope = rows_at(nope_cache, pages, chosen), rows_at(rope_cache, pages, chosen)
        scales = 2.0 ** (nope[:, width + torch.arange(width) // 64].double() - 127)
        values = nope[:, :width].view(torch.float8_e4m3fn).double() * scales
        rows = torch.cat([values, from_bytes(rope[:, 64:], rope[:, :64])], 1)
        return torch.nn.functional.pad(rows, (0, 0, 0, count_padding * (topk_indices.shape[1] - len(rows))))

    return merged(q, rows_of, **rest)


ARGUMENTS = {
    "ragged_paged_attention": "q k_cache v_cache window",
    "paged_mla": "q_nope q_pe new_kv_c new_k_pe kv_cache",
    "dsv4_swa": "q new_kv kv_cache window sinks",
    "dsv4_hca": "q kv_cache lens_to_attend sinks window_acc window_l window_m",
    "dsv4_csa": "q nope_cache rope_cache topk_indices sinks window_acc window_l window_m",
}
DEFINITIONS = dict(zip(ARGUMENTS, (ragged, mla, swa, hca, csa), strict=True))


def takes(op):
    """Make a kernel of a function of **arguments: it names those of the op, and rounds its first result."""
    names = f"{ARGUMENTS[op]} block_table context_lens cu_q_lens scale".split()

    def declare(function):
        @functools.wraps(function)
        def kernel(out_dtype, **arguments):
            first, *others = result if isinstance(result := function(**arguments), tuple) else (result,)
            return first.to(getattr(torch, out_dtype)), *others

        kernel.__signature__ = inspect.Signature(
            [inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY) for name in [*names, "out_dtype"]]
        )
        return kernel

    return declare
