"""out = softmax(q·k × scale + bias) @ v, over the keys that the mask allows."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor

from runner.numerics.budget import Expected, common_gain
from runner.numerics.formats import Arithmetic
from runner.numerics.tiles import at_a_time
from runner.ops.attention.mistakes import MOST_ELEMENTS, usual_mistakes
from runner.ops.attention.options import dequantised, drawing, option_mistakes, option_probes, softmax_of
from runner.ops.attention.softmax_gradients import Gradient, attention_gradients
from runner.ops.attention.softmax_probes import MASKED_KEYS, Recipe, softmax_probes
from runner.ops.attention.softmax_reference import TILE, Softmax, stalled_denominator
from runner.ops.builders.hand_derived import HandDefinition
from runner.ops.builders.shared import ShapeMistake
from runner.ops.draw import BLEND, Draw, Probe, Tensors
from runner.ops.patterns import hiding_masks
from runner.opspec.shape import Shape

MASKING_BIAS = Probe("masked_keys", "when whole tiles of the bias are minus infinity", variant=1)


def heads_first(shape: Shape, tensor: Tensor) -> Tensor:
    return tensor.transpose(1, 2) if shape.layout == "NHD" else tensor


def probes(shape: Shape, arithmetic: Arithmetic, blended: bool) -> list[Probe]:
    found = softmax_probes(shape, shape.kv_len, arithmetic, blended) + option_probes(shape, blended)
    if (shape.causal or shape.window) and not blended:
        found.append(MASKED_KEYS)
    if shape.bias and not blended:
        found.append(MASKING_BIAS)
    return found


def fill(shape: Shape, tensors: Tensors, draw: Draw) -> None:
    with drawing(shape, tensors, draw, ("k", "v"), min(shape.kv_len, shape.window or shape.kv_len)) as wide:
        _fill_wide(shape, wide, draw)


def _fill_wide(shape: Shape, tensors: Tensors, draw: Draw) -> None:
    for name in filter(tensors.__contains__, ("q", "k", "v", "bias")):
        draw.fill_normal(tensors[name])
    if not shape.kv_len:
        return
    recipe = Recipe(shape, shape.batch * shape.num_heads * shape.q_len, shape.kv_len, draw)
    positions = torch.arange(shape.kv_len - shape.q_len, shape.kv_len).repeat(shape.batch * shape.num_heads)
    if draw.probe == MASKING_BIAS:
        # Each row keeps the key at its own position, which no other mask hides.
        masks, others = hiding_masks(shape.kv_len), torch.arange(shape.kv_len) != positions.clamp(min=0)[:, None]
        hidden = masks[torch.arange(len(positions)) % len(masks)] & others
        tensors["bias"].masked_fill_(hidden.view(tensors["bias"].shape), -math.inf)
    elif draw.probe.check in ("masked_keys", BLEND):
        recipe.make_masked_keys_loud(positions, shape.causal, shape.window)
    recipe.q.apply(heads_first(shape, tensors["q"]), shape.batch, shape.num_heads, shape.q_len)
    recipe.k.apply(heads_first(shape, tensors["k"]), shape.kv_len)
    recipe.v.apply(heads_first(shape, tensors["v"]), shape.kv_len)
    if shape.bias:
        tensors["bias"].mul_(recipe.bias_gain)


def mistakes(shape: Shape, tensors: Tensors) -> Iterator[ShapeMistake]:
    if shape.bias:
        yield "bias added before scaling", shape, tensors | {"bias": tensors["bias"].double() * shape.softmax_scale}
        yield "no bias", shape.changed(bias=False), tensors
    if shape.causal and shape.q_len < shape.kv_len:
        front = {name: heads_first(shape, heads_first(shape, tensors[name])[:, :, : shape.q_len]) for name in "kv"}
        yield "a causal mask aligned to the top left", shape.changed(kv_len=shape.q_len), tensors | front
    yield from option_mistakes(shape, tensors)
    if 0 < shape.batch * shape.num_heads * shape.q_len * shape.kv_len <= MOST_ELEMENTS and not shape.has_options:
        q, k, v = (heads_first(shape, tensors[name]) for name in "qkv")
        keys = torch.arange(shape.kv_len)
        visible = _visible(shape, torch.arange(shape.kv_len - shape.q_len, shape.kv_len)[:, None], keys)
        mask = keys[None] >= 0 if visible is None else visible
        for words, out in usual_mistakes(q, k, v, mask, tensors.get("bias", 0.0), shape.softmax_scale):
            yield words, None, {"out": heads_first(shape, out)}


def expected(shape: Shape, tensors: Tensors, arithmetic: Arithmetic, device: str) -> dict[str, Expected]:
    softmax = softmax_of(shape, tensors, arithmetic, "k")
    out = Expected.unjudged(shape.out_dims, 0.0, common_gain(arithmetic, shape.kv_len))
    lse = Expected.unjudged((shape.batch, shape.num_heads, shape.q_len), math.nan)
    targets = [heads_first(shape, out.value), heads_first(shape, out.budget), lse.value, lse.budget]
    for tile in _tiles(shape, device):
        part, part_lse, _, _ = softmax.attend(*tile.arguments(tensors), tile.by_row(tensors.get("sinks")))
        for target, values in zip(targets, (part.value, part.budget, part_lse.value, part_lse.budget), strict=True):
            tile.rows_of(target)[:] = values.unflatten(2, (shape.group_size, -1)).to(target.device)
    if not shape.return_lse:
        return {"out": out}
    has_no_keys = lse.value.isnan()  # libraries differ on such a row's lse
    return {"out": out, "lse": replace(lse, judged=~has_no_keys) if has_no_keys.any() else lse}


def has_gradients(shape: Shape) -> bool:
    return not shape.has_options


@torch.no_grad()
def gradients(
    shape: Shape, tensors: Tensors, results: dict[str, Expected], upstream: Tensors, arithmetic: Arithmetic, device: str
) -> dict[str, Expected]:
    softmax = Softmax.of(arithmetic, shape.softmax_scale, tensors["q"], tensors["k"])
    terms = max(shape.kv_len, shape.q_len * shape.group_size)
    sums = {name: Gradient.zeros(tensor.shape) for name, tensor in tensors.items()}
    for tile in _tiles(shape, device):
        out, grad = results["out"].mapped(partial(tile.part, "q")), tile.part("q", upstream["out"])
        for name, parts in attention_gradients(softmax, *tile.arguments(tensors), out, grad, terms).items():
            for total, part in zip(sums[name], parts, strict=True):
                tile.add(name, total, part)
    own = arithmetic.for_result(shape.dtype)
    return {name: sums.pop(name).expected(own, terms) for name in tensors}


def partial_sums(shape: Shape, dims: torch.Size, result: str) -> Iterator[tuple[str, Tensor]]:
    if result in ("grad_k", "grad_v"):
        heads, rows = torch.arange(shape.num_heads)[:, None, None], torch.arange(shape.q_len)[:, None]
        if shape.group_size > 1:
            for words, head in (("first", 0), ("last", shape.group_size - 1)):
                yield (
                    f"the {words} query head of each group",
                    heads_first(shape, (heads % shape.group_size == head)[None]),
                )
        for count in (count for count in (16, 32, 64, 128) if count < shape.q_len):
            yield f"the first {count} query rows", heads_first(shape, (rows < count)[None, None])


@dataclass(frozen=True)
class Tile:
    """Some query rows of some sequences and KV heads, and the keys that any of them sees."""

    shape: Shape
    at: tuple[slice, slice, slice]  # the sequences, KV heads and rows
    keys: slice
    device: str

    def rows_of(self, tensor: Tensor) -> Tensor:
        """A view [b, g, heads of a group, rows, ...] of a tensor that has its heads first."""
        sequences, heads, rows = self.at
        return tensor.unflatten(1, (self.shape.num_kv_heads, -1))[sequences, heads, :, rows]

    def view(self, name: str, tensor: Tensor) -> Tensor:
        """Gives this tile of a tensor that is laid out like the input of this name."""
        if name == "bias":
            return self.rows_of(tensor)[..., self.keys]
        tensor = heads_first(self.shape, tensor)
        return self.rows_of(tensor) if name == "q" else tensor[self.at[0], self.at[1], None, self.keys]

    def part(self, name: str, tensor: Tensor) -> Tensor:
        """The query heads of a group share their keys, so they count as further rows."""
        return self.view(name, tensor).flatten(2, 3).to(self.device)

    def add(self, name: str, total: Tensor, part: Tensor) -> None:
        view = self.view(name, total)
        view += (
            part.expand(*view.shape[:2], view.shape[2] * view.shape[3], -1).reshape(*view.shape[:4], -1).to(view.device)
        )

    def arguments(self, tensors: Tensors) -> tuple[Tensor, Tensor, Tensor, Tensor | None, Tensor | None]:
        shape = self.shape
        positions = torch.arange(shape.kv_len - shape.q_len, shape.kv_len, device=self.device)[self.at[2], None]
        keys = torch.arange(shape.kv_len, device=self.device)[self.keys]
        k, v = (dequantised(self.part(name, tensors[name]), tensors, name) for name in "kv")
        bias, positions = (
            self.part("bias", tensors["bias"]) if shape.bias else None,
            positions.repeat(shape.group_size, 1),
        )
        if (slopes := self.by_row(tensors.get("alibi_slopes"))) is not None:
            bias = -slopes.double() * (positions - keys).abs() + (0 if bias is None else bias)
        visible = _visible(shape, positions, keys)
        if bias is not None:  # minus infinity is a mask, and has no rounding error
            is_hidden = bias.isneginf()
            visible, bias = ~is_hidden if visible is None else visible & ~is_hidden, bias.masked_fill(is_hidden, 0)
        return self.part("q", tensors["q"]), k, v, visible, bias

    def by_row(self, by_head: Tensor | None) -> Tensor | None:
        """[g, R, 1], from one value for each query head."""
        if by_head is None:
            return None
        own = by_head.unflatten(0, (self.shape.num_kv_heads, -1))[self.at[1]].to(self.device)
        return own.repeat_interleave(self.at[2].stop - self.at[2].start, 1)[..., None]


def _visible(shape: Shape, positions: torch.Tensor, keys: torch.Tensor) -> torch.Tensor | None:
    visible = keys <= positions if shape.causal else None
    if shape.window:
        recent = keys > positions - shape.window
        return recent if visible is None else visible & recent
    return visible


def _tiles(shape: Shape, device: str) -> Iterator[Tile]:
    """Cuts the scores into tiles of about TILE. One whose rows see no key is left out."""
    room = max(1, at_a_time(TILE, device) // (shape.group_size * max(shape.kv_len, shape.head_dim)))
    slices = []
    for count in (shape.q_len, shape.num_kv_heads, shape.batch):
        slices.append([slice(start, min(count, start + room)) for start in range(0, count, room)])
        room = max(1, room // count)
    for sequences, heads, rows in itertools.product(*reversed(slices)):
        offset = shape.kv_len - shape.q_len
        start = max(0, rows.start + offset - shape.window + 1) if shape.window else 0
        stop = rows.stop + offset if shape.causal else shape.kv_len
        if start < stop:
            yield Tile(shape, (sequences, heads, rows), slice(start, stop), device)


DEFINITION = HandDefinition(
    probes=probes,
    fill=fill,
    expected=expected,
    mistakes=mistakes,
    gain_slack=stalled_denominator,
    gradients=gradients,
    has_gradients=has_gradients,
    partial_sums=partial_sums,
)
