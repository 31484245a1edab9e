import itertools
import math
from collections.abc import Iterator

import torch

from runner.inputs.draw import Tensors
from runner.numerics.budget import Expected, common_gain
from runner.numerics.formats import Arithmetic
from runner.ops.attention.inputs import heads_first
from runner.ops.attention.shape import Attention
from runner.ops.common.softmax_reference import TILE, Softmax


def reference(shape: Attention, tensors: Tensors, arithmetic: Arithmetic, device: str) -> dict[str, Expected]:
    softmax = Softmax.of(arithmetic, shape.softmax_scale, tensors["q"], tensors["k"])
    groups = (shape.num_kv_heads, shape.group_size)
    q, k, v = (heads_first(shape, tensors[name]) for name in "qkv")
    out = Expected.unjudged(tensors["q"].shape, 0.0, common_gain(arithmetic, shape.kv_len))
    lse = Expected.unjudged(q.shape[:3], math.nan)
    targets = [heads_first(shape, out.value), heads_first(shape, out.budget), lse.value, lse.budget]

    for sequences, heads, rows in _tiles(shape):
        positions = torch.arange(shape.q_len, device=device)[rows, None] + shape.kv_len - shape.q_len
        start = max(0, int(positions[0]) - shape.window + 1) if shape.window else 0
        stop = int(positions[-1]) + 1 if shape.causal else shape.kv_len
        if start >= stop:
            continue
        # The query heads of a group share their keys, so they count as further rows.
        at = (sequences, heads, slice(None), rows)
        bias = tensors["bias"].unflatten(1, groups)[at][..., start:stop] if shape.bias else None
        visible = _visible(shape, positions.repeat(shape.group_size, 1), torch.arange(start, stop, device=device))
        part, part_lse, _, _ = softmax.attend(
            q.unflatten(1, groups)[at].flatten(2, 3).to(device),
            k[sequences, heads, start:stop].to(device),
            v[sequences, heads, start:stop].to(device),
            visible,
            None if bias is None else bias.flatten(2, 3).to(device),
        )
        parts = (part.value, part.budget, part_lse.value, part_lse.budget)
        for target, values in zip(targets, parts, strict=True):
            target.unflatten(1, groups)[at] = values.unflatten(2, (shape.group_size, -1)).cpu()
    return {"out": out, "lse": lse} if shape.return_lse else {"out": out}


def _visible(shape: Attention, positions: torch.Tensor, keys: torch.Tensor) -> torch.Tensor | None:
    visible = keys <= positions if shape.causal else None
    if shape.window:
        recent = keys > positions - shape.window
        return recent if visible is None else visible & recent
    return visible


def _tiles(shape: Attention) -> Iterator[tuple[slice, ...]]:
    """Slices of sequences, KV heads and query rows, each with about TILE scores."""
    room = max(1, TILE // (shape.group_size * max(shape.kv_len, shape.head_dim)))
    slices = []
    for count in (shape.q_len, shape.num_kv_heads, shape.batch):
        slices.append([slice(start, start + room) for start in range(0, count, room)])
        room = max(1, room // count)
    return itertools.product(*reversed(slices))
