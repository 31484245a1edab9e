"""A hand-derived budget bounds each element's worst case. That is no excuse for a whole result that is far off."""

import math

from runner.diagnosis.findings import Finding
from runner.harness.master_inputs import MasterInputs
from runner.numerics.derived.noise import ONE_ROUNDING, Noise
from runner.numerics.derived.wide_tensor import is_continuous
from runner.numerics.formats import E4M3, FLOAT32, INT8_ROUNDOFF, Arithmetic, coarsest
from runner.numerics.judge import LARGE_ERROR, relative_error
from runner.ops.draw import Tensors

# A right kernel's error may be this many times the largest of so many that rounding the inputs makes.
MARGIN, DRAWS = 2.0, 4
# The norm of so few errors is left to the budgets, as chance moves it far.
FEWEST_ELEMENTS = 64


def large_error(master: MasterInputs, results: Tensors) -> Finding | None:
    """Finds a result that is further off than rounding the inputs to the kernel's formats would put it."""
    inputs = master.current
    arithmetic, gradients = inputs.arithmetic, inputs.problem.calling.gradients.values()
    if arithmetic.scores.unit_roundoff or arithmetic.sums.unit_roundoff:  # these explain errors of any size
        return None
    for name, actual in results.items():
        expected = master.answer.first_part.expected[name]
        # A derived budget has this rule built in. A gradient may cancel to far less than the results it starts from.
        if expected.rms or name in gradients or not is_continuous(actual.dtype) or actual.numel() < FEWEST_ELEMENTS:
            continue
        if (error := relative_error(actual, expected)) <= LARGE_ERROR:
            continue
        explained = relative_error(expected.value.to(actual.dtype), expected)
        for number in range(DRAWS):
            answer = master.answer_of(inputs.problem.reference.answer, _rounded(master.tensors, arithmetic, number))
            moved = relative_error(answer.expected[name].value, expected)
            explained = max(explained, math.hypot(moved, ONE_ROUNDING * arithmetic.operands.unit_roundoff))
            if error <= MARGIN * explained:
                break
        else:
            excuse = "the declared precision" if arithmetic.is_wide else "rounding"
            why = f"{excuse} explains {max(LARGE_ERROR, MARGIN * explained):.0%} at most"
            return Finding("rms", f"all of {name} is off by {error:.0%}", [why, inputs.probe.note], result=name)
    return None


def _rounded(tensors: Tensors, arithmetic: Arithmetic, number: int) -> Tensors:
    """Rounds each float input to a random grid. Odd draws give the format a scale for the tensor."""
    to = coarsest(arithmetic.storage, arithmetic.operands)
    # A move of under half an ulp would be lost when the values go back to their dtype.
    noise = Noise(FLOAT32, number, coarser=1 if to.unit_roundoff > arithmetic.storage.unit_roundoff else 2)
    is_fp8 = to.unit_roundoff >= E4M3.unit_roundoff
    smallest_share = INT8_ROUNDOFF if arithmetic.int8_qk else is_fp8 * E4M3.underflow_error / E4M3.largest
    found = {}
    for name, tensor in tensors.items():
        if not is_continuous(tensor.dtype):
            found[name] = tensor.clone()
        elif number % 2 and smallest_share:
            found[name] = noise.quantised(tensor.float(), to.unit_roundoff, smallest_share).to(tensor.dtype)
        else:
            found[name] = noise.rounded(tensor.float(), to).to(tensor.dtype)
    return found
