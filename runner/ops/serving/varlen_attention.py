"""Attention within each sequence, where the tokens of all sequences lie end to end."""

import torch
from torch import Tensor

PADDING = 7  # tokens, or one more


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
    past = (_sequences(each.repeat_interleave(group, 1), cu_seqlens_k) for each in (k, v))
    for parts in (each for each in zip(_sequences(q, cu_seqlens_q), *past, strict=True) if len(each[0])):
        rows, keys, values = (each.float().transpose(0, 1) for each in parts)
        scores = rows @ keys.mT * scale
        scores = softcap * (scores / softcap).tanh() if softcap else scores
        places = torch.arange(keys.shape[1], device=q.device)
        behind = places[-rows.shape[1] :, None] - places
        hidden = ((behind < 0) & causal) | (behind >= (window or len(places)))
        results.append((scores.masked_fill(hidden, -torch.inf).softmax(-1) @ values).transpose(0, 1))
    padding = q.new_zeros(len(q) - sum(map(len, results)), *q.shape[1:], dtype=torch.float32)
    return torch.cat([*results, padding]).to(q.dtype)


def _sequences(tokens: Tensor, offsets: Tensor) -> tuple[Tensor, ...]:
    lengths = offsets.diff().tolist()
    return tokens[: sum(lengths)].split(lengths)


def undefined(q: Tensor, k: Tensor, cu_seqlens_q: Tensor, cu_seqlens_k: Tensor) -> dict[str, Tensor]:
    """A server pads its batch, so tokens may follow the last sequence."""
    queries, keys = torch.arange(len(q)) >= cu_seqlens_q[-1], torch.arange(len(k)) >= cu_seqlens_k[-1]
    return {"q": queries, "out": queries, "k": keys, "v": keys}


def make(batch: int, tokens: int, past_tokens: int, probe: str | None) -> dict[str, Tensor]:
    def offsets(total: int) -> Tensor:
        if probe in (None, "padded"):
            return torch.arange(batch + 1) * total // batch
        ends = torch.randint(total + 1, (batch + 1,)).sort().values
        if probe == "empty":
            ends = ends[torch.arange(batch + 1) // 2 * 2]
        ends[0], ends[1:2], ends[-1] = 0, 0 if probe == "empty" else ends[1], total
        return ends

    new, past = offsets(tokens - (probe == "padded") * min(PADDING, tokens // 2)), offsets(past_tokens)
    if probe == "padded" and batch and new.diff()[-1] > 1 and (new + past).diff()[-1] % 2 == 0:
        new[-1] -= 1  # with an odd number of keys, no tile ends where the last sequence does
    return {"cu_seqlens_q": new, "cu_seqlens_k": new + past}
