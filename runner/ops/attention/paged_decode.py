"""out = softmax(q·k × scale) @ v, over each sequence's pages."""

from collections.abc import Sequence

from torch import Tensor

from runner.inputs.draw import Draw, Probe, Tensors
from runner.numerics.budget import Expected, common_gain
from runner.numerics.formats import Arithmetic
from runner.ops.attention.mistakes import paged_mistakes
from runner.ops.attention.pages import (
    Gatherer,
    fill_kv_caches,
    fill_page_table,
    kv_padding,
    length_probes,
    sequence_batches,
)
from runner.ops.attention.softmax_probes import Recipe, softmax_probes
from runner.ops.attention.softmax_reference import TILE, Softmax
from runner.ops.attention.threads import share_out
from runner.opspec.shape import Shape


def probes(shape: Shape, arithmetic: Arithmetic, blended: bool) -> list[Probe]:
    return length_probes(blended) + softmax_probes(shape, shape.longest, arithmetic, blended)


def fill(shape: Shape, tensors: Tensors, draw: Draw) -> None:
    fill_page_table(shape, tensors, draw)
    fill_kv_caches(shape, tensors, Recipe(shape, shape.batch * shape.num_heads, shape.longest, draw))


padding, mistakes = kv_padding, paged_mistakes


def expected(shape: Shape, tensors: Tensors, arithmetic: Arithmetic, device: str) -> dict[str, Expected]:
    q = tensors["q"].unflatten(1, (shape.num_kv_heads, shape.group_size))
    out = Expected.unjudged(tensors["q"].shape, 0.0, common_gain(arithmetic, shape.longest))

    def attend(batches: Sequence[tuple[Tensor, int]]) -> None:
        softmax = Softmax.of(arithmetic, shape.softmax_scale, tensors["q"], tensors["k_cache"])
        gatherers = [Gatherer(tensors[name]) for name in ("k_cache", "v_cache")]
        for sequences, length in batches:
            table = tensors["block_table"][sequences]
            k, v = (gather(table, length).to(device).transpose(1, 2) for gather in gatherers)
            part = softmax.attend(q[sequences].to(device), k, v).out
            out.value[sequences] = part.value.flatten(1, 2).cpu()
            out.budget[sequences] = part.budget.flatten(1, 2).cpu()

    per_token = max(shape.num_heads, shape.num_kv_heads * shape.head_dim)
    batches = list(sequence_batches(tensors, TILE // per_token))
    if q.requires_grad:  # the derivation of a budget sees only its own thread
        attend(batches)
    else:
        share_out(attend, batches, device)
    return {"out": out}
