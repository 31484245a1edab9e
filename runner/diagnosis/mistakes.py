"""Names the mistake that a wrong result is nearest to: a usual one of its op's, or a wrong factor on a parameter."""

import math
from dataclasses import replace

import torch
from torch import Tensor

from runner.harness.master_inputs import MasterInputs
from runner.numerics.budget import Expected
from runner.ops.draw import Tensors
from runner.ops.problem import Parameter
from runner.standalone.elementwise import projection

# A mistake explains a result if it leaves at most this share of the error.
LEFT_OVER = 0.25
# The secant method starts from this factor, moves its logarithm by at most the largest step, and ends below the
# smallest.
FIRST_FACTOR, LARGEST_STEP, SMALLEST_STEP, ROUNDS = 0.8, 1.5, 1e-3, 4


def usual_mistake(master: MasterInputs, name: str, results: Tensors) -> str | None:
    """Says which mistake the result of this name is nearest to, if it is near."""
    expected, actual, reference = master.current.expected[name], results[name], master.current.problem.reference
    best, nearest = None, LEFT_OVER * distance(actual, expected.value, expected)
    with master.on_device():
        for words, answer_for, tensors in reference.mistakes(master.tensors, name):
            values = master.answer_of(answer_for, tensors).values_near(results) if answer_for else tensors
            if name not in values or values[name].shape != actual.shape:
                continue
            if (own := distance(actual, values[name], expected)) < nearest:
                best, nearest = words, own
    if best:
        return f"the result matches {best}"
    if reference.parameter and reference.parameter.factor.result == name and master.current.probe.check == "random":
        return wrong_factor(master, reference.parameter, actual)
    return master.answer.cause(name, results)


def wrong_factor(master: MasterInputs, parameter: Parameter, actual: Tensor) -> str | None:
    """Fits a factor on the parameter, by the secant method, and says what it is if it explains the result."""
    if not parameter.value:
        return None
    name, expected = parameter.factor.name, master.current.expected[parameter.factor.result]
    limit = LEFT_OVER * distance(actual, expected.value, expected)
    to_one = 1 / parameter.value
    if to_one != 1 and distance(actual, result_with(master, parameter, to_one), expected) < LEFT_OVER * limit:
        return f"the result matches no {name}"

    before, earlier, factor = 1.0, expected.value, FIRST_FACTOR
    for _ in range(ROUNDS):
        value = result_with(master, parameter, factor)
        step = along(actual, value - earlier, replace(expected, value=value))[0] * math.log(factor / before)
        if abs(step) < SMALLEST_STEP:
            break
        before, earlier, factor = factor, value, factor * math.exp(max(-LARGEST_STEP, min(LARGEST_STEP, step)))
    if master.current.arithmetic.is_wide:  # the format's own noise stays beside the mistake
        limit = (1 - LEFT_OVER) / LEFT_OVER * limit
    # Lost terms make rows smaller, as a lower factor may. So it must explain more than a factor for each row does.
    right = expected.value.nan_to_num(0)
    by_row = ((actual * right).sum(-1, keepdim=True) / right.square().sum(-1, keepdim=True)).nan_to_num(1) * right
    if not distance(actual, value, expected) < min(limit, (1 - LEFT_OVER / 2) * distance(actual, by_row, expected)):
        return None
    cause = parameter.factor.causes.get(round(factor, 2))
    return f"the {name} is {factor:.2f} of the right one" + (f" ({cause})" if cause else "")


def result_with(master: MasterInputs, parameter: Parameter, factor: float) -> Tensor:
    """Gives the right result if the parameter were so many times as large."""
    return master.answer_of(parameter.times(factor)).expected[parameter.factor.result].value


def along(actual: Tensor, direction: Tensor, expected: Expected) -> tuple[float, float]:
    """Measures the error in multiples of the direction, and how much of that chance could explain."""
    return projection(actual, direction, expected.value, expected.budget, expected.judged)


def distance(actual: Tensor, value: Tensor, expected: Expected) -> float:
    """Measures over the judged elements. If the result has NaN, so has this, and it is near to nothing."""
    return float(torch.where(expected.informative(), actual.double() - value, 0).norm())
