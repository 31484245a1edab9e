"""Probes that a reference's own steps call for: values near its thresholds, and winners at each kind of position."""

import contextlib
import math
from collections.abc import Callable, Iterator
from functools import partial

import torch
from torch import Tensor

from runner.numerics.derived import Recorded
from runner.numerics.derived.decisions import Decisions
from runner.numerics.derived.landmarks import Contest, Slopes, Threshold, contests, is_an_input, operands, thresholds
from runner.ops.draw import Draw, Probe
from runner.ops.general_probes import Probed, subject, zero_edges
from runner.ops.patterns import WINNING_LEAD, edge_positions, hiding_masks

# A constant that is added is an epsilon if it is below this share of the usual operand.
EPSILON_SHARE = 0.02
# A threshold needs no probe if the usual operand is within this factor of it.
NEAR = 3.0
# The search for a scale takes so many steps, and stays within these powers of two.
SCALE_ROUNDS, WIDEST_SCALE = 5, 100
# Rows get scales over so many powers of two on either side, so that some fall on each side of the threshold.
ROW_SPREAD = 2
# A confident class leaves the others together less than a rounding of its probability, but no less than this.
SMALLEST_DOUBT = 2.0**-13
LARGEST_CHANGE = 1024.0
# The probes that steer values hold the whole reference under autograd.
MOST_ELEMENTS_TO_STEER = 2**22
MOST_THRESHOLDS, MOST_CONTESTS, MOST_PHASES = 4, 3, 3


def step_probes(reference: Recorded, plain: Probed) -> list[Probe]:
    """Finds the probes from the reference's tape on one plain draw.

    Each is left out if the reference cannot take it.
    """
    probes = []
    for find in (_threshold_probes, _contest_probes, _zero_probes):
        with contextlib.suppress(Exception):  # a reference may assert the range of its inputs, or take other steps
            for probe in find(reference, plain):
                probes.append(probe)
    return probes


def _probe(check: str, note: str, apply: Callable[[Probed, Draw], object], variant: int = 0) -> Probe:
    return Probe(check, note, apply, variant, is_optional=True)


def _threshold_probes(reference: Recorded, plain: Probed) -> Iterator[Probe]:
    tape, scales = reference.tape_for(plain.tensors), list[tuple[frozenset[str], float]]()
    for threshold in thresholds(tape):
        if len(scales) >= MOST_THRESHOLDS:
            return
        name = f"`{threshold.variable}`" if threshold.variable else f"the {threshold.value:.6g}"
        if not threshold.is_added and (source := is_an_input(threshold, tape)) in plain.bounds:
            yield _probe(
                "peaked", f"when {source} is exactly {name} {threshold.words()}", partial(_plant, source, threshold)
            )
        names = frozenset().union(*(step.inputs for step in threshold.steps(tape))) & plain.bounds.keys()
        power = _power_to_reach(threshold, names, reference, plain)
        if power is not None and not any(own == names and abs(power - other) < 1 for own, other in scales):
            scales.append((frozenset(names), power))
            check = "small_values" if power < 0 else "large_values"
            yield _probe(check, f"when values are near {name} {threshold.words()}", partial(_scale, names, power))


def _power_to_reach(
    threshold: Threshold, names: set[str] | frozenset[str], reference: Recorded, plain: Probed
) -> float | None:
    """Finds the power of two by which to scale the inputs, by the secant method.

    Gives None if none is needed or works.
    """

    def distance(power: float) -> float:
        scaled = plain.copy(wide=True)
        for name in names:
            scaled.put(name, scaled.tensors[name] * 2.0**power)
        found = operands(threshold, reference.tape_for(plain.tensors), scaled.tensors)
        sizes = torch.cat([each.flatten() for each in found]).abs()
        sizes = sizes[sizes.isfinite() & (sizes > 0)]
        return math.log2(float(sizes.median()) / abs(threshold.value)) if len(sizes) else math.nan

    before, earlier = 0.0, distance(0.0)
    if not names or not abs(earlier) > math.log2(NEAR) or (threshold.is_added and earlier < -math.log2(EPSILON_SHARE)):
        return None
    power = -math.copysign(1, earlier)
    for _ in range(SCALE_ROUNDS):
        now = distance(power)
        if abs(now) < 1:
            return power
        if not abs(now - earlier) > 1e-3:
            return None
        before, earlier, power = power, now, power - now * (power - before) / (now - earlier)
        power = max(-WIDEST_SCALE, min(WIDEST_SCALE, power))
    return None


