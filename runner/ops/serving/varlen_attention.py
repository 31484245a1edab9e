"""Attention within each sequence, where the tokens of all sequences lie end to end."""

import torch
from torch import Tensor


def reference(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    cu_seqlens_q: Tensor,
    cu_seqlens_k: Tensor,
    scale: float,
    causal: bool,
    window: int | None,
    softcap: float | None,
) -> Tensor:
    group, results = q.shape[1] // k.shape[1], []
    past = (each.repeat_interleave(group, 1).split(cu_seqlens_k.diff().tolist()) for each in (k, v))
    for parts in (each for each in zip(q.split(cu_seqlens_q.diff().tolist()), *past, strict=True) if len(each[0])):
        rows, keys, values = (each.float().transpose(0, 1) for each in parts)
        scores = rows @ keys.mT * scale
        scores = softcap * (scores / softcap).tanh() if softcap else scores
        places = torch.arange(keys.shape[1], device=q.device)
        behind = places[-rows.shape[1] :, None] - places
        hidden = ((behind < 0) & causal) | (behind >= (window or len(places)))
        results.append((scores.masked_fill(hidden, -torch.inf).softmax(-1) @ values).transpose(0, 1))
    return torch.cat(results).to(q.dtype)


def make(batch: int, tokens: int, past_tokens: int, probe: str | None) -> dict[str, Tensor]:
    def offsets(total: int) -> Tensor:
        if not probe:
            return torch.arange(batch + 1) * total // batch
        ends = torch.randint(total + 1, (batch + 1,)).sort().values
        if probe == "empty":
            ends = ends[torch.arange(batch + 1) // 2 * 2]
        ends[0], ends[1:2], ends[-1] = 0, 0 if probe == "empty" else ends[1], total
        return ends

    new = offsets(tokens)
    return {"cu_seqlens_q": new, "cu_seqlens_k": new + offsets(past_tokens)}
