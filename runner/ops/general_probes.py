"""Value probes for the float inputs of any reference. Each reworks the free inputs of a plain draw in place."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from runner.ops.draw import BLEND, Draw, Probe

# Gives new values for some rows of a tensor.
Change = Callable[[Tensor, Draw], Tensor]
# exp overflows float32 above 88.7.
SHIFT = 128.0


def _small(rows: Tensor, draw: Draw) -> Tensor:
    return rows * 2.0**-8


def _tiny(rows: Tensor, draw: Draw) -> Tensor:
    return rows * min(draw.arithmetic.small, 2.0**-12)


def _large(rows: Tensor, draw: Draw) -> Tensor:
    return rows * 8


def _huge(rows: Tensor, draw: Draw) -> Tensor:
    """Squares then overflow float16, while sums of the values themselves do not."""
    return rows * draw.arithmetic.large ** (0.75 if draw.arithmetic.large > 2**7 else 0.5)


def _huge_and_negative(rows: Tensor, draw: Draw) -> Tensor:
    return -_huge(rows.abs(), draw)


def _shifted(by: float, rows: Tensor, draw: Draw) -> Tensor:
    return rows + by


def _zero_rows(rows: Tensor, draw: Draw) -> Tensor:
    return rows.index_fill(0, torch.arange(0, len(rows), 3), 0)


def _peaked(rows: Tensor, draw: Draw) -> Tensor:
    return torch.cat([rows[:, :-1], rows[:, -1:] * 16], 1)


def _mixed_columns(rows: Tensor, draw: Draw) -> Tensor:
    return rows * draw.powers_of_two(4, rows.shape[1])


def _positive(rows: Tensor, draw: Draw) -> Tensor:
    return rows.abs()


def _only_ends(rows: Tensor, draw: Draw) -> Tensor:
    return torch.cat([rows[:, :1], rows[:, 1:-1] * 2.0**-7, rows[:, 1:][:, -1:]], 1)


# The check, the note, what happens to the first input, and what happens to the others.
CHANGES: list[tuple[str, str, Change | None, Change | None]] = [
    ("small_values", "when all inputs are small", _small, _small),
    ("small_values", "when the first input is tiny", _tiny, None),
    ("large_values", "when the first input is huge", _huge, None),
    (
        "large_values",
        "when the first input is huge and negative, and the others are positive",
        _huge_and_negative,
        _positive,
    ),
    ("large_values", "when all inputs are 8 times as large", _large, _large),
    ("logit_shift", "when 128 is added to the first input", partial(_shifted, SHIFT), None),
    ("logit_shift", "when 128 is taken from the first input", partial(_shifted, -SHIFT), None),
    ("zeros", "when every third row of the first input is zero", _zero_rows, None),
    ("peaked", "when the last column of the first input is 16 times as large", _peaked, None),
    ("mixed_scales", "when the columns of the first input have very different sizes", _mixed_columns, None),
    ("long_sum", "when all inputs are positive, so that sums grow", _positive, _positive),
    ("needles", "when all but the first and the last column of the first input are tiny", _only_ends, None),
    ("logit_shift", "when 8 is taken from all inputs but the first", None, partial(_shifted, -8)),
]


def general_probes(free_inputs: int, blended: bool) -> list[Probe]:
    """Lists the probes for so many free float inputs. With `blended`, one draw holds them all."""
    if not free_inputs:
        return []
    if blended:
        return [FULL_BLEND]
    return [
        Probe(check, note, partial(_change_each, first, others))
        for check, note, first, others in CHANGES
        if first or free_inputs > 1
    ]


def _change_each(first: Change | None, others: Change | None, free: list[Tensor], draw: Draw) -> None:
    for position, tensor in enumerate(tensor for tensor in free if tensor.numel()):
        if change := others if position else first:
            _change_rows(tensor, [change], draw)


def _blend(left_out: tuple[Change, ...], free: list[Tensor], draw: Draw) -> None:
    changes = [first for check, _, first, _ in CHANGES if first and first not in left_out and check not in draw.waived]
    if filled := [tensor for tensor in free if tensor.numel()]:
        _change_rows(filled[0], changes, draw)


def _change_rows(tensor: Tensor, changes: list[Change], draw: Draw) -> None:
    """Lets the rows take turns among the changes. Values stay finite in the tensor's dtype."""
    dense = tensor.contiguous()
    rows = dense.view(-1, tensor.shape[-1] if tensor.dim() else 1)
    largest, wide = torch.finfo(tensor.dtype).max, torch.float64 if tensor.dtype == torch.float64 else torch.float32
    for turn, change in enumerate(changes):
        own = rows[turn :: len(changes)]
        if changes == [_zero_rows] and tensor.dim() == 1:  # or its only row would be all zeros
            own = own.mT
        values = own.to(wide)
        # A sample's infinities are masks, and stay.
        own.copy_(torch.where(values.isfinite(), change(values, draw).clamp(-largest, largest), values))
    tensor.copy_(dense)


FULL_BLEND = Probe(BLEND, "when rows of the first input are small, large, shifted or zero", partial(_blend, ()))
MILD_BLEND = Probe(
    BLEND, "when rows of the first input are small, shifted or zero", partial(_blend, (_huge, _huge_and_negative))
)