def _scale(names: frozenset[str], power: float, inputs: Probed, draw: Draw) -> None:
    """The first and the last row get the very scale, and so does the only row of an input that has one."""
    for name in sorted(names):
        tensor = inputs.tensors[name].double()
        rows = tensor.reshape(-1, tensor.shape[-1] if tensor.dim() else 1)
        spread = torch.arange(len(rows), device=rows.device) % (2 * ROW_SPREAD + 1)
        spread = (spread + ROW_SPREAD) % (2 * ROW_SPREAD + 1) - ROW_SPREAD
        spread[-1:] = 0
        inputs.put(name, (rows * 2.0 ** (power + spread[:, None].double())).view(tensor.shape))


def _plant(name: str, threshold: Threshold, inputs: Probed, draw: Draw) -> None:
    """Sets every third value to the threshold, or its negative, as an operand may be an absolute value."""
    values = inputs.tensors[name].double().flatten()
    values[0::6], values[3::6] = threshold.value, -threshold.value
    inputs.put(name, values.view(inputs.tensors[name].shape))


def _contest_probes(reference: Recorded, plain: Probed) -> Iterator[Probe]:
    tape = reference.tape_for(plain.tensors)
    has_indices = any(not tensor.is_floating_point() for tensor in plain.tensors.values())
    for contest in contests(tape)[:MOST_CONTESTS]:
        found = [each for each in operands(contest, tape, plain.tensors) if each.shape[-1] > 1]
        if not found:
            continue
        rows, where = sum(each.shape[:-1].numel() for each in found), contest.words()
        if contest.is_shifted:
            for phase in range(min(MOST_PHASES, math.ceil(len(edge_positions(found[0].shape[-1])) / rows))):
                note = f"when the winner {where} is first, last or at the edge of a tile"
                yield _probe("peaked", note, partial(_crown, reference, contest, phase), phase)
        if contest.is_softmax and has_indices:
            yield _probe(
                "peaked", f"when the chosen class is nearly certain {where}", partial(_convince, reference, contest)
            )
        masked = plain.copy()
        if contest.is_softmax and _mask(reference, contest, masked) and _stays_finite(reference, masked, but=-math.inf):
            note = f"when whole tiles of the logits {where} are minus infinity"
            yield _probe("masked_keys", note, partial(_mask, reference, contest))


def _slopes(reference: Recorded, contest: Contest, inputs: Probed) -> Slopes:
    return Slopes(contest, reference.tape_for(inputs.tensors), inputs.tensors, inputs.bounds)


def _crown(reference: Recorded, contest: Contest, phase: int, inputs: Probed, draw: Draw) -> None:
    slopes, winners, rows_before = _slopes(reference, contest, inputs), [], 0
    rows = sum(each.shape[:-1].numel() for each in slopes.operands)
    for operand in slopes.operands:
        positions, count = torch.tensor(edge_positions(operand.shape[-1])), operand.shape[:-1].numel()
        turns = torch.arange(count) + rows_before + phase * rows
        winners.append(positions[turns % len(positions)].view(operand.shape[:-1]).to(operand.device))
        rows_before += count
    largest = max((float(each.detach().nan_to_num(0, 0, 0).abs().max()) for each in slopes.operands), default=0.0)
    _raise(slopes, winners, contest.sign * (2 * largest + WINNING_LEAD * contest.is_softmax + largest), inputs)


