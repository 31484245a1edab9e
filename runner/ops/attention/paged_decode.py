"""out = softmax(q·k × scale) @ v, over each sequence's pages."""

from collections.abc import Iterable, Sequence
from functools import partial

import torch
from torch import Tensor

from runner.numerics.budget import Expected, common_gain
from runner.numerics.formats import Arithmetic
from runner.numerics.tiles import at_a_time
from runner.ops.attention import ragged_paged_attention
from runner.ops.attention.mistakes import paged_mistakes
from runner.ops.attention.options import option_probes
from runner.ops.attention.pages import (
    Gatherer,
    context_lengths,
    fill_kv_caches,
    fill_page_table,
    kv_padding,
    length_probes,
    padded_batches,
    sequence_batches,
)
from runner.ops.attention.ragged import ragged_probes
from runner.ops.attention.softmax_probes import Recipe, softmax_probes
from runner.ops.attention.softmax_reference import TILE, Softmax, stalled_denominator
from runner.ops.attention.threads import share_out
from runner.ops.builders.hand_derived import HandDefinition
from runner.ops.draw import BLEND, Draw, Probe, Tensors
from runner.opspec.shape import Shape


def probes(shape: Shape, arithmetic: Arithmetic, blended: bool) -> list[Probe]:
    found = (
        ragged_probes(shape, arithmetic, blended)
        if shape.window
        else length_probes(blended) + softmax_probes(shape, shape.longest, arithmetic, blended)
    )
    return found + option_probes(shape, blended)


def fill(shape: Shape, tensors: Tensors, draw: Draw) -> None:
    fill_page_table(shape, tensors, draw)
    recipe = Recipe(shape, shape.batch * shape.num_heads, shape.longest, draw)
    if shape.window and draw.probe.check in ("masked_keys", BLEND):
        recipe.make_masked_keys_loud(
            tensors["context_lens"].repeat_interleave(shape.num_heads) - 1, False, shape.window
        )
    fill_kv_caches(shape, tensors, recipe)


def expected(shape: Shape, tensors: Tensors, arithmetic: Arithmetic, device: str) -> dict[str, Expected]:
    if shape.has_options or shape.window:  # as a ragged batch with one new token for each sequence
        ragged = tensors | {"cu_q_lens": torch.arange(shape.batch + 1)}
        return ragged_paged_attention.expected(shape, ragged, arithmetic, device)
    q = tensors["q"].unflatten(1, (shape.num_kv_heads, shape.group_size))
    out = Expected.unjudged(tensors["q"].shape, 0.0, common_gain(arithmetic, shape.longest))
    most_tokens = at_a_time(TILE, device) // max(shape.num_heads, shape.num_kv_heads * shape.head_dim)
    caches = [tensors[name] for name in ("k_cache", "v_cache")]

    def attend(softmax: Softmax, sequences: Tensor, rows: Iterable[Tensor], visible: Tensor | None = None) -> None:
        k, v = (each.to(device).transpose(1, 2) for each in rows)
        part = softmax.attend(q[sequences].to(device), k, v, visible).out
        out.value[sequences] = part.value.flatten(1, 2).to(q.device)
        out.budget[sequences] = part.budget.flatten(1, 2).to(q.device)

    def attend_by_length(batches: Sequence[tuple[Tensor, int]]) -> None:
        softmax, gatherers = new_softmax(), list(map(Gatherer, caches))
        for sequences, length in batches:
            attend(softmax, sequences, (gather(tensors["block_table"][sequences], length) for gather in gatherers))

    new_softmax = partial(Softmax.of, arithmetic, shape.softmax_scale, q, caches[0])
    if device != "cpu":  # a mask costs less there than a batch for each length
        for sequences, slots, counted in padded_batches(shape, tensors, most_tokens):
            rows = (cache.flatten(0, 1)[slots] for cache in caches)
            attend(new_softmax(), sequences, rows, counted[:, None, None].to(device))
    elif q.requires_grad:  # the derivation of a budget sees only its own thread
        attend_by_length(list(sequence_batches(tensors, most_tokens)))
    else:
        share_out(attend_by_length, list(sequence_batches(tensors, most_tokens)))
    return {"out": out}


DEFINITION = HandDefinition(
    probes=probes,
    fill=fill,
    expected=expected,
    padding=kv_padding,
    row_lengths=context_lengths,
    mistakes=paged_mistakes,
    gain_slack=stalled_denominator,
)
