"""out = softmax(q·k × scale + bias) @ v, over the keys that the mask allows."""

import itertools
import math
from collections.abc import Iterator

import torch
from torch import Tensor

from runner.inputs.draw import BLEND, Draw, Mistake, Probe, Tensors
from runner.numerics.budget import Expected, common_gain
from runner.numerics.formats import Arithmetic
from runner.ops.attention.softmax_probes import Recipe, softmax_probes, without_scale
from runner.ops.attention.softmax_reference import TILE, Softmax
from runner.opspec.shape import Shape


def heads_first(shape: Shape, tensor: Tensor) -> Tensor:
    return tensor.transpose(1, 2) if shape.layout == "NHD" else tensor


def probes(shape: Shape, arithmetic: Arithmetic, blended: bool) -> list[Probe]:
    found = softmax_probes(shape, shape.kv_len, arithmetic, blended)
    if (shape.causal or shape.window) and not blended:
        found.append(Probe("masked_keys", note="when masked keys have overwhelming logits"))
    return found


def fill(shape: Shape, tensors: Tensors, draw: Draw) -> None:
    for tensor in tensors.values():
        draw.fill_normal(tensor)
    if not shape.kv_len:
        return
    recipe = Recipe(shape, shape.batch * shape.num_heads * shape.q_len, shape.kv_len, draw)
    if draw.probe.check in ("masked_keys", BLEND):
        positions = torch.arange(shape.kv_len - shape.q_len, shape.kv_len).repeat(shape.batch * shape.num_heads)
        recipe.make_masked_keys_loud(positions, shape.causal, shape.window)
    recipe.q.apply(heads_first(shape, tensors["q"]), shape.batch, shape.num_heads, shape.q_len)
    recipe.k.apply(heads_first(shape, tensors["k"]), shape.kv_len)
    recipe.v.apply(heads_first(shape, tensors["v"]), shape.kv_len)
    if shape.bias:
        tensors["bias"].mul_(recipe.bias_gain)


def mistakes(shape: Shape, tensors: Tensors) -> Iterator[Mistake]:
    if shape.bias:
        yield "bias added before scaling", shape, tensors | {"bias": tensors["bias"].double() * shape.softmax_scale}
        yield "no bias", shape.changed(bias=False), tensors
    if shape.causal and shape.q_len < shape.kv_len:
        front = {name: heads_first(shape, heads_first(shape, tensors[name])[:, :, : shape.q_len]) for name in "kv"}
        yield "a causal mask aligned to the top left", shape.changed(kv_len=shape.q_len), tensors | front
    if shape.window:
        yield "a window one key too wide", shape.changed(window=shape.window + 1), tensors
    yield from without_scale(shape, tensors)


def expected(shape: Shape, tensors: Tensors, arithmetic: Arithmetic, device: str) -> dict[str, Expected]:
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
    return {"out": out, "lse": lse.unless_nan()} if shape.return_lse else {"out": out}


def _visible(shape: Shape, positions: torch.Tensor, keys: torch.Tensor) -> torch.Tensor | None:
    visible = keys <= positions if shape.causal else None
    if shape.window:
        recent = keys > positions - shape.window
        return recent if visible is None else visible & recent
    return visible


def _tiles(shape: Shape) -> Iterator[tuple[slice, ...]]:
    """Slices of sequences, KV heads and query rows, each with about TILE scores."""
    room = max(1, TILE // (shape.group_size * max(shape.kv_len, shape.head_dim)))
    slices = []
    for count in (shape.q_len, shape.num_kv_heads, shape.batch):
        slices.append([slice(start, start + room) for start in range(0, count, room)])
        room = max(1, room // count)
    return itertools.product(*reversed(slices))