def _convince(reference: Recorded, contest: Contest, inputs: Probed, draw: Draw) -> None:
    slopes = _slopes(reference, contest, inputs)
    totals = torch.cat([each.detach().logsumexp(-1).flatten() for each in slopes.operands])
    doubt = max(SMALLEST_DOUBT, draw.arithmetic.storage.unit_roundoff / 4)
    _raise(slopes, slopes.most_telling(), float(totals.nan_to_num(0, 0, 0).mean()) - math.log(doubt), inputs)


def _raise(slopes: Slopes, winners: list[Tensor], lead: float, inputs: Probed) -> None:
    """Moves the first input that can do it along its gradient, until the winners are larger by `lead` on average."""
    masks = [_one_hot(operand, indices) for operand, indices in zip(slopes.operands, winners, strict=True)]
    for name, slope in slopes.of_inputs(masks).items():
        if slope.any():
            step = lead * sum(indices.numel() for indices in winners) / slope.square().sum()
            inputs.put(name, inputs.tensors[name].double() + (slope * step).clamp(-LARGEST_CHANGE, LARGEST_CHANGE))
            return


def _mask(reference: Recorded, contest: Contest, inputs: Probed, draw: Draw | None = None) -> bool:
    """Hides the start or the end of each row, where an input reaches those logits and no others. Tells if one does."""
    slopes, hidden, rows_before = _slopes(reference, contest, inputs), [], 0
    has_indices = any(not tensor.is_floating_point() for tensor in inputs.tensors.values())
    for operand, telling in zip(slopes.operands, slopes.most_telling(), strict=True):
        width, count = operand.shape[-1], operand.shape[:-1].numel()
        patterns = hiding_masks(width).to(operand.device)
        turns = (torch.arange(count) + rows_before) % len(patterns)
        turns[-1:] *= count < len(patterns)  # the last row gets the first pattern too, which hides the most
        mask = patterns[turns].view(operand.shape)
        mask &= ~_one_hot(operand, telling) if has_indices else True
        # A row keeps what the reference's own mask leaves it, if this one would hide all of that.
        hidden.append(mask & (operand.isfinite() & ~mask).any(-1, keepdim=True))
        rows_before += count
    of_hidden, of_others = slopes.of_inputs(hidden), slopes.of_inputs([~mask for mask in hidden])
    for name, slope in of_hidden.items():
        own = (slope > 0) & (of_others[name] == 0)
        is_elementwise = slope.count_nonzero() <= sum(int(mask.count_nonzero()) for mask in hidden)
        if is_elementwise and own.any() and inputs.bounds[name][0] is None and inputs.tensors[name].element_size() > 1:
            inputs.tensors[name].masked_fill_(own, -torch.inf)
            return True
    return False


def _one_hot(operand: Tensor, indices: Tensor) -> Tensor:
    return torch.arange(operand.shape[-1], device=operand.device) == indices[..., None]


def _zero_probes(reference: Recorded, plain: Probed) -> Iterator[Probe]:
    """Zeros in the first input would hide those in the others, so each side has its own probe."""
    usable, first = zeroable(reference, plain), next(iter(plain.bounds))
    for names in ([name for name in usable if name == first], [name for name in usable if name != first]):
        if names:
            note = f"when {subject(names)} zero at the ends and at the edges of tiles"
            yield _probe("zero_channel", note, partial(zero_edges, names))


def zeroable(reference: Recorded, plain: Probed) -> list[str]:
    """Lists the inputs in which the reference takes zeros."""
    found = []
    for name in plain.bounds:
        zero_edges([name], zeroed := Probed(plain.tensors, {name: plain.bounds[name]}).copy())
        if _stays_finite(reference, zeroed):
            found.append(name)
    return found


def _stays_finite(reference: Recorded, inputs: Probed, but: float = math.nan) -> bool:
    try:
        results = reference.exact(inputs.tensors, Decisions)[1]
    except Exception:  # it does not take such values
        return False
    return all(bool((each.double().isfinite() | (each.double() == but)).all()) for each in results.values())
