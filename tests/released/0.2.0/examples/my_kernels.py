"""Kernels to try the runner on. They import nothing from it."""

import torch


def _attend(q, k_cache, v_cache, pages, length, scale):
    k, v = (cache[pages.long()].flatten(0, 1)[:length].transpose(0, 1).float() for cache in (k_cache, v_cache))
    scores = q.float().unflatten(0, (len(k), -1)) @ k.mT * scale
    return (scores.softmax(-1) @ v).flatten(0, 1)


def paged(q, k_cache, v_cache, block_table, context_lens, scale):
    out = torch.empty_like(q)
    for row, length in enumerate(context_lens.tolist()):
        out[row] = _attend(q[row], k_cache, v_cache, block_table[row], length, scale)
    return out


def paged_whole_tiles(q, k_cache, v_cache, block_table, context_lens, scale, tile=16):
    """Wrong: it forgets the last, partial tile."""
    return paged(q, k_cache, v_cache, block_table, context_lens // tile * tile, scale)


def first_attention(q, k, v, scale):
    """Everyone's first kernel. In bfloat16 it rounds the scores, and has to say so."""
    k, v = (tensor.repeat_interleave(q.shape[1] // k.shape[1], 1) for tensor in (k, v))
    return torch.softmax(q @ k.mT * scale, -1) @ v
