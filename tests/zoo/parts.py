"""The plain float32 pieces that zoo kernels are put together from."""

import torch

RAGGED = {"context_len": [300, 17, 128, 64]}


def tokens(cache, pages, length):
    """[G, length, D]"""
    return cache[pages[: -(-length // cache.shape[1])].long()].flatten(0, 1)[:length].transpose(0, 1)


def softmax_product(q, k, v, scale):
    return torch.softmax(q.float() @ k.float().mT * scale, -1) @ v.float()


def decode(q, k_cache, v_cache, block_table, context_lens, scale, attend=softmax_product, length_of=int):
    """Calls `attend` for each sequence with q [G, R, D] and k, v [G, length, D]."""
    out = torch.zeros(q.shape, dtype=q.dtype)
    for row, length in enumerate(context_lens.tolist()):
        if length:
            k, v = (tokens(cache, block_table[row], length_of(length)) for cache in (k_cache, v_cache))
            out[row] = attend(q[row].unflatten(0, (len(k), -1)), k, v, scale).flatten(0, 1)
    return out


def paged(attend):
    """Make a paged_decode kernel of the arithmetic for one sequence."""

    def kernel(q, k_cache, v_cache, block_table, context_lens, scale):
        return decode(q, k_cache, v_cache, block_table, context_lens, scale, attend)

    kernel.__name__, kernel.__module__ = attend.__name__, attend.__module__
    return kernel


def spread(q, kv):
    return kv.repeat_interleave(q.shape[1] // kv.shape[1], 1)


def scores_of(q, k, scale):
    return q.float() @ spread(q, k).float().mT * scale


def visible(q, k, causal=False, window=None):
    behind = torch.arange(k.shape[2] - q.shape[2], k.shape[2])[:, None] - torch.arange(k.shape[2])
    return ((behind >= 0) | (not causal)) & (behind < (window or 2**30))


def finish(scores, mask, q, v):
    weights = scores.masked_fill(~mask, -torch.inf).softmax(-1).masked_fill(~mask, 0)
    return (weights @ spread(q, v).float()).to(q.dtype)


def online(scores, v, tile, weights=torch.float32, sums=torch.float32, guard=True):
    """Flash attention's recurrence. Gives the output and the LSE."""
    top = torch.full((*scores.shape[:-1], 1), -torch.inf)
    total, acc = torch.zeros_like(top), 0
    for part, values in zip(scores.split(tile, -1), v.float().split(tile, -2), strict=True):
        new_top = torch.maximum(top, part.amax(-1, keepdim=True))
        base = new_top.nan_to_num(neginf=0) if guard else new_top
        p, shrink = (part - base).exp(), (top - base).exp()
        total = total * shrink + p.sum(-1, keepdim=True)
        acc = (acc * shrink + p.to(weights).float() @ values).to(sums).float()
        top = new_top
    return acc / total.clamp(min=1e-30), (top + total.log())[..., 0]


def by_group(a, b, group_sizes, product):
    return torch.cat([product(rows, weights) for rows, weights in zip(a.split(group_sizes.tolist()), b, strict=True)])


def matmul(a, b):
    return (a.float() @ b.float()).to(a.dtype)


def mqa_logits(
    q, k_cache, k_scale, weights, block_table, context_lens, weigh=lambda w, s: (w[..., None] * s.relu()).sum(1)
):
    out = torch.full((*q.shape[:2], block_table.shape[1] * k_cache.shape[1]), torch.nan)
    for row, length in enumerate(context_lens.tolist()):
        keys, scales = (each[block_table[row].long()].flatten(0, 1)[:length] for each in (k_cache.float(), k_scale))
        out[row, :, :length] = weigh(weights[row], q[row].float() @ keys.T) * scales
    return out
