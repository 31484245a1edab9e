"""The check `resize`: a call at about half the size, on the front of the same buffers."""

from runner.checks.checker import Checker
from runner.checks.refusals import is_refusal
from runner.core.checks import PADDINGS
from runner.core.errors import ReferenceFault, RuleBroken
from runner.core.errors import describe as describe_error
from runner.diagnosis.attribution import Attribution
from runner.diagnosis.findings import Finding, describe
from runner.harness.input_set import InputSet
from runner.ops.draw import RANDOM
from runner.standalone.calling import WrongResultType


def make_half_size_call(checker: Checker) -> bool:
    """Tells whether the call was made. Afterwards the master copy has the values that it had before."""
    master, harness, whole = checker.master, checker.harness, checker.master.current
    if not checker.wants("resize") or "random" in checker.findings or not (found := checker.problem.half()):
        return False
    half, is_front = found
    inputs = whole.front(half) if is_front else checker.new_inputs(RANDOM, half)
    switch_to = master.view_as if is_front else master.load
    try:
        harness.kernel.check_limits(half.shape, harness.backend.describe())
    except (NotImplementedError, RuleBroken):
        checker.half_size_call = "declined"
        return False

    try:
        switch_to(inputs)
        checker.half_size_call = "made"
        _call(checker, inputs)
    except ReferenceFault:  # it need not be defined at other sizes
        checker.half_size_call = "not made"
    except WrongResultType as error:
        checker.report(Finding("resize", str(error)))
    except Exception as error:
        if not is_refusal(error, harness):
            raise
        checker.half_size_call = "declined"
        checker.refusal = describe_error(error) if type(error) is RuntimeError else None
    if finding := checker.findings.get("resize"):
        name, spec = next(iter(inputs.result_specs().items()))
        size = f"{name} is {list(spec.dims)}"
        finding.patterns.insert(0, f"in a call of half the size ({size}) on the front of the same buffers")
    switch_to(whole)
    return checker.half_size_call == "made"


def _call(checker: Checker, inputs: InputSet) -> None:
    verdict = checker.judged(checker.harness.call(checker.conditions(), "resize"), blame="resize")
    if not verdict.right:
        found = Attribution(checker.harness, None, retries=1).findings(verdict, checker.conditions())[0]
        checker.report(found if found.check in ("repeat", *PADDINGS) else describe("resize", verdict, inputs, ""))
