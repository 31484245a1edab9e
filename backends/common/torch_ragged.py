"""The ragged paged ops in plain torch, for any torch device. They differ only in which rows they read, and how."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from backends.common.score_options import ScoreOptions
from backends.common.torch_attention import SCORES_AT_A_TIME, attend, gathered
from backends.common.torch_mqa import widen_e4m3
from runner.core.kernel import kernel

ROPE_DIM = SCALE_BLOCK = 64  # of DeepSeek-V4's FP8 cache
SPARSE_TOKENS_AT_A_TIME = 8


@dataclass(frozen=True)
class Sequence:
    pages: Tensor
    start: int  # of its new tokens, among all
    count: int
    length: int

    def blocks(self, size: int) -> Iterator[tuple[slice, int]]:
        """Its new tokens in slices of `size`, each with the position of its first token."""
        for offset in range(0, self.count, size):
            tokens = slice(self.start + offset, self.start + min(offset + size, self.count))
            yield tokens, self.length - self.count + offset

    def slots(self, positions: Tensor, block_size: int) -> tuple[Tensor, Tensor]:
        return self.pages[positions // block_size], positions % block_size

    def span(self, first: int, end: int) -> Tensor:
        return torch.arange(first, end, device=self.pages.device)


def _sequences(block_table: Tensor, context_lens: Tensor, cu_q_lens: Tensor) -> dict[str, Any]:
    parts = zip(block_table.long(), cu_q_lens.tolist(), cu_q_lens.diff().tolist(), context_lens.tolist(), strict=False)
    return {"sequences": [Sequence(*part) for part in parts]}


@dataclass(frozen=True)
class Partial:
    """An unnormalised float32 result: weights are relative to `top`, and add up to `total`."""

    sums: Tensor
    total: Tensor
    top: Tensor

    @classmethod
    def of(cls, scores: Tensor, visible: Tensor, values: Tensor) -> "Partial":
        top = scores.masked_fill_(~visible, -torch.inf).detach().amax(-1)
        weights = scores.sub_(top.nan_to_num(neginf=0)[..., None]).exp_()
        return cls(weights @ values, weights.sum(-1), top)

    def merged(self, sinks: Tensor, other: "Partial | None" = None) -> Tensor:
        parts = [self, other] if other else [self]
        top = torch.stack([sinks.expand_as(self.top), *(part.top for part in parts)]).amax(0)
        sums, total = torch.zeros_like(self.sums), (sinks - top).exp()
        for part in parts:
            share = (part.top - top).exp()
            sums, total = sums + share[..., None] * part.sums, total + share * part.total
        return sums / total[..., None]


def _causal(
    q: Tensor,
    sequences: list[Sequence],
    block_size: int,
    read: Callable[[tuple[Tensor, Tensor]], tuple[Tensor, Tensor]],
    scale: float,
    window: int | None = None,
    ends: Tensor | None = None,
) -> Iterator[tuple[slice, Partial]]:
    """`read` gives float32 keys and values [G, n, D]. A token sees up to its position, or else up to its `ends`."""
    for sequence in (each for each in sequences if each.count):
        first = max(0, sequence.length - sequence.count + 1 - window) if window else 0
        keys = sequence.span(first, sequence.length)
        k, v = read(sequence.slots(keys, block_size))
        for tokens, position in sequence.blocks(max(1, SCORES_AT_A_TIME // (q.shape[1] * len(keys)))):
            rows = q[tokens].float().unflatten(1, (len(k), -1)).transpose(0, 1)
            count, group = rows.shape[1:3]
            end = (sequence.span(position + 1, position + count + 1) if ends is None else ends[tokens])[:, None]
            visible = (keys < end) & (keys >= end - (window or sequence.length))
            part = Partial.of((rows.flatten(1, 2) @ k.mT).mul_(scale), visible.repeat_interleave(group, 0), v)
            fields = (part.sums, part.total, part.top)
            yield tokens, Partial(*(each.unflatten(1, (count, group)).transpose(0, 1).flatten(1, 2) for each in fields))


def _store(cache: Tensor, rows: Tensor, sequences: list[Sequence]) -> None:
    for each in sequences:
        slots = each.slots(each.span(each.length - each.count, each.length), cache.shape[1])
        cache[slots] = rows[each.start : each.start + each.count]


def _from_bytes(low: Tensor, high: Tensor) -> Tensor:
    return ((high.to(torch.int32) << 24) | (low.to(torch.int32) << 16)).view(torch.float32)


def _split_reader(cache: Tensor) -> Callable[[tuple[Tensor, Tensor]], tuple[Tensor, Tensor]]:
    def read(slots: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
        rows = _from_bytes(*cache[slots].unflatten(-1, (-1, 2, 128)).unbind(-2)).flatten(-2)[None]
        return rows, rows

    return read


@kernel(prepare=_sequences)
def ragged_paged_attention(
    q: Tensor,
    k_cache: Tensor,
    v_cache: Tensor,
    scale: float,
    window: int | None,
    sequences: list[Sequence],
    out: Tensor,
    softcap: float | None = None,
    alibi_slopes: Tensor | None = None,
    sinks: Tensor | None = None,
    k_scale: Tensor | None = None,
    v_scale: Tensor | None = None,
    head_dim_v: int | None = None,
) -> None:
    options = ScoreOptions(softcap, alibi_slopes, sinks, k_scale, v_scale)
    for each in (each for each in sequences if each.count):
        first = max(0, each.length - each.count + 1 - window) if window else 0
        slots, tokens = (
            each.slots(each.span(first, each.length), k_cache.shape[1]),
            slice(each.start, each.start + each.count),
        )
        rows, k, v = (
            part.transpose(0, 1)[None] for part in (q[tokens], gathered(k_cache, slots), gathered(v_cache, slots))
        )
        out[tokens] = attend(rows, k, v, scale, True, window, None, options)[0][0].transpose(0, 1)


@kernel(prepare=_sequences)
def paged_mla(
    q_nope: Tensor,
    q_pe: Tensor,
    new_kv_c: Tensor,
    new_k_pe: Tensor,
    kv_cache: Tensor,
    scale: float,
    sequences: list[Sequence],
    out: Tensor,
) -> None:
    def read(slots: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
        rows = kv_cache[slots].float()[None]
        return rows, rows[..., : q_nope.shape[-1]]

    _store(kv_cache, torch.cat([new_kv_c, new_k_pe], -1), sequences)
    for tokens, part in _causal(torch.cat([q_nope, q_pe], -1), sequences, kv_cache.shape[1], read, scale):
        out[tokens] = part.sums / part.total[..., None]


@kernel(prepare=_sequences)
def dsv4_hca(
    q: Tensor,
    kv_cache: Tensor,
    lens_to_attend: Tensor,
    sinks: Tensor,
    window_acc: Tensor,
    window_l: Tensor,
    window_m: Tensor,
    scale: float,
    sequences: list[Sequence],
    out: Tensor,
) -> None:
    for tokens, part in _causal(q, sequences, kv_cache.shape[1], _split_reader(kv_cache), scale, ends=lens_to_attend):
        out[tokens] = part.merged(sinks, Partial(window_acc[tokens], window_l[tokens], window_m[tokens]))


@kernel(prepare=_sequences)
def dsv4_swa(
    q: Tensor,
    new_kv: Tensor,
    kv_cache: Tensor,
    sinks: Tensor | None,
    window: int,
    scale: float,
    sequences: list[Sequence],
    out: Tensor,
) -> Tensor | tuple[Tensor, Tensor, Tensor]:
    words = new_kv.view(torch.int16).unflatten(-1, (-1, 1, 128))
    _store(kv_cache, torch.cat([words & 0xFF, (words >> 8) & 0xFF], -2).flatten(1).to(torch.uint8), sequences)
    total, top = (q.new_empty(q.shape[:2], dtype=torch.float32) for _ in range(2))
    for tokens, part in _causal(q, sequences, kv_cache.shape[1], _split_reader(kv_cache), scale, window):
        out[tokens] = part.sums if sinks is None else part.merged(sinks)
        total[tokens], top[tokens] = part.total, part.top
    return (out, total, top) if sinks is None else out


@kernel(prepare=_sequences)
def dsv4_csa(
    q: Tensor,
    nope_cache: Tensor,
    rope_cache: Tensor,
    topk_indices: Tensor,
    sinks: Tensor,
    window_acc: Tensor,
    window_l: Tensor,
    window_m: Tensor,
    scale: float,
    sequences: list[Sequence],
    out: Tensor,
) -> None:
    width = q.shape[-1] - ROPE_DIM
    for sequence in sequences:
        for tokens, _ in sequence.blocks(SPARSE_TOKENS_AT_A_TIME):
            chosen = topk_indices[tokens]
            # Padding reads the sequence's first row, which always exists, and is then masked.
            slots = sequence.slots(chosen.clamp(min=0).long(), nope_cache.shape[1])
            nope, rope = nope_cache[slots], rope_cache[slots]
            scales = (nope[..., width : width + width // SCALE_BLOCK].to(torch.int32) << 23).view(torch.float32)
            values = widen_e4m3(nope[..., :width].view(torch.int8)).unflatten(-1, (-1, SCALE_BLOCK)) * scales[..., None]
            rows = torch.cat([values.flatten(-2), _from_bytes(rope[..., ROPE_DIM:], rope[..., :ROPE_DIM])], -1)
            part = Partial.of((q[tokens].float() @ rows.mT).mul_(scale), (chosen >= 0)[:, None], rows)
            out[tokens] = part.merged(sinks, Partial(window_acc[tokens], window_l[tokens], window_m[tokens]))
