"""The attention ops in plain torch, for any torch device."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from backends.common.score_options import ScoreOptions
from runner.core.kernel import kernel
from runner.opspec.expressions import ceil_div

SCORES_AT_A_TIME = 2**24
KEYS_AT_A_TIME = 2**20  # in elements: about what a core's cache holds


def _batch_by_length(k_cache: Tensor, block_table: Tensor, context_lens: Tensor) -> dict[str, Any]:
    """Sequences of one length can share a call, and need no mask."""
    # cuDNN would build a plan for each length, which takes up to half a second. The flag lasts only for this kernel.
    torch.backends.cuda.enable_cudnn_sdp(False)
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
    q: Tensor,
    k_cache: Tensor,
    v_cache: Tensor,
    scale: float,
    out: Tensor,
    batches: list[tuple[Tensor, Tensor, int]],
    window: int | None = None,
    softcap: float | None = None,
    alibi_slopes: Tensor | None = None,
    sinks: Tensor | None = None,
    k_scale: Tensor | None = None,
    v_scale: Tensor | None = None,
    head_dim_v: int | None = None,
) -> None:
    if (options := ScoreOptions(softcap, alibi_slopes, sinks, k_scale, v_scale)) or window or head_dim_v:
        for rows, pages, length in batches:
            keys = slice(max(0, length - (window or length)), length)
            k, v = (
                gathered(cache, pages).unflatten(0, (len(rows), -1)).flatten(1, 2)[:, keys].transpose(1, 2)
                for cache in (k_cache, v_cache)
            )
            out[rows] = attend(q[rows][:, :, None], k, v, scale, False, None, None, options)[0][:, :, 0].to(out.dtype)
        return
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
            for cache, own in zip((k_cache, v_cache), room, strict=True):
                torch.index_select(cache, 0, pages, out=own[: len(pages)])
        k, v = room[:, : len(pages)].view(2, len(rows), -1, groups, head_dim)[:, :, :length].transpose(2, 3)
        out[rows] = _unmasked(q[rows], k, v, scale).flatten(1, 2).to(out.dtype)


def gathered(cache: Tensor, indices: Tensor | tuple[Tensor, Tensor]) -> Tensor:
    """Not every device can index FP8."""
    return (cache.view(torch.int8) if cache.element_size() == 1 else cache)[indices]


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
    softcap: float | None = None,
    alibi_slopes: Tensor | None = None,
    sinks: Tensor | None = None,
    k_scale: Tensor | None = None,
    v_scale: Tensor | None = None,
    head_dim_v: int | None = None,
) -> Tensor | tuple[Tensor, Tensor]:
    if layout == "NHD":
        q, k, v = (tensor.transpose(1, 2) for tensor in (q, k, v))
    # SDPA's CPU kernel assumes that the last stride is 1.
    q, k, v = (tensor if tensor.stride(-1) == 1 else tensor.contiguous() for tensor in (q, k, v))
    (batch, heads, q_len, _), (groups, kv_len) = q.shape, k.shape[1:3]
    options = ScoreOptions(softcap, alibi_slopes, sinks, k_scale, v_scale)
    is_plain = kv_len and not (return_lse or window or bias is not None or options)
    if is_plain and (not causal or q_len == 1):
        out = _unmasked(q.reshape(batch, groups, -1, q.shape[-1]), k, v, scale).reshape(batch, heads, q_len, -1)
    elif is_plain and q_len == kv_len and scale > 0:
        out = scaled_dot_product_attention(q, k, v, is_causal=True, scale=scale, enable_gqa=heads > groups)
    else:
        out, lse = attend(q, k, v, scale, causal, window, bias, options)
    out = (out.transpose(1, 2) if layout == "NHD" else out).to(getattr(torch, out_dtype))
    return (out, lse) if return_lse else out


def attend(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    scale: float,
    causal: bool,
    window: int | None,
    bias: Tensor | None,
    options: ScoreOptions,
) -> tuple[Tensor, Tensor]:
    """The output and the LSE in float32, from tensors that have their heads first."""
    q_len, kv_len = q.shape[2], k.shape[2]
    out, lse = (q.new_zeros(*q.shape[:3], *more, dtype=torch.float32) for more in (v.shape[3:], ()))
    k, v = options.widened(k, v)
    keys = torch.arange(kv_len, device=q.device)
    if kv_len:
        for rows in tiles_of_rows(q, kv_len):
            scores = grouped_product(q[:, :, rows].float(), k.mT).mul_(scale)
            if options:
                scores = options.applied(
                    scores, torch.arange(kv_len - q_len, kv_len, device=q.device)[rows, None] - keys
                )
            if bias is not None:
                scores += bias[:, :, rows]
            visible = visible_keys(rows, q_len, kv_len, causal, window, q)
            out[:, :, rows], lse[:, :, rows] = options.with_sinks(*softmax_times_values(scores, visible, v))
    return out, lse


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
