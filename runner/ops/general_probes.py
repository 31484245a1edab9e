"""Value probes for the float inputs of any reference. Each reworks a plain draw in place, within its bounds."""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial

import torch
from torch import Tensor

from runner.numerics.formats import BFLOAT16, FLOAT16
from runner.numerics.tiles import at_a_time
from runner.ops.draw import BLEND, Draw, Probe, Tensors
from runner.ops.patterns import OUTLIER, edge_positions

# Gives new values for some rows of a tensor.
Change = Callable[[Tensor, Draw], Tensor]
# exp overflows float32 above 88.7.
SHIFT = 128.0
# For a sum of one input's values, and for a sum of products.
ABSORBED_POWERS = (1.0, 0.5)
ALL_POSITIVE = "when all inputs are positive, so that sums grow"
ABSORBING = "when all values are positive, and many small terms follow a large one"
# A blend is made in pieces of this size, which stay in the cache.
PIECE_ELEMENTS = 2**18

Bounds = tuple[float | None, float | None]
FREE: Bounds = (None, None)


@dataclass(frozen=True)
class Probed:
    """The tensors of one draw, and the bounds of those that a probe may change. The main input comes first there."""

    tensors: Tensors
    bounds: dict[str, Bounds]

    @property
    def elements(self) -> int:
        return sum(self.tensors[name].numel() for name in self.bounds)

    def put(self, name: str, values: Tensor) -> None:
        """Stores values, within the input's bounds and finite in its dtype.

        A sample's infinities are masks, and stay.
        """
        tensor = self.tensors[name]
        old = tensor if tensor.element_size() > 1 else tensor.float()
        values = values.clamp(*inner_bounds(self.bounds[name], tensor.dtype))
        tensor.copy_(values if math.isfinite(old.sum()) else values.where(old.isfinite(), old))

    def copy(self, wide: bool = False) -> "Probed":
        """Copies the tensors that a probe may change."""
        copies = {name: self.tensors[name].to(dtype=torch.float64 if wide else None, copy=True) for name in self.bounds}
        return Probed(self.tensors | copies, self.bounds)


def probed(tensors: Tensors, bounds: dict[str, Bounds]) -> Probed:
    """Puts the inputs without bounds first, and leaves out the empty ones."""
    names = sorted((name for name in bounds if tensors[name].numel()), key=lambda name: bounds[name] != FREE)
    return Probed(tensors, {name: bounds[name] for name in names})


@cache
def inner_bounds(bounds: Bounds, dtype: torch.dtype) -> tuple[float, float]:
    """Gives the smallest and the largest value of the dtype that lie within the bounds."""
    limits = torch.finfo(dtype)

    def inward(bound: float | None, sign: int) -> float:
        if bound is None:
            return -sign * limits.max
        rounded = float(torch.tensor(bound, dtype=torch.float64).to(dtype))
        if (rounded - bound) * sign >= 0:
            return rounded
        return float(torch.tensor(rounded + sign * max(abs(rounded) * limits.eps, limits.tiny)).to(dtype))

    return inward(bounds[0], 1), inward(bounds[1], -1)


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


def after_a_large_term(power: float, rows: Tensor, draw: Draw) -> Tensor:
    """All values are positive, and those outside the first row and the first column are small.

    A running sum in half precision drops every term that is below half an ulp of the first. With `power` at one
    half, the product of two such values is that small.
    """
    half = draw.arithmetic.storage if draw.arithmetic.storage.unit_roundoff > FLOAT16.unit_roundoff / 2 else BFLOAT16
    values = rows.abs().div_(8).add_(0.75)
    values[1 if len(rows) > 1 else 0 :, 1 if rows.shape[1] > 1 else 0 :] *= (half.unit_roundoff / 2) ** power
    return values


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
    ("long_sum", ALL_POSITIVE, _positive, _positive),
    ("needles", "when all but the first and the last column of the first input are tiny", _only_ends, None),
    ("logit_shift", "when 8 is taken from all inputs but the first", None, partial(_shifted, -8)),
]


def general_probes(bounds: dict[str, Bounds]) -> list[Probe]:
    """Lists the probes for inputs with these bounds."""
    if not bounds:
        return []
    probes = [
        Probe(check, note, partial(_change_each, first, others))
        for check, note, first, others in CHANGES
        if first or len(bounds) > 1
    ]
    for variant, power in enumerate(ABSORBED_POWERS):
        probes.append(Probe("long_sum", ABSORBING, partial(_absorbing, power), variant))
    probes.append(Probe("peaked", "when every input has outliers at its ends and at the edges of tiles", _outliers))
    for side, (check, words) in enumerate([("small_values", "low"), ("large_values", "high")]):
        if names := [name for name, own in bounds.items() if own[side] is not None]:
            note = f"when {subject(names)} at `{words}`"
            probes.append(Probe(check, note, partial(_at_bound, names, side)))
    # A declared range may well hold values on which the reference overflows.
    return [replace(probe, is_optional=True) for probe in probes] if set(bounds.values()) != {FREE} else probes


