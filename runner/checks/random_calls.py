"""The check `distribution`: many calls of a random op, each of which may be possible and yet too many be alike."""

from runner.checks.checker import Checker
from runner.diagnosis.findings import Finding, describe
from runner.numerics.answer import DistributionTest
from runner.ops.general_probes import ALL_POSITIVE


def check_distribution(checker: Checker) -> None:
    test = checker.plain.answer and checker.plain.answer.distribution_test()
    if not test or checker.findings or not checker.wants("distribution"):
        return
    checker.master.load(checker.plain)
    _check_same_seed(checker, test)
    _check_many_calls(checker, test)
    if not test.remark:
        return
    checker.weak.remarks.append(test.remark)
    # No single call could be judged. Terms of one sign do not cancel, and so bring out other faults.
    for probe in (probe for probe in checker.probes(checker.effort.blended) if probe.note == ALL_POSITIVE):
        if checker.load_probe(checker.new_inputs(probe)) and (test := checker.master.answer.distribution_test()):
            _check_many_calls(checker, test)


def _check_same_seed(checker: Checker, test: DistributionTest) -> None:
    if seed := checker.problem.calling.seed:
        first = checker.harness.call({}, "distribution", rules=False).results
        checker.harness.seed -= 1  # torch's own generator goes on, so a kernel that draws from that shows
        if not test.are_alike(first, checker.harness.call({}, "distribution", rules=False).results):
            checker.report(Finding("distribution", f"a second call with the same {seed} makes other draws"))


def _check_many_calls(checker: Checker, test: DistributionTest) -> None:
    inputs, seed, count = checker.master.current, checker.problem.calling.seed, 0
    while test.wants_more() and not checker.findings and not checker.effort.is_out_of_time():
        outcome, count = checker.harness.call({}, "distribution", rules=False), count + 1
        if not checker.effort.blended and not (verdict := checker.judged(outcome)).right:
            checker.report(describe("distribution", verdict, inputs, f"in call {count} of many"))
        test.add(outcome.results)
    if not checker.findings and (fault := test.fault()):
        calls = f"over {count} calls {inputs.probe.note}" + (f", each with the next {seed}" if seed else "")
        checker.report(Finding("distribution", fault, [calls], is_explained=True))
