"""Errors that have a direction. A wide budget admits much noise, but no wrong gain, offset or softmax scale."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from runner.accuracy.diagnosis import Finding, uniformly
from runner.inputs.draw import Tensors
from runner.inputs.host_inputs import HostInputs
from runner.numerics.budget import TRUNCATION_STEPS, Expected
from runner.numerics.elementwise import projection

SCALE_STEP, SCALE_ROUNDS = 0.8, 4
# A mistake explains a result if it leaves at most this share of the error.
LEFT_OVER = 0.25


class Direction(NamedTuple):
    kind: str  # gain, offset or scale
    result: str
    values: Tensor
    allowed: float  # in multiples of `values`


def directions(host: HostInputs) -> Iterator[Direction]:
    """For the hand-derived budgets. A derived one learns the gain that it allows from its noisy runs."""
    inputs, arithmetic = host.current, host.current.arithmetic
    own = {name: each for name, each in inputs.expected.items() if each.rms is None and each.value.dim() > 1}
    own = {name: each for name, each in own.items() if each.value.is_floating_point()}
    sizes = [max(value) if isinstance(value, list) else value for value in inputs.shape.fields().values()]
    terms = inputs.shape.flops() / 2 / max(1, *(each.value.numel() for each in own.values()), 1)
    # Rounding to nearest has little bias, once a sum has some terms. TF32 may be truncated.
    unit = max(arithmetic.operands.unit_roundoff, arithmetic.int8_qk / 254)
    allowed = unit * (2 if unit < 2**-6 else min(1, 0.25 + 3 / math.sqrt(max(1, terms))))
    allowed += 2 * TRUNCATION_STEPS * arithmetic.result.unit_roundoff + 2**-20 * terms
    has_scale = "softmax_scale" in inputs.shape.spec.derived
    if has_scale:  # a denominator in half precision stops growing
        allowed += min(
            0.5, (max(each for each in sizes if type(each) is int) * arithmetic.sums.unit_roundoff / 16) ** 2
        )
    for name, each in own.items():
        value = each.value.nan_to_num(0, 0, 0)
        yield Direction("gain", name, value, allowed * (2 if name in inputs.shape.gradients.values() else 1))
        yield Direction("offset", name, value.square().mean(-1, keepdim=True).sqrt().expand_as(value), 2 * allowed)
    if has_scale and "out" in own:
        change = _with_scale(host, SCALE_STEP)["out"] - own["out"].value
        yield Direction("scale", "out", change / (SCALE_STEP - 1), 2 * allowed)


def systematic_fault(host: HostInputs, results: Tensors) -> Finding | None:
    """Of the directions in which a result is too far off, the one that explains most of its error."""
    found = []
    for each in (each for each in directions(host) if each.result in results):
        actual, expected = results[each.result], host.current.expected[each.result]
        amount, chance = _projection(actual, each.values, expected)
        if abs(amount) > each.allowed + chance:
            left, whole = (_distance(actual, expected.value + part * each.values, expected) for part in (amount, 0))
            found.append((left / whole, amount, each.allowed + chance, each))
    if not found:
        return None
    _, amount, allowed, (kind, name, *_) = min(found, key=lambda each: each[0])
    if kind == "scale":
        what = wrong_scale(host, results[name]) or f"the scale is about {1 + amount:.2f} of the right one"
    else:
        what = (
            f"{name} is {uniformly(1 + amount)}"
            if kind == "gain"
            else f"{name} has an offset of {amount:+.0%} of its usual size"
        )
    why = f"the declared precision explains {allowed:.0%} at most" if allowed > 0.01 else "rounding explains under 1%"
    return Finding("gain", what, [why, host.current.probe.note], result=name, is_explained=True)


def usual_mistake(host: HostInputs, name: str, results: Tensors) -> str | None:
    """In words, the usual mistake that this wrong result is nearest to, if it is near."""
    expected, actual = host.current.expected[name], results[name]
    best, least = None, LEFT_OVER * _distance(actual, expected.value, expected)
    with host.on_device():
        for words, shape, tensors in host.definition.mistakes_for(host.current.shape, host.tensors, name):
            value = (host.values_if(shape, tensors, results) if shape else tensors).get(name)
            if value is None or value.shape != actual.shape:
                continue
            if (distance := _distance(actual, value, expected)) < least:
                best, least = words, distance
    if best:
        return f"the result matches {best}"
    return wrong_scale(host, actual) if name == "out" and host.current.probe.check == "random" else None


def wrong_scale(host: HostInputs, actual: Tensor) -> str | None:
    """Fits the factor on the softmax scale, by the secant method."""
    shape, expected = host.current.shape, host.current.expected["out"]
    if "softmax_scale" not in shape.spec.derived or not shape.softmax_scale:
        return None
    limit = LEFT_OVER * _distance(actual, expected.value, expected)
    unscaled = 1 / shape.softmax_scale
    if unscaled != 1 and _distance(actual, _with_scale(host, unscaled)["out"], expected) < limit / 4:
        return "the result matches no scale"
    (before, earlier), factor = (1.0, expected.value), SCALE_STEP
    for _ in range(SCALE_ROUNDS):
        value = _with_scale(host, factor)["out"]
        step = _projection(actual, value - earlier, replace(expected, value=value))[0] * math.log(factor / before)
        if abs(step) < 1e-3:
            break
        before, earlier, factor = factor, value, factor * math.exp(max(-1.5, min(1.5, step)))
    # Under a wide budget, the format's own noise stays beside the mistake.
    limit *= 3 if host.current.arithmetic.is_wide else 1
    # Lost weight makes rows smaller, and so does a lower scale. The scale must explain more than a factor for each row.
    right = expected.value.nan_to_num(0)
    by_row = ((actual * right).sum(-1, keepdim=True) / right.square().sum(-1, keepdim=True)).nan_to_num(1) * right
    is_near = _distance(actual, value, expected) < min(limit, (1 - LEFT_OVER / 2) * _distance(actual, by_row, expected))
    hint = {0.69: " (ln 2: exp2 needs a factor of log2(e))", 1.44: " (log2(e): exp needs no such factor)"}
    return f"the scale is {factor:.2f} of the right one{hint.get(round(factor, 2), '')}" if is_near else None


def _with_scale(host: HostInputs, factor: float) -> Tensors:
    shape = host.current.shape.forward_shape
    return host.values_if(shape.changed(scale=shape.softmax_scale * factor), host.tensors)


def _projection(actual: Tensor, direction: Tensor, expected: Expected) -> tuple[float, float]:
    return projection(actual, direction, expected.value, expected.budget, expected.judged)


def _distance(actual: Tensor, value: Tensor, expected: Expected) -> float:
    """NaN, which is near to nothing, if the result has NaN."""
    return float(torch.where(expected.informative(), actual.double() - value, 0).norm())
