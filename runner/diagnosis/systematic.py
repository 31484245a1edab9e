"""Errors that have a direction. A wide budget admits much noise, but no wrong gain, offset or parameter."""

import math
from collections.abc import Iterator
from dataclasses import replace

from runner.diagnosis.findings import Finding, uniformly
from runner.diagnosis.mistakes import FIRST_FACTOR, along, distance, result_with, wrong_factor
from runner.harness.master_inputs import MasterInputs
from runner.numerics.budget import TRUNCATION_STEPS, Direction
from runner.numerics.formats import INT8_ROUNDOFF, Arithmetic
from runner.numerics.judge import relative_error
from runner.ops.draw import Tensors
from runner.ops.problem import Parameter

# Formats finer than this may be truncated, as TF32 is.
COARSE_ROUNDOFF = 2**-6
# What a float32 sum may lose for each of its terms, with some margin.
LOSS_PER_TERM = 2**-20
# In roundings: a kernel may round a parameter to its dtype, and its other errors may lean that way a little.
ROUNDED_PARAMETER = 1.25
NUDGE = 2.0**-10


def directions(master: MasterInputs, results: Tensors, is_thorough: bool) -> Iterator[Direction]:
    """Yields the directions to test, for the answer's first part.

    Unless a precision is declared, the gain has its own test, and an offset shows."""
    inputs, problem = master.current, master.current.problem
    own = {
        name: each
        for name, each in master.answer.first_part.expected.items()
        if each.rms is None and each.value.dim() > 1
    }
    own = {name: each for name, each in own.items() if each.value.is_floating_point()}
    terms = problem.cost.flops / 2 / max([1, *(each.value.numel() for each in own.values())])
    allowed = _bias(inputs.arithmetic, terms) + problem.reference.gain_slack(inputs.arithmetic)
    if inputs.arithmetic.is_wide:
        for name, each in own.items():
            value, passes = each.value.nan_to_num(0, 0, 0), 2 if name in problem.calling.gradients.values() else 1
            yield Direction("gain", name, value, allowed * passes)
            yield Direction("offset", name, value.square().mean(-1, keepdim=True).sqrt().expand_as(value), 2 * allowed)
    parameter = problem.reference.parameter
    if parameter and (name := parameter.factor.result) in own.keys() & results.keys():
        if inputs.arithmetic.is_wide:
            change = result_with(master, parameter, FIRST_FACTOR) - own[name].value
            yield Direction(parameter.factor.name, name, change / (FIRST_FACTOR - 1), 2 * allowed)
        elif is_thorough and relative_error(results[name], own[name]) > inputs.arithmetic.result.unit_roundoff / 2:
            yield _beside_gain(master, parameter, name)
    yield from master.answer.directions(results)


def _beside_gain(master: MasterInputs, parameter: Parameter, name: str) -> Direction:
    """Takes the common factor out of the parameter's direction, so that truncation does not count against it."""
    expected, unit = master.current.expected[name], master.current.arithmetic.storage.unit_roundoff
    value = expected.value.nan_to_num(0, 0, 0)
    change = (result_with(master, parameter, 1 + NUDGE) - expected.value).nan_to_num_(0, 0, 0) / NUDGE
    gain, _ = along(change + value, value, replace(expected, value=value))
    return Direction(parameter.factor.name, name, change - gain * value, ROUNDED_PARAMETER * unit + LOSS_PER_TERM)


def _bias(arithmetic: Arithmetic, terms: float) -> float:
    """Bounds the relative bias of a sum. Rounding to nearest has little, once the sum has some terms."""
    unit = max(arithmetic.operands.unit_roundoff, arithmetic.int8_qk * INT8_ROUNDOFF)
    of_operands = unit * (2 if unit < COARSE_ROUNDOFF else min(1, 0.25 + 3 / math.sqrt(max(1, terms))))
    return of_operands + 2 * TRUNCATION_STEPS * arithmetic.result.unit_roundoff + LOSS_PER_TERM * terms


def systematic_fault(master: MasterInputs, results: Tensors, is_thorough: bool = True) -> Finding | None:
    """Finds, of the directions in which a result is too far off, the one that explains most of its error."""
    found, part = [], master.answer.first_part
    for each in directions(master, results, is_thorough):
        if each.result not in results:
            continue
        actual, expected = part.rows.of(each.result, results[each.result]), part.expected[each.result]
        amount, chance = along(expected.without_waived_error(actual), each.values, expected)
        chance = 0.0 if each.includes_chance else chance
        if abs(amount) > each.allowed + chance:
            left, whole = (distance(actual, expected.value + times * each.values, expected) for times in (amount, 0))
            found.append((left / whole, amount, each.allowed + chance, each))
    if not found:
        return None
    _, amount, allowed, (kind, name, *_) = min(found, key=lambda each: each[0])
    if kind == "gain":
        what = f"{name} is {uniformly(1 + amount)}"
    elif kind == "offset":
        what = f"{name} has an offset of {amount:+.0%} of its usual size"
    elif not (parameter := master.current.problem.reference.parameter) or kind != parameter.factor.name:
        cause = master.answer.cause(name, results) or f"as if {kind} were {amount:+.1%} off"
        what = f"{name} has a small systematic error, {cause}"
    else:
        what = (
            wrong_factor(master, parameter, results[name]) or f"the {kind} is about {1 + amount:.2f} of the right one"
        )
    excuse = "the declared precision" if master.current.arithmetic.is_wide else "rounding"
    why = f"{excuse} explains {100 * allowed:.2g}% at most"
    return Finding("gain", what, [why, master.current.probe.note], result=name, is_explained=True)
