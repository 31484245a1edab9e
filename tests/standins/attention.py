"""The arithmetic behind the stand-in attention libraries, on host tensors with heads first."""

import torch


def attend(q, k, v, scale, hidden=None, bias=0, softcap=0.0):
    """[..., H, Lq, D] over [..., G, Lk, D]. Gives the output and the LSE; a row that sees nothing gives zeros."""
    k, v = (tensor.float().repeat_interleave(q.shape[-3] // tensor.shape[-3], -3) for tensor in (k, v))
    scores = q.float() @ k.mT * scale
    scores = (softcap * (scores / softcap).tanh() if softcap else scores) + bias
    if hidden is not None:
        scores = scores.masked_fill(hidden, -torch.inf)
    weights = scores.softmax(-1).masked_fill(scores == -torch.inf, 0)
    return (weights @ v).to(q.dtype), scores.logsumexp(-1)


def attend_paged(q, k_cache, v_cache, table, lengths, scale, softcap=0.0):
    """[B, H, D] over caches [N, P, G, D]."""
    rows = []
    for query, pages, length in zip(q, table, lengths, strict=True):
        k, v = (cache[pages.long()].flatten(0, 1)[:length].transpose(0, 1) for cache in (k_cache, v_cache))
        rows.append(attend(query[:, None], k, v, scale, softcap=softcap)[0][:, 0])
    return torch.stack(rows)
