"""What the ragged paged ops share: where their tokens stand, and the walk of their float64 reference."""

import math
from collections.abc import Callable, Iterator

import torch
from torch import Tensor

from runner.numerics.budget import Expected, common_gain
from runner.numerics.formats import Arithmetic
from runner.numerics.tiles import at_a_time
from runner.ops.attention.pages import fill_page_table, length_probes, unused_slots
from runner.ops.attention.softmax_probes import MASKED_KEYS, Recipe, softmax_probes
from runner.ops.attention.softmax_reference import TILE, Attended, Softmax
from runner.ops.draw import BLEND, Draw, Probe, Tensors
from runner.opspec.shape import Shape

# (slots [n]) → keys [G, n, D] and values [G, n, V]. A slot is page × block_size + offset.
Read = Callable[[Tensor], tuple[Tensor, Tensor]]
# (tokens) → the positions that any of them sees [n], and how many times each token counts each [tokens, n].
Select = Callable[[slice], tuple[Tensor, Tensor]]


def ragged_probes(shape: Shape, arithmetic: Arithmetic, blended: bool) -> list[Probe]:
    loud = [] if blended else [MASKED_KEYS]
    return length_probes(blended) + softmax_probes(shape, shape.longest, arithmetic, blended) + loud


def begin_draw(shape: Shape, tensors: Tensors, draw: Draw, window: int | None = None) -> Recipe:
    """Fill the index tensors, and give the patterns for the values."""
    new, room = (torch.tensor(shape.spelt_out(name)) for name in ("q_len", "context_len"))
    if draw.varies_lengths and shape.batch > 1:  # half of the first sequence's new tokens go to the last
        moved = torch.minimum(new[0] // 2, room[-1] - new[-1]) * (new[-1] > 0)
        new[0], new[-1] = new[0] - moved, new[-1] + moved
    fill_page_table(shape, tensors, draw, least=new)
    tensors["cu_q_lens"].copy_(torch.nn.functional.pad(new, (1, 0)).cumsum(0))
    recipe = Recipe(shape, max(1, shape.queries * shape.num_heads), shape.longest, draw)
    if draw.probe.check in ("masked_keys", BLEND) and shape.queries:
        recipe.make_masked_keys_loud(places(tensors)[1].repeat_interleave(shape.num_heads), True, window)
    return recipe


def places(tensors: Tensors) -> tuple[Tensor, Tensor]:
    """[T] each: the sequence of each new token, and its position there."""
    ends = tensors["cu_q_lens"][1:].long()
    sequences = torch.repeat_interleave(tensors["cu_q_lens"].diff().long())
    return sequences, torch.arange(len(sequences)) - ends[sequences] + tensors["context_lens"][sequences]


def new_slots(shape: Shape, tensors: Tensors) -> tuple[Tensor, Tensor]:
    """[T] each: the page and the offset of each new token."""
    sequences, positions = places(tensors)
    return tensors["block_table"][sequences, positions // shape.block_size].long(), positions % shape.block_size


def slots_before_update(shape: Shape, tensors: Tensors) -> Tensor:
    """[N, P]: the slots that hold nothing yet."""
    unused = unused_slots(shape, tensors)
    unused[new_slots(shape, tensors)] = True
    return unused


def with_new_tokens(shape: Shape, tensors: Tensors, new: Tensor) -> Callable[[Tensor, Tensor], Tensor]:
    """Gives a function that takes slots and the rows read from them, and puts the new tokens in their places."""
    token_in = torch.full((shape.pages, shape.block_size), -1)
    token_in[new_slots(shape, tensors)] = torch.arange(len(new))

    def patched(slots: Tensor, rows: Tensor) -> Tensor:
        tokens = token_in.view(-1)[slots]
        rows[tokens >= 0] = new[tokens[tokens >= 0]]
        return rows

    return patched


def between(first: Tensor, end: Tensor) -> Select:
    """Lets each token see the positions from its `first` up to its `end`."""

    def select(tokens: slice) -> tuple[Tensor, Tensor]:
        positions = torch.arange(int(first[tokens].min()), int(end[tokens].max()))
        return positions, (positions >= first[tokens, None]) & (positions < end[tokens, None])

    return select


def causal(tensors: Tensors, window: int | None) -> Select:
    end = places(tensors)[1] + 1
    return between((end - window).clamp(min=0) if window else torch.zeros_like(end), end)


def attend_ragged(
    shape: Shape, tensors: Tensors, q: Tensor, read: Read, select: Select, softmax: Softmax, device: str
) -> Attended:
    """q is [T, H, D]."""
    gain = common_gain(softmax.arithmetic, shape.longest)
    results = Attended(
        Expected.unjudged(shape.outputs()["out"].dims, 0.0, gain),
        *(Expected.unjudged(q.shape[:2], math.nan) for _ in range(3)),
    )
    for tokens, slots, counts in _alike_tiles(shape, tensors, select, q.shape[-1], at_a_time(4 * TILE, device)):
        # [tiles, G, keys, D]. The heads of a group are further rows for their keys.
        k, v = (part.unflatten(1, slots.shape).transpose(0, 1).to(device) for part in read(slots.flatten()))
        rows = q[tokens].unflatten(2, (k.shape[1], -1)).transpose(1, 2).flatten(2, 3).to(device)
        counts = counts.repeat_interleave(shape.num_heads // k.shape[1], 1)[:, None].to(device)
        # A key that counts n times has log n more.
        bias = None if counts.dtype == torch.bool else counts.double().clamp(min=1).log()
        slopes, sinks = (
            tensors[name].view(k.shape[1], -1).repeat(1, tokens.shape[1])[..., None].to(device)
            if shape.values.get(field)
            else None
            for name, field in (("alibi_slopes", "alibi"), ("sinks", "sinks"))
        )
        if slopes is not None:  # each token's last key is its own
            behind = counts.flip(-1).cumsum(-1).flip(-1) - 1
            bias = -slopes.double() * behind
        for whole, part in zip(results, softmax.attend(rows, k, v, counts > 0, bias, sinks), strict=True):
            for target, values in ((whole.value, part.value), (whole.budget, part.budget)):
                target[tokens] = (
                    values.unflatten(2, (tokens.shape[1], -1)).transpose(1, 2).flatten(2, 3).to(target.device)
                )
    return results


def _alike_tiles(shape: Shape, tensors: Tensors, select: Select, width: int, room: int) -> Iterator[tuple[Tensor, ...]]:
    """Tokens, their keys' slots and how often each counts, stacked over small tiles that are of one size."""
    waiting: dict[torch.Size, list[tuple[Tensor, ...]]] = {}
    held = 0
    for sequence, tokens in _tiles(shape, tensors, room):
        positions, counts = select(tokens)
        if len(positions):
            pages = tensors["block_table"][sequence, positions // shape.block_size].long()
            slots = pages * shape.block_size + positions % shape.block_size
            waiting.setdefault(counts.shape, []).append((torch.arange(tokens.start, tokens.stop), slots, counts))
            held += shape.num_heads * (counts.numel() + len(positions) * width)
        if held > room:
            yield from (tuple(map(torch.stack, zip(*tiles, strict=True))) for tiles in waiting.values())
            waiting, held = {}, 0
    yield from (tuple(map(torch.stack, zip(*tiles, strict=True))) for tiles in waiting.values())


def _tiles(shape: Shape, tensors: Tensors, room: int) -> Iterator[tuple[int, slice]]:
    start = 0
    for sequence, (new, length) in enumerate(
        zip(tensors["cu_q_lens"].diff().tolist(), tensors["context_lens"].tolist(), strict=True)
    ):
        size = max(1, room // max(1, shape.num_heads * length))
        for first in range(start, start + new, size):
            yield sequence, slice(first, min(first + size, start + new))
        start += new
