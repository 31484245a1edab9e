"""Errors that have a direction. A wide budget admits much noise, but no wrong gain, offset or parameter."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from torch import Tensor

from runner.diagnosis.findings import Finding, uniformly
from runner.diagnosis.mistakes import FIRST_FACTOR, along, distance, result_with, wrong_factor
from runner.harness.master_inputs import MasterInputs
from runner.numerics.budget import TRUNCATION_STEPS
from runner.numerics.formats import Arithmetic
from runner.ops.draw import Tensors

# The unit roundoff of int8 with a scale. Formats finer than the second may be truncated, as TF32 is.
INT8_ROUNDOFF, COARSE_ROUNDOFF = 1 / 254, 2**-6
# What a float32 sum may lose for each of its terms, with some margin.
LOSS_PER_TERM = 2**-20


class Direction(NamedTuple):
    kind: str  # gain, offset, or the name of the op's parameter
    result: str
    values: Tensor
    allowed: float  # in multiples of `values`


def directions(master: MasterInputs) -> Iterator[Direction]:
    """Yields those of the fixed budgets. A derived one learns the gain that it allows from its noisy runs."""
    inputs, problem = master.current, master.current.problem
    own = {name: each for name, each in inputs.expected.items() if each.rms is None and each.value.dim() > 1}
    own = {name: each for name, each in own.items() if each.value.is_floating_point()}
    terms = problem.cost.flops / 2 / max([1, *(each.value.numel() for each in own.values())])
    allowed = _bias(inputs.arithmetic, terms) + problem.reference.gain_slack(inputs.arithmetic)
    for name, each in own.items():
        value, passes = each.value.nan_to_num(0, 0, 0), 2 if name in problem.calling.gradients.values() else 1
        yield Direction("gain", name, value, allowed * passes)
        yield Direction("offset", name, value.square().mean(-1, keepdim=True).sqrt().expand_as(value), 2 * allowed)
    if (parameter := problem.reference.parameter) and (name := parameter.factor.result) in own:
        change = result_with(master, parameter, FIRST_FACTOR) - own[name].value
        yield Direction(parameter.factor.name, name, change / (FIRST_FACTOR - 1), 2 * allowed)


def _bias(arithmetic: Arithmetic, terms: float) -> float:
    """Bounds the relative bias of a sum. Rounding to nearest has little, once the sum has some terms."""
    unit = max(arithmetic.operands.unit_roundoff, arithmetic.int8_qk * INT8_ROUNDOFF)
    of_operands = unit * (2 if unit < COARSE_ROUNDOFF else min(1, 0.25 + 3 / math.sqrt(max(1, terms))))
    return of_operands + 2 * TRUNCATION_STEPS * arithmetic.result.unit_roundoff + LOSS_PER_TERM * terms


def systematic_fault(master: MasterInputs, results: Tensors) -> Finding | None:
    """Finds, of the directions in which a result is too far off, the one that explains most of its error."""
    found = []
    for each in directions(master):
        if each.result not in results:
            continue
        actual, expected = results[each.result], master.current.expected[each.result]
        amount, chance = along(actual, each.values, expected)
        if abs(amount) > each.allowed + chance:
            left, whole = (distance(actual, expected.value + part * each.values, expected) for part in (amount, 0))
            found.append((left / whole, amount, each.allowed + chance, each))
    if not found:
        return None
    _, amount, allowed, (kind, name, *_) = min(found, key=lambda each: each[0])
    if kind == "gain":
        what = f"{name} is {uniformly(1 + amount)}"
    elif kind == "offset":
        what = f"{name} has an offset of {amount:+.0%} of its usual size"
    else:
        parameter = master.current.problem.reference.parameter
        assert parameter is not None
        what = (
            wrong_factor(master, parameter, results[name]) or f"the {kind} is about {1 + amount:.2f} of the right one"
        )
    why = f"the declared precision explains {allowed:.0%} at most" if allowed > 0.01 else "rounding explains under 1%"
    return Finding("gain", what, [why, master.current.probe.note], result=name, is_explained=True)
