"""The check `resize`: a call at about half the size, on the front of the same buffers."""

from runner.checks.checker import Checker
from runner.checks.refusals import is_refusal
from runner.core.backend import decode_fault
from runner.core.checks import PADDINGS
from runner.core.errors import InterpreterLimit, ReferenceFault, RuleBroken
from runner.core.errors import describe as describe_error
from runner.diagnosis.attribution import Attribution
from runner.diagnosis.findings import Finding, describe
from runner.harness.input_set import InputSet
from runner.ops.draw import RANDOM
from runner.ops.problem import Problem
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
        if is_front or not _passes_with_a_probe(checker, half):
            switch_to(inputs)
            _call(checker, inputs)
        checker.half_size_call = "made"
    except ReferenceFault:  # it need not be defined at other sizes
        checker.half_size_call = "not made"
    except WrongResultType as error:
        checker.half_size_call = "made"
        checker.report(Finding("resize", str(error)))
    except Exception as error:
        # A compiler's refusal is loud, and is of a size that the user did not ask for.
        fault = decode_fault(checker.job.backend, str(error))
        is_compilers = isinstance(error, InterpreterLimit) or getattr(error, "check", None) == "compile"
        is_compilers |= bool(fault and fault.check)
        if not is_compilers and not is_refusal(error, harness):
            raise
        checker.half_size_call = "declined"
        checker.refusal = describe_error(error) if type(error) is RuntimeError else str(error) if is_compilers else None
    if finding := checker.findings.get("resize"):
        name, spec = next(iter(inputs.result_specs().items()))
        size = f"{name} is {list(spec.dims)}"
        finding.patterns.insert(0, f"in a call of half the size ({size}) on the front of the same buffers")
    switch_to(whole)
    return checker.half_size_call == "made"


def _passes_with_a_probe(checker: Checker, half: Problem) -> bool:
    """Saves a costly case one reference. If the call is wrong, the size and the probe are each tried alone."""
    probes = checker.probes(blended=True) if checker.effort.blended and half.calling.upstream else []
    if not (probe := next((each for each in probes if each.condition and checker.wants(each.condition[0])), None)):
        return False
    assert probe.condition is not None
    checker.master.load(checker.new_inputs(probe, half))
    outcome = checker.harness.call(checker.conditions(False, **dict([probe.condition])), probe.condition[0])
    is_right = checker.master.judge(outcome.results).right and not outcome.broken_rules
    if is_right and not checker.master.answer.overall_faults(outcome.results):
        checker.judged(outcome)
        checker.tried.append(probe)
    return probe in checker.tried


def _call(checker: Checker, inputs: InputSet) -> None:
    verdict = checker.judged(checker.harness.call(checker.conditions(), "resize"), blame="resize")
    if not verdict.right:
        found = Attribution(checker.harness, None, retries=1).findings(verdict, checker.conditions())[0]
        checker.report(found if found.check in ("repeat", *PADDINGS) else describe("resize", verdict, inputs, ""))
