"""Says where a result is wrong, and what pattern the wrong elements make."""

import math
from dataclasses import dataclass, field, replace

import numpy as np
import torch
from torch import Tensor

from runner.harness.input_set import InputSet
from runner.numerics.budget import Expected
from runner.numerics.judge import OverallFault, Verdict, common_factor, shares

# A few elements just over budget fall anywhere. Only errors well over it say something by where they lie.
CLEARLY_WRONG = 2.0
FEWEST_FOR_A_PATTERN = 8
TILE_SIZES = (16, 32, 64, 128, 256, 8, 4, 2)  # the likeliest first
USUAL_AXES = {1: ("element",), 2: ("row", "column")}


@dataclass
class Finding:
    check: str
    what: str
    patterns: list[str] = field(default_factory=list)
    where: dict[str, int] | None = None
    expected: float | None = None
    actual: float | None = None
    budget_share: float | None = None
    allowed_gain: float | None = None
    result: str | None = None
    factor: float | None = None  # if the whole result is off by one factor
    is_explained: bool = False  # whether its cause is known, and is not a lower precision
    severity: str = "ordinary"
    aspect: str | None = None  # of the result's form

    def sentence(self) -> str:
        return "; ".join([f"{self.check}: {self.what}", *self.patterns])


def describe(check: str, verdict: Verdict, inputs: InputSet, circumstance: str, cause: str | None = None) -> Finding:
    """Describes the worst element.

    With a `cause`, the places of the others are left out, as they would only mislead.
    """
    assert inputs.answer is not None
    part, axes = inputs.answer.part_with_fault(), inputs.result_specs()[verdict.name].axes
    expected, rows = (
        verdict.expected or part.expected[verdict.name],
        part.rows if verdict.name in part.rows.names else None,
    )
    verdict = replace(verdict, actual=part.rows.of(verdict.name, verdict.actual))
    rank = verdict.actual.dim()
    axes = axes or USUAL_AXES.get(rank) or tuple(f"axis-{number} position" for number in range(rank))
    share = shares(verdict.actual, expected)
    index = tuple(int(i) for i in np.unravel_index(int(share.argmax()), share.shape))
    where = dict(zip(axes, index, strict=True))
    if rows:
        where[axes[rows.axis]] += rows.start
    actual, value = float(verdict.actual[index]), float(expected.value[index])
    place = ", ".join(f"{axis} {at}" for axis, at in where.items())
    wanted = (
        "any finite value"
        if math.isinf(expected.budget[index]) and math.isfinite(value)
        else _number(expected.value[index])
    )
    excess = f" ({verdict.share:.3g}× the budget)" if math.isfinite(verdict.share) else ""
    element = f"{verdict.name} at {place}" if place else verdict.name
    if rank > len(USUAL_AXES) and not inputs.result_specs()[verdict.name].axes:
        element = f"{verdict.name}{list(where.values())}"
    what = f"{element} is {_number(verdict.actual[index])}, expected {wanted}{excess}"

    wrong = share > 1
    found = verdict.actual.double() if verdict.actual.element_size() == 8 else verdict.actual.float()
    factor = _only_factor(found, expected)
    kind = cause or _kind_of_error(found, expected, wrong, factor) or _narrowed(verdict.actual, expected)
    patterns = [circumstance, kind, expected.remark]
    if verdict.share > CLEARLY_WRONG and not cause:
        lengths = inputs.row_lengths
        for number, axis in enumerate(axes):
            hit = wrong.movedim(number, 0).reshape(wrong.shape[number], -1).any(1).nonzero()[:, 0].tolist()
            if len(hit) < wrong.shape[number] and not (rows and number == rows.axis):
                by_length = _by_length(hit, lengths) if lengths and number == 0 and len(lengths) == len(wrong) else None
                patterns.append(by_length or _by_position(axis, hit, wrong.shape[number], int(wrong.sum())))
    if rank:
        within = (
            f" in {axes[rows.axis]}s {rows.start} to {rows.start + rows.count - 1}, the first wrong block"
            if rows
            else ""
        )
        patterns.append(f"{int(wrong.sum()):,} of {wrong.numel():,} elements{within}")
    return Finding(
        check,
        what,
        list(filter(None, patterns)),
        where,
        value,
        actual,
        verdict.share,
        result=verdict.name,
        factor=factor,
        is_explained=bool(cause),
    )


