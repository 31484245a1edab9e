"""Finds the `precision=` under which a kernel's wrong values would be right."""

from dataclasses import replace

from runner.accuracy.accuracy_check import AccuracyCheck
from runner.accuracy.systematic import systematic_fault
from runner.core.checks import FAMILY_OF
from runner.inputs.draw import RANDOM, Tensors
from runner.inputs.host_inputs import InputSet, NothingToJudge
from runner.numerics.formats import PRECISIONS, Arithmetic
from runner.numerics.judge import shares

# The mildest first, so that the hint admits no more than it must. Each comes with the checks that such a
# kernel is bound to trip one of: a wide budget would also swallow faults that have nothing to do with it.
CANDIDATES = {
    ("tf32",): {"random", "needles", "rms"},
    ("bf16_operands",): {"random", "needles", "rms"},
    ("half_scores",): {"logit_shift", "random"},
    ("half_accumulate",): {"long_sum", "large_values"},
    ("half_scores", "half_accumulate"): {"long_sum", "large_values"},
    ("int8_qk",): {"random", "biased_keys"},
    ("fp8",): {"random"},
}
OF_FLOAT32 = [("tf32",), ("bf16_operands",)]
# For normal errors that ratio is about 7, and budgets do not follow every element's deviation exactly.
MOST_OVER_MEDIAN = 30


def precision_to_declare(accuracy: AccuracyCheck) -> tuple[str, ...] | None:
    """The value probes are run again under each candidate, so a hint that is given will work."""
    findings = [finding for finding in accuracy.findings.values() if FAMILY_OF[finding.check] == "values"]
    scaled = any(finding.factor is not None for finding in findings if finding.check in ("random", "gain"))
    if not findings or scaled or any(finding.is_explained for finding in findings):
        return None
    shape, declared = accuracy.job.shape, accuracy.job.precision
    for candidate, signs in CANDIDATES.items():
        # A costly case stops at its first failure.
        seen = signs & {*accuracy.findings, *accuracy.job.skip_checks}
        if not (seen or (accuracy.blended and "random" in accuracy.findings)):
            continue
        if set(candidate) <= set(declared) or not set(candidate) <= set(shape.spec.precisions):
            continue
        if candidate in OF_FLOAT32 and shape.dtype != "float32":
            continue
        precision = tuple(name for name in PRECISIONS if name in declared + candidate)
        # For an unknown op, a wide budget could excuse a fault that has nothing to do with precision.
        if shape.spec.reference and candidate not in OF_FLOAT32:
            continue
        if _passes(accuracy, replace(accuracy.job, precision=precision).arithmetic):
            return precision
    return None


def _passes(accuracy: AccuracyCheck, arithmetic: Arithmetic) -> bool:
    shape = accuracy.job.shape
    probes = [RANDOM, *accuracy.host.definition.probes(shape, arithmetic, accuracy.blended)]
    # What failed before is the likeliest to fail again.
    for number, probe in sorted(enumerate(probes), key=lambda item: item[1].check not in accuracy.findings):
        if probe.check in accuracy.job.skip_checks:
            continue
        try:
            accuracy.host.load(InputSet(shape, probe, number, arithmetic))
            results = accuracy.harness.call({}, probe.check, rules=False).results
            if not accuracy.host.judge(results).right or accuracy.host.overall_faults(results):
                return False
            if probe is RANDOM and (systematic_fault(accuracy.host, results) or _is_local(accuracy, results)):
                return False
        except NothingToJudge:
            continue
        except Exception:  # the job has failed already, and a hint must not replace that finding
            return False
    return True


def _is_local(accuracy: AccuracyCheck, results: Tensors) -> bool:
    """Whether the error stands out in a few elements. That of a format is spread over all."""
    finding = accuracy.findings.get("random")
    if not finding or finding.result not in results:
        return False
    expected = accuracy.host.current.expected[finding.result]
    found = shares(results[finding.result], expected)[expected.informative() & (expected.value != 0)]
    return bool(found.numel() and found.max() > MOST_OVER_MEDIAN * found.median())
