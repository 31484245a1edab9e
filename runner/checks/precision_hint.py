"""Finds the `precision=` under which a kernel's wrong values would be right, and the one that changes nothing."""

from dataclasses import replace

from runner.checks.checker import Checker
from runner.core.checks import FAMILY_OF
from runner.diagnosis.large_error import large_error
from runner.diagnosis.systematic import systematic_fault
from runner.harness.input_set import InputSet
from runner.harness.terms import arithmetic_for
from runner.harness.vetting import NothingToJudge
from runner.numerics.formats import PRECISIONS, Arithmetic
from runner.numerics.judge import shares
from runner.ops.draw import RANDOM, Tensors

# The mildest first, so that the hint admits no more than it must. Each comes with the checks that such a
# kernel is bound to trip one of: a wide budget would also swallow faults that have nothing to do with it.
CANDIDATES = {
    ("fp8_accumulate",): {"random", "long_sum", "large_values"},
    ("tf32",): {"random", "needles", "rms"},
    ("bf16_operands",): {"random", "needles", "rms"},
    ("half_scores",): {"logit_shift", "random"},
    ("half_accumulate",): {"long_sum", "large_values"},
    ("half_scores", "half_accumulate"): {"long_sum", "large_values"},
    ("int8_qk",): {"random", "biased_keys"},
    ("fp8",): {"random"},
}
OF_FLOAT32 = ("tf32", "bf16_operands")
# For normal errors that ratio is about 7, and budgets do not follow every element's deviation exactly.
MOST_OVER_MEDIAN = 30


def precision_to_declare(checker: Checker) -> tuple[str, ...] | None:
    """Runs the value probes again under each candidate, so a hint that is given will work."""
    findings = [finding for finding in checker.findings.values() if FAMILY_OF[finding.check] == "values"]
    scaled = any(finding.factor is not None for finding in findings if finding.check in ("random", "gain"))
    if not findings or scaled or any(finding.is_explained for finding in findings):
        return None
    problem, terms = checker.problem, checker.master.terms
    for candidate, signs in CANDIDATES.items():
        # A costly case stops at its first failure.
        # So does one with a derived budget, which may be any of the value checks.
        seen = signs & {*checker.findings, *terms.waived} or not problem.reference.has_fixed_budgets
        if not (seen or (checker.effort.blended and "random" in checker.findings)):
            continue
        if set(candidate) <= set(terms.precision) or not set(candidate) <= set(problem.reference.precisions):
            continue
        if any(_why_idle(checker, name) for name in candidate):
            continue
        precision = tuple(name for name in PRECISIONS if name in terms.precision + candidate)
        arithmetic = arithmetic_for(problem, precision, checker.harness.backend.function_errors)
        if _passes(checker, replace(arithmetic, rtol=checker.job.rtol)):
            return precision
    return None


def idle_precisions(checker: Checker) -> list[str]:
    """Warns of each value of `precision=` that leaves every budget of this job as it is."""
    reasons = {name: _why_idle(checker, name) for name in checker.job.precision}
    return [f"precision={name} changes nothing: {why}." for name, why in reasons.items() if why]


def _why_idle(checker: Checker, name: str) -> str | None:
    if name in OF_FLOAT32 and checker.problem.shape.dtype != "float32":
        return "it applies only to a float32 case"
    if name == "fp8_accumulate" and not _has_fp8(checker):
        return "it applies only to products of FP8"
    answer = checker.master.current.answer if checker.tally.calls else None
    return answer.ignores(name, checker.problem.reference.precisions) if answer else None


def _has_fp8(checker: Checker) -> bool:
    is_stored = any(spec.dtype.startswith("float8") for spec in checker.problem.layout.inputs.values())
    return is_stored or "fp8" in checker.master.terms.precision


def _passes(checker: Checker, arithmetic: Arithmetic) -> bool:
    probes = [RANDOM, *checker.usable_probes(arithmetic, checker.effort.blended)]
    # What failed before is the likeliest to fail again.
    for number, probe in sorted(enumerate(probes), key=lambda item: item[1].check not in checker.findings):
        try:
            checker.master.load(InputSet(checker.problem, probe, number, arithmetic))
            results = checker.harness.call({}, probe.check, rules=False).results
            if not checker.master.judge(results).right or checker.master.answer.overall_faults(results):
                checker.master.examine_reference()
                return False
            if large_error(checker.master, results):
                return False
            if probe is RANDOM and (systematic_fault(checker.master, results) or _is_local(checker, results)):
                return False
        except NothingToJudge:
            continue
        except Exception:  # the job has failed already, and a hint must not replace that finding
            return False
    return True


def _is_local(checker: Checker, results: Tensors) -> bool:
    """Tells whether the error stands out in a few elements. That of a format is spread over all."""
    finding = checker.findings.get("random")
    if not finding or finding.result not in results:
        return False
    # After one replay, some element's budget is tiny by chance.
    checker.master.answer.settle()
    part = checker.master.answer.first_part
    expected = part.expected[finding.result]
    found = shares(part.rows.of(finding.result, results[finding.result]), expected)[
        expected.informative() & (expected.value != 0)
    ]
    return bool(found.numel() and found.max() > MOST_OVER_MEDIAN * found.median())