def describe_overall(name: str, fault: OverallFault, inputs: InputSet, cause: str | None) -> Finding:
    assert inputs.answer is not None
    patterns = list(filter(None, [inputs.probe.note, cause, inputs.answer.part_with_fault().expected[name].remark]))
    if fault.kind == "gain":
        what, why = f"{name} is {uniformly(fault.measured)}", f"rounding explains {fault.allowed:.2g} at most"
        return Finding("gain", what, [why, *patterns], allowed_gain=fault.allowed, result=name, factor=fault.measured)
    what = f"the error of {name} is {fault.measured / fault.allowed:.2g}× what rounding explains, on average"
    return Finding("rms", what, ["no single element is far off", *patterns], result=name, is_explained=bool(cause))


def _number(element: Tensor) -> str:
    return f"{element.item():.6g}" if element.is_floating_point() else str(int(element))


def uniformly(factor: float) -> str:
    distance = min(abs(factor - 1), abs(factor)) or 1  # enough digits to tell it from 1 and from 0
    digits = 2 if distance > 0.005 else max(5, 1 - math.floor(math.log10(distance)))
    return f"uniformly {factor:.{digits}f}× the right values"


def _only_factor(actual: Tensor, expected: Expected) -> float | None:
    """Finds the factor that explains every error, if there is one. A single element would always have one."""
    if actual.numel() < 2 or not expected.value.is_floating_point():
        return None
    factor, _ = common_factor(actual, expected)
    scaled = replace(expected, value=expected.value * factor, budget=expected.budget * max(1, abs(factor)))
    return factor if float(shares(actual, scaled).max()) <= 1 else None


def _kind_of_error(actual: Tensor, expected: Expected, wrong: Tensor, factor: float | None) -> str | None:
    values = actual[wrong]
    for test, name in ((torch.isnan, "NaN"), (torch.isinf, "infinite"), (torch.logical_not, "zero")):
        if bool(test(values).all()):
            return f"every wrong value is {name}"
    if factor is not None:
        return uniformly(factor)
    if actual.dim() > 1 and min(actual.shape[-1], len(values)) >= FEWEST_FOR_A_PATTERN and values.isfinite().all():
        value = expected.value.nan_to_num(0)
        factors = ((actual * value).sum(-1, keepdim=True) / value.square().sum(-1, keepdim=True)).nan_to_num(1)
        scaled = factors[wrong.any(-1)]
        if float(shares(actual, replace(expected, value=expected.value * factors)).max()) <= 1 and scaled.max() < 0.99:
            ends = dict.fromkeys(f"{end:.2f}×" for end in scaled.aminmax())
            return f"whole rows are {' to '.join(ends)} the right values"
    return None


def _narrowed(actual: Tensor, expected: Expected) -> str | None:
    """Tells a float32 result that went through half precision, as autograd widens a gradient without a word."""
    if actual.dtype != torch.float32 or actual.numel() < FEWEST_FOR_A_PATTERN:
        return None
    for dtype in (torch.bfloat16, torch.float16):
        fits, should_fit = (torch.equal(each.to(dtype).float(), each) for each in (actual, expected.value.float()))
        if fits and not should_fit:
            return f"every value is a {str(dtype).removeprefix('torch.')} number, so it went through that dtype"
    return None


def _by_position(axis: str, hit: list[int], size: int, wrong_elements: int) -> str | None:
    count = len(hit)
    if wrong_elements < 2 * count:  # too few for their places to be more than chance
        return None
    plural = f"{count} {axis}s" if count > 1 else axis
    if hit[0] == size - count:
        return f"only the last {plural}"
    if hit[-1] == count - 1:
        return f"only the first {plural}"
    if count == 1:
        return f"only {axis} {hit[0]}"
    if hit[-1] - hit[0] == count - 1:
        return f"only {axis}s {hit[0]} to {hit[-1]}"
    if count > 2 and hit == list(range(hit[0], size, hit[1] - hit[0])):
        return f"only one {axis} in {hit[1] - hit[0]}, from {axis} {hit[0]}"
    return f"only {axis}s {', '.join(map(str, hit))}" if count <= min(6, size // 2) else None


def _by_length(hit: list[int], lengths: tuple[int, ...]) -> str | None:
    bad = {lengths[sequence] for sequence in hit}
    good = {lengths[sequence] for sequence in set(range(len(lengths))) - set(hit)}
    if bad == {0} and 0 not in good:
        return "only sequences of length 0"
    good.discard(0)
    if not good or bad & good:
        return None
    for tile in TILE_SIZES:
        if all(length % tile for length in bad) and not any(length % tile for length in good):
            return f"only sequences whose length is not a multiple of {tile}"
    for tile in TILE_SIZES:
        if len(bad) > 1 and not any(length % tile for length in bad) and all(length % tile for length in good):
            return f"only sequences whose length is a multiple of {tile}"
    if min(bad) > max(good):
        return f"only sequences longer than {max(good)}"
    return f"only sequences shorter than {min(good)}" if max(bad) < min(good) else None
