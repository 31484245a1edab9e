"""What DeepSeek-V4's ops share: a packed cache whose rows are both key and value, sinks, and the window's merge."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from runner.numerics.budget import Expected, with_result_rounding
from runner.numerics.formats import FLOAT32, Arithmetic
from runner.ops.attention.pages import apply_by_position, page_positions
from runner.ops.attention.ragged import Select, attend_ragged, ragged_probes
from runner.ops.attention.softmax_probes import Recipe
from runner.ops.attention.softmax_reference import Attended, Softmax, weight_drift
from runner.ops.draw import BLEND, POOL, Probe, Tensors
from runner.opspec.shape import Shape

MOST_KEYS = 2**24
Pack = Callable[[Tensor], dict[str, Tensor]]


def latent_probes(shape: Shape, arithmetic: Arithmetic, blended: bool) -> list[Probe]:
    sinks = Probe("sinks", "when a sink or the window's partial result outweighs every key")
    probes = ragged_probes(shape, arithmetic, blended)
    return [*probes, sinks] if "sinks" in shape.inputs() and not blended else probes


def fill_latent(shape: Shape, tensors: Tensors, recipe: Recipe, pack: Pack) -> None:
    """Fill q and, a few pages at a time, the packed caches."""
    draw, rows = recipe.draw, recipe.tie_values_to_keys()
    draw.fill_normal(tensors["q"])
    recipe.q.apply(tensors["q"], shape.queries, shape.num_heads)
    size = max(1, 32 * POOL // (shape.block_size * shape.head_dim))
    memory = torch.empty(min(size, shape.pages), shape.block_size, 1, shape.head_dim, dtype=torch.bfloat16)
    for number, positions in enumerate(page_positions(shape, tensors).split(size)):
        pages = memory[: len(positions)]
        draw.fill_normal(pages)
        apply_by_position(rows, pages, positions)
        for name, packed in pack(pages[:, :, 0]).items():
            tensors[name][number * size : number * size + len(pages)] = packed


def fill_merged(tensors: Tensors, recipe: Recipe, keys: Tensor) -> None:
    """Sinks and window partials that weigh about as much as the `keys` [T] of each token, so that each shows."""
    draw, heads = recipe.draw, len(tensors["sinks"])
    if not len(keys):
        draw.fill_normal(tensors["sinks"])
        return
    level = keys.clamp(min=1).log()[:, None].expand(-1, heads)
    # Where logits are shifted down, these sink further still, lest they be all that is left.
    shifts = recipe.shifts.expand(level.numel(), 1).view(level.shape)
    level = level + torch.where(shifts < 0, 1.1 * shifts - 40, 0)
    # Some heads get a sink, and some a window, that outweighs everything: in a blend, fewer.
    turn = torch.arange(heads) % (3 if draw.probe.check == "sinks" else 8)
    loud = 100.0 if draw.probe.check in ("sinks", BLEND) and "sinks" not in draw.waived else 0.0
    tensors["sinks"].copy_(level.median(0).values + draw.randn(heads) + loud * (turn == 2))
    if "window_acc" in tensors:
        total = tensors["window_l"].copy_(1 + 63 * torch.special.ndtr(draw.randn(*level.shape)))
        tensors["window_m"].copy_(level - total.log() + draw.randn(*level.shape) + loud * (turn == 1))
        draw.fill_normal(tensors["window_acc"])
        tensors["window_acc"].mul_(total.sqrt()[..., None] * recipe.v.gain[0].abs())


def attend_latent(
    shape: Shape,
    tensors: Tensors,
    rows: Callable[[Tensor], Tensor],
    select: Select,
    arithmetic: Arithmetic,
    device: str,
) -> Attended:
    """`rows` unpacks the given slots."""

    def read(slots: Tensor) -> tuple[Tensor, Tensor]:
        both = rows(slots)[None]
        return both, both

    # Only an INT8 budget looks at the whole cache.
    everything = torch.arange(shape.pages * shape.block_size if arithmetic.int8_qk else 1).split(2**14)
    largest = torch.stack([rows(slots).abs().max() for slots in everything])
    softmax = Softmax.of(arithmetic, shape.softmax_scale, tensors["q"], largest)
    return attend_ragged(shape, tensors, tensors["q"], read, select, softmax, device)


def merge(out: Expected, lse: Expected, tensors: Tensors, arithmetic: Arithmetic) -> Expected:
    """The keys' result joined with the sinks, which only take weight, and with any window partial."""
    blind = lse.value.isnan()
    rest_lse, rest = tensors["sinks"].double().expand(blind.shape), torch.zeros_like(out.value)
    if "window_acc" in tensors:
        top = tensors["window_m"].double()
        rest_lse = torch.logaddexp(rest_lse, top + tensors["window_l"].double().log())
        rest = tensors["window_acc"] * (top - rest_lse).exp()[..., None]
    # The keys' share of the weight, and how far the error of their LSE can move it.
    odds = (lse.value - rest_lse).masked_fill(blind, -math.inf)[..., None]
    drift = weight_drift(arithmetic, rest_lse)[..., None]
    slack = lse.budget.masked_fill(blind, 0)[..., None] + drift
    least, most = (odds - slack).sigmoid(), (odds + slack).sigmoid()
    value = odds.sigmoid() * out.value + (-odds).sigmoid() * rest

    error = most * out.budget.masked_fill(blind[..., None], 0)
    error += torch.maximum(most - odds.sigmoid(), odds.sigmoid() - least) * (out.value - rest).abs()
    error += (
        (slack - odds).sigmoid()
        * rest.abs()
        * (3 * arithmetic.storage.unit_roundoff + arithmetic.sums.unit_roundoff + drift)
    )
    # Beside a far heavier part, the other's share underflows before it is multiplied by that part's sums.
    error += FLOAT32.underflow_error * MOST_KEYS * (out.value.abs() + out.budget.masked_fill(blind[..., None], 0))
    if "window_acc" in tensors:
        error += FLOAT32.underflow_error * tensors["window_acc"].abs()
    return Expected(value, with_result_rounding(arithmetic, value.abs(), error).float(), out.gain)
