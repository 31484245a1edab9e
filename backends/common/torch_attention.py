"""The attention ops in plain torch, for any torch device."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from runner.core.kernel import kernel
from runner.opspec.expressions import ceil_div

SCORES_AT_A_TIME = 2**24
KEYS_AT_A_TIME = 2**20  # in elements: about what a core's cache holds


def _batch_by_length(k_cache: Tensor, block_table: Tensor, context_lens: Tensor) -> dict[str, Any]:
    """Sequences of one length can share a call, and need no mask."""
    by_length: dict[int, list[int]] = {}
    for sequence, length in enumerate(context_lens.tolist()):
        by_length.setdefault(length, []).append(sequence)
    batches = []
    for length, sequences in by_length.items():
        room = KEYS_AT_A_TIME * (1 if k_cache.device.type == "cpu" else 256)
        size = max(1, room // max(1, length * k_cache[0, 0].numel()))
        for rows in torch.tensor(sequences).to(block_table.device).split(size):
            batches.append((rows, block_table[rows, : ceil_div(length, k_cache.shape[1])].flatten(), length))
    return {"batches": batches}


@kernel(prepare=_batch_by_length)
def paged_decode(
    q: Tensor, k_cache: Tensor, v_cache: Tensor, scale: float, out: Tensor, batches: list[tuple[Tensor, Tensor, int]]
) -> None:
    groups, head_dim = k_cache.shape[2:]
    # The query heads of a group become rows of one head, so that each key is read once.
    q = q.contiguous().unflatten(1, (groups, -1))
    # Every batch is gathered into the same memory, because new memory for each would cost more than the attention.
    room = q.new_empty(2, max(len(pages) for _, pages, _ in batches), *k_cache.shape[1:])
    for rows, pages, length in batches:
        if not length:
            out[rows] = 0
            continue
        if q.requires_grad:  # autograd takes no out=
            room = torch.stack([cache.index_select(0, pages) for cache in (k_cache, v_cache)])
        else:
            for cache, gathered in zip((k_cache, v_cache), room, strict=True):
                torch.index_select(cache, 0, pages, out=gathered[: len(pages)])
        k, v = room[:, : len(pages)].view(2, len(rows), -1, groups, head_dim)[:, :, :length].transpose(2, 3)
        out[rows] = _unmasked(q[rows], k, v, scale).flatten(1, 2).to(out.dtype)


def _unmasked(q: Tensor, k: Tensor, v: Tensor, scale: float) -> Tensor:
    if scale <= 0:  # SDPA takes the scale's root, or applies it after the running maximum
        return scaled_dot_product_attention(-q if scale else q * 0, k, v, scale=-scale or 1.0)
    return scaled_dot_product_attention(q, k, v, scale=scale)


def visible_keys(rows: slice, q_len: int, kv_len: int, causal: bool, window: int | None, like: Tensor) -> Tensor:
    """[rows, kv_len]: the mask, aligned to the bottom right."""
    positions = torch.arange(kv_len - q_len, kv_len, device=like.device)[rows, None]
    behind = positions - torch.arange(kv_len, device=like.device)
    return (behind >= (0 if causal else -kv_len - q_len)) & (behind < (window or kv_len))


def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    scale: float,
    causal: bool,
    window: int | None,
    bias: Tensor | None,
    return_lse: bool,
    layout: str,
    out_dtype: str,
) -> Tensor | tuple[Tensor, Tensor]:
    out = target = q.new_empty(q.shape, dtype=getattr(torch, out_dtype))
    if layout == "NHD":
        q, k, v, target = (tensor.transpose(1, 2) for tensor in (q, k, v, out))
    # SDPA's CPU kernel assumes that the last stride is 1.
    q, k, v = (tensor if tensor.stride(-1) == 1 else tensor.contiguous() for tensor in (q, k, v))
    batch, heads, q_len, _ = q.shape
    groups, kv_len = k.shape[1:3]
    lse = q.new_zeros((batch, heads, q_len), dtype=torch.float32) if return_lse else None

    masked = window is not None or bias is not None
    if not kv_len:
        target.zero_()
    elif lse is None and not masked and (not causal or q_len == 1):
        folded = q.reshape(batch, groups, -1, q.shape[-1])
        return _as_result(_unmasked(folded, k, v, scale).reshape(target.shape), layout, out)
    elif lse is None and not masked and q_len == kv_len and scale > 0:
        attended = scaled_dot_product_attention(q, k, v, is_causal=True, scale=scale, enable_gqa=heads > groups)
        return _as_result(attended, layout, out)
    else:
        k, v = k.float(), v.float()
        for rows in tiles_of_rows(q, kv_len):
            scores = grouped_product(q[:, :, rows].float(), k.mT).mul_(scale)
            if bias is not None:
                scores += bias[:, :, rows]
            part, part_lse = softmax_times_values(scores, visible_keys(rows, q_len, kv_len, causal, window, q), v)
            target[:, :, rows] = part
            if lse is not None:
                lse[:, :, rows] = part_lse
    return out if lse is None else (out, lse)


def _as_result(attended: Tensor, layout: str, out: Tensor) -> Tensor:
    """Without a copy, unless the result has a dtype of its own."""
    return (attended.transpose(1, 2) if layout == "NHD" else attended).to(out.dtype)


def tiles_of_rows(q: Tensor, kv_len: int) -> list[slice]:
    batch, heads, q_len, _ = q.shape
    size = max(1, SCORES_AT_A_TIME // (batch * heads * kv_len))
    return [slice(start, start + size) for start in range(0, q_len, size)]


def grouped_product(left: Tensor, right: Tensor) -> Tensor:
    """[B, H, R, X] times [B, G, X, Y], without repeating the G matrices."""
    batch, heads, rows, inner = left.shape
    return (left.reshape(batch, right.shape[1], -1, inner) @ right).view(batch, heads, rows, -1)


def softmax_times_values(scores: Tensor, visible: Tensor, v: Tensor) -> tuple[Tensor, Tensor]:
    """The output and LSE, from float32 scores that it overwrites. A row that sees nothing gives zeros."""
    top = scores.masked_fill_(~visible, -torch.inf).detach().amax(-1, keepdim=True).nan_to_num_(neginf=0)
    weights = scores.sub_(top).exp_()
    total = weights.sum(-1, keepdim=True)
    total = total.masked_fill(total == 0, 1)
    return grouped_product(weights, v) / total, (top + total.log()).squeeze(-1)
