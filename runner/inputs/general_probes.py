"""Value probes for the float inputs of any reference."""

from collections.abc import Callable

import torch
from torch import Tensor

from runner.inputs.draw import BLEND, Draw, Probe
from runner.numerics.formats import Arithmetic

Change = Callable[[Tensor, Draw], Tensor]

SHIFT = 128.0
ALL_SMALL = Probe("small_values", 0, "when all inputs are small")
TINY = Probe("small_values", 1, "when the first input is tiny")
HUGE = Probe("large_values", 0, "when the first input is huge")
ALL_LARGE = Probe("large_values", 1, "when all inputs are 8 times as large")
OPPOSED = Probe("large_values", 2, "when the first input is huge and negative, and the others are positive")
SHIFT_UP = Probe("logit_shift", 0, "when 128 is added to the first input")
SHIFT_DOWN = Probe("logit_shift", 1, "when 128 is taken from the first input")
ZERO_ROWS = Probe("zeros", 0, "when every third row of the first input is zero")
PEAKED = Probe("peaked", 0, "when the last column of the first input is 16 times as large")
MIXED = Probe("mixed_scales", 0, "when the columns of the first input have very different sizes")
ONE_SIGN = Probe("long_sum", 0, "when all inputs are positive, so that sums grow")
ENDS = Probe("needles", 0, "when all but the first and the last column of the first input are tiny")
OTHERS_DOWN = Probe("logit_shift", 2, "when 8 is taken from all inputs but the first")
MILD_BLEND = Probe(BLEND, 1, "when rows of the first input are small, shifted or zero")

# What each probe does to some rows of the first input.
CHANGES: dict[Probe, Change] = {
    ALL_SMALL: lambda rows, draw: rows * 2.0**-8,
    TINY: lambda rows, draw: rows * min(draw.arithmetic.small, 2.0**-12),
    HUGE: lambda rows, draw: rows * draw.arithmetic.large ** (0.75 if draw.arithmetic.large > 2**7 else 0.5),
    OPPOSED: lambda rows, draw: -CHANGES[HUGE](rows.abs(), draw),
    ALL_LARGE: lambda rows, draw: rows * 8,
    SHIFT_UP: lambda rows, draw: rows + SHIFT,
    SHIFT_DOWN: lambda rows, draw: rows - SHIFT,
    ZERO_ROWS: lambda rows, draw: rows.index_fill(0, torch.arange(0, len(rows), 3), 0),
    PEAKED: lambda rows, draw: torch.cat([rows[:, :-1], rows[:, -1:] * 16], 1),
    MIXED: lambda rows, draw: rows * draw.powers_of_two(4, rows.shape[1]),
    ONE_SIGN: lambda rows, draw: rows.abs(),
    ENDS: lambda rows, draw: torch.cat([rows[:, :1], rows[:, 1:-1] * 2.0**-7, rows[:, 1:][:, -1:]], 1),
}
# What some probes do to the other inputs.
OTHERS: dict[Probe, Change] = {probe: CHANGES[probe] for probe in (ALL_SMALL, ALL_LARGE, ONE_SIGN)}
OTHERS |= {OPPOSED: CHANGES[ONE_SIGN], OTHERS_DOWN: lambda rows, draw: rows - 8}


def general_probes(arithmetic: Arithmetic, blended: bool, inputs: int = 1) -> list[Probe]:
    """For so many free float inputs."""
    if blended:
        return [Probe(BLEND, note="when rows of the first input are small, large, shifted or zero")]
    return [*CHANGES, *([OTHERS_DOWN] if inputs > 1 else [])]


def vary(free: list[Tensor], draw: Draw) -> None:
    """Rework the free float inputs in place. They hold standard-normal values, or a user's samples."""
    free = [tensor for tensor in free if tensor.numel()]
    if draw.probe.check == BLEND:
        turns = [change for probe, change in CHANGES.items() if probe.check not in draw.waived]
        if draw.probe == MILD_BLEND:
            turns = [change for change in turns if change not in (CHANGES[HUGE], CHANGES[OPPOSED])]
        for tensor in free[:1]:
            _change(tensor, turns, draw)
        return
    for position, tensor in enumerate(free):
        if change := (OTHERS if position else CHANGES).get(draw.probe):
            _change(tensor, [change], draw)


def _change(tensor: Tensor, turns: list[Change], draw: Draw) -> None:
    """The rows take turns among the probes. Values stay finite in the tensor's dtype."""
    dense = tensor.contiguous()
    rows = dense.view(-1, tensor.shape[-1] if tensor.dim() else 1)
    largest, wide = torch.finfo(tensor.dtype).max, torch.float64 if tensor.dtype == torch.float64 else torch.float32
    for turn, change in enumerate(turns):
        own = rows[turn :: len(turns)]
        if change is CHANGES[ZERO_ROWS] and tensor.dim() == 1 and len(turns) == 1:
            own = own.mT
        values = own.to(wide)
        # A sample's infinities are masks, and stay.
        own.copy_(torch.where(values.isfinite(), change(values, draw).clamp(-largest, largest), values))
    tensor.copy_(dense)