def subject(names: list[str]) -> str:
    """Begins a sentence about these inputs, with its verb."""
    return f"{' and '.join(names)} {'is' if len(names) == 1 else 'are'}"


def zero_edges(names: list[str], inputs: Probed, draw: Draw | None = None) -> None:
    """Zeroes some columns, and the first and the last row. Most of each input stays as it is."""
    for name in names:
        rows = _rows_of(inputs.tensors[name])
        rows[:, edge_positions(rows.shape[1])[: max(1, rows.shape[1] // 4)]] = 0
        if len(rows) > 3:
            rows[[0, -1]] = 0
        inputs.put(name, rows.view(inputs.tensors[name].shape))


def _rows_of(tensor: Tensor) -> Tensor:
    """Gives a wide copy, with two axes."""
    dtype = torch.float64 if tensor.dtype == torch.float64 else torch.float32
    wide = tensor.to(dtype, copy=True, memory_format=torch.contiguous_format)
    return wide.reshape(-1, tensor.shape[-1] if tensor.dim() else 1)


def _change_each(first: Change | None, others: Change | None, inputs: Probed, draw: Draw) -> None:
    for position, name in enumerate(inputs.bounds):
        if change := others if position else first:
            _change_rows(inputs, name, [change], draw)


def _absorbing(power: float, inputs: Probed, draw: Draw) -> None:
    if not draw.arithmetic.sums.unit_roundoff:
        change = partial(after_a_large_term, power)
        _change_each(change, change if power < 1 else _positive, inputs, draw)


def _outliers(inputs: Probed, draw: Draw) -> None:
    """Puts one in each row. The inputs take turns among the places, so that no outlier hides another."""
    if draw.arithmetic.sums.unit_roundoff:  # a running sum in half precision loses all that follows an outlier
        return
    for number, name in enumerate(inputs.bounds):
        rows = _rows_of(inputs.tensors[name])
        positions, turns = torch.tensor(edge_positions(rows.shape[1])), torch.arange(len(rows))
        at = turns, positions[(turns + number) % len(positions)]
        rows[at] = (rows[at].sign() + rows[at]) * OUTLIER * rows.nan_to_num(0, 0, 0).square().mean().sqrt()
        inputs.put(name, rows.view(inputs.tensors[name].shape))


def _at_bound(names: list[str], side: int, inputs: Probed, draw: Draw) -> None:
    for name in names:
        inputs.put(name, torch.full_like(inputs.tensors[name], (-torch.inf, torch.inf)[side], dtype=torch.float64))


def _blend(left_out: tuple[Change, ...], inputs: Probed, draw: Draw) -> None:
    changes = [first for check, _, first, _ in CHANGES if first and first not in left_out and check not in draw.waived]
    for name in itertools.islice(inputs.bounds, 1):
        tensor = inputs.tensors[name]
        rows = tensor.view(-1, tensor.shape[-1]) if tensor.dim() > 1 and tensor.is_contiguous() else None
        period = max(1, len(changes))
        count = period * max(1, at_a_time(PIECE_ELEMENTS, tensor.device) // (period * tensor.shape[-1:].numel()))
        for piece in [tensor] if rows is None else rows.split(count):
            _change_rows(Probed({name: piece}, inputs.bounds), name, changes, draw)


def _change_rows(inputs: Probed, name: str, changes: list[Change], draw: Draw) -> None:
    """Lets the rows take turns among the changes."""
    tensor = inputs.tensors[name]
    rows = _rows_of(tensor)
    for turn, change in enumerate(changes):
        own = rows[turn :: len(changes)]
        if changes == [_zero_rows] and tensor.dim() == 1:  # or its only row would be all zeros
            own = own.mT
        own.copy_(change(own, draw))
    inputs.put(name, rows.view(tensor.shape))


FULL_BLEND = Probe(BLEND, "when rows of the first input are small, large, shifted or zero", partial(_blend, ()))
MILD_BLEND = Probe(
    BLEND, "when rows of the first input are small, shifted or zero", partial(_blend, (_huge, _huge_and_negative))
)
