"""Value probes for a [M, K] times b [..., K, N]. Each reworks standard-normal operands in place."""

import math

import torch
from torch import Tensor

from runner.numerics.formats import Arithmetic
from runner.ops.draw import BLEND, Draw, Probe
from runner.ops.patterns import OUTLIER, absorbed_tail, balanced_needles, edge_positions, needle_phases

# The needles' pattern repeats after this many rows or columns, which keeps its table small.
MOST_SUMS = 256
# The variant that gives every element of the result the same few terms. The others share all terms out.
ENDS = -1


def matmul_probes(m: int, n: int, k: int, arithmetic: Arithmetic, blended: bool) -> list[Probe]:
    note = "on sparse ±1 inputs, which show a dropped, repeated or misplaced term of the sum over K"
    # Even variants thin out b, and so test every row at every step; odd ones a, and every column.
    needles = []
    for side, sums in enumerate((n, m)):
        phases = needle_phases(k, max(1, min(sums, MOST_SUMS)), arithmetic, blended)
        needles += [Probe("needles", note, _needles, 2 * phase + side, phases) for phase in range(phases)]
    needles.append(Probe("needles", "when only the steps of K at the ends of tiles are not zero", _needles, ENDS))
    if blended:
        return [*needles, Probe(BLEND, apply=_blend)]
    # A running sum in half precision loses the small terms of these.
    absorbing = [
        Probe("large_values", "when the terms are of one sign and their sum is large", _large_values),
        Probe("long_sum", "when many small terms follow a large one", _long_sum),
        Probe("peaked", "when both operands have outliers at their ends and at the edges of tiles", _outliers),
    ]
    return [
        *needles,
        *([] if arithmetic.sums.unit_roundoff else absorbing),
        Probe("small_values", "when the inputs are small", _small_values),
        Probe("mixed_scales", "when rows and columns differ widely in scale", _mixed_scales),
        Probe("zeros", "when the inputs are all zero", _zeros),
        Probe("zero_channel", "when a row, a column or a step of K is all zero", _zero_channel),
    ]


def fill_operands(a: Tensor, b: Tensor, draw: Draw) -> None:
    draw.fill_normal(a)
    draw.fill_normal(b)
    if a.numel():
        draw.probe.apply(a, b, draw)


def _needles(a: Tensor, b: Tensor, draw: Draw) -> None:
    for operand in (a, b):
        # Sizes from 1 to 1.3 with every bit in use: no term is lost in the noise, or exact in a lesser format.
        operand.div_(16).add_(torch.ones_like(operand).copysign_(operand))
    if draw.probe.variant == ENDS:
        a.abs_().mul_(_ends_of_tiles(a.shape[1], draw.arithmetic))
        b.abs_()
        return
    phase, side = divmod(draw.probe.variant, 2)
    thinned = (b, a.T)[side]
    length, sums = thinned.shape[-2:]
    table = balanced_needles(draw, length, min(sums, MOST_SUMS), phase).to(a.dtype)
    for part in thinned.split(MOST_SUMS, -1):
        part.mul_(table[:, : part.shape[-1]])


def _ends_of_tiles(length: int, arithmetic: Arithmetic) -> Tensor:
    """[length]: true for so few terms that the loss of one exceeds the budget."""
    cuts = [0, length, length // 2, *(cut for power in range(3, 10) for cut in (2**power, length - length % 2**power))]
    steps = torch.tensor([0, length - 1] if arithmetic.is_wide else [cut + side for cut in cuts for side in (-1, 0)])
    return torch.isin(torch.arange(length), steps)


def _large_values(a: Tensor, b: Tensor, draw: Draw) -> None:
    # Beyond float16's range in one operand, where the case's formats have the room.
    large, length = draw.arithmetic.large, a.shape[1]
    root = 1.0 if draw.arithmetic.has_float32_range else math.sqrt(large / length)
    a.div_(8).add_(1).mul_(root)
    b.div_(8).add_(1).mul_(large if draw.arithmetic.has_float32_range else root)


def _long_sum(a: Tensor, b: Tensor, draw: Draw) -> None:
    a.fill_(1)
    b.copy_(min(draw.arithmetic.large, 1024.0) * absorbed_tail(b.shape[-2], b.shape[-1], draw.arithmetic))


def _small_values(a: Tensor, b: Tensor, draw: Draw) -> None:
    b.mul_(draw.arithmetic.small)
    a.mul_(0.25)


def _mixed_scales(a: Tensor, b: Tensor, draw: Draw) -> None:
    reach = 10 if draw.arithmetic.has_float32_range else 2 if a.shape[1] <= 2**16 else 1
    outliers = draw.powers_of_two(2, a.shape[1])
    a.mul_(draw.powers_of_two(reach, len(a), 1)).mul_(outliers)
    b.mul_(draw.powers_of_two(reach, b.shape[-1])).div_(outliers[:, None])


def _zeros(a: Tensor, b: Tensor, draw: Draw) -> None:
    a.zero_()
    b.zero_()


def _zero_channel(a: Tensor, b: Tensor, draw: Draw) -> None:
    for operand in (a, b):
        rows, columns = operand.shape[-2:]
        operand[..., [rows // 2, *edge_positions(rows)[: rows // 4]], :] = 0
        operand[..., [columns // 2, *edge_positions(columns)[: columns // 4]]] = 0


def _outliers(a: Tensor, b: Tensor, draw: Draw) -> None:
    """Puts one in each row of a and each column of b. Where two meet, their product is still finite in float16."""
    places = torch.tensor(edge_positions(a.shape[1]))
    for operand in (a, b.mT):
        rows = torch.arange(operand.shape[-2])
        operand[..., rows, places[rows % len(places)]] *= OUTLIER


def _blend(a: Tensor, b: Tensor, draw: Draw) -> None:
    """Bands of rows and columns take turns; each probe holds where its two bands cross."""
    changes = {"small_values": _small_values, "mixed_scales": _mixed_scales, "zeros": _zeros}
    if not draw.arithmetic.sums.unit_roundoff:
        changes |= {"large_values": _large_values, "long_sum": _long_sum}
    for band, (check, change) in enumerate(changes.items()):
        rows, columns = a[band % len(a) :: len(changes)], b[..., band :: len(changes)]
        if check not in draw.waived and columns.numel():
            change(rows if band < len(a) else rows.clone(), columns, draw)
    _keep_in_range(a, b, draw.arithmetic)


def _keep_in_range(a: Tensor, b: Tensor, arithmetic: Arithmetic) -> None:
    """Scale down each row of a that could overflow against a column of another band."""
    if arithmetic.has_float32_range:
        return
    widest = max(float(part.abs().sum(-2, dtype=torch.float32).max()) for part in b.split(MOST_SUMS, -1))
    bound = a.abs().amax(1, keepdim=True).float() * widest
    a.mul_(2.0 ** (arithmetic.result.largest / 2 / bound).clamp(max=1).log2().floor())
