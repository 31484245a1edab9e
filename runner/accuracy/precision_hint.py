"""Finds the `precision=` under which a kernel's wrong values would be right."""

from runner.accuracy.accuracy_check import AccuracyCheck
from runner.core.checks import FAMILY_OF
from runner.inputs.draw import RANDOM
from runner.inputs.host_inputs import InputSet
from runner.numerics.formats import PRECISIONS, Arithmetic
from runner.numerics.judge import judge

# The mildest first, so that the hint admits no more than it must. Each comes with the checks that such a
# kernel is bound to trip one of: a wide budget would also swallow faults that have nothing to do with it.
CANDIDATES = {
    ("tf32",): {"random", "needles"},
    ("half_scores",): {"logit_shift", "random"},
    ("half_accumulate",): {"long_sum", "large_values"},
    ("half_scores", "half_accumulate"): {"long_sum", "large_values"},
    ("int8_qk",): {"random", "biased_keys"},
    ("fp8",): {"random"},
}


def precision_to_declare(accuracy: AccuracyCheck) -> tuple[str, ...] | None:
    """The value probes are run again under each candidate, so a hint that is given will work."""
    findings = [finding for finding in accuracy.findings.values() if FAMILY_OF[finding.check] == "values"]
    scaled = any("uniformly" in finding.sentence() for finding in findings if finding.check in ("random", "gain"))
    if not findings or scaled:
        return None
    shape, declared = accuracy.job.shape, accuracy.job.precision
    for candidate, telltales in CANDIDATES.items():
        # A costly case stops at its first failure.
        seen = telltales & {*accuracy.findings, *accuracy.job.skip_checks}
        if not (seen or (accuracy.blended and "random" in accuracy.findings)):
            continue
        if set(candidate) <= set(declared) or not set(candidate) <= set(shape.precisions):
            continue
        if candidate == ("tf32",) and shape.dtype != "float32":
            continue
        precision = tuple(name for name in PRECISIONS if name in declared + candidate)
        if _passes(accuracy, Arithmetic.of(shape.dtype, shape.result_dtype, precision)):
            return precision
    return None


def _passes(accuracy: AccuracyCheck, arithmetic: Arithmetic) -> bool:
    host_inputs, shape = accuracy.host_inputs, accuracy.job.shape
    probes = [RANDOM, *host_inputs.inputs.probes(shape, arithmetic, accuracy.blended)]
    # What failed before is the likeliest to fail again.
    for number, probe in sorted(enumerate(probes), key=lambda item: item[1].check not in accuracy.findings):
        if probe.check not in accuracy.job.skip_checks:
            sample = InputSet(shape, probe, number, arithmetic)
            host_inputs.load(sample)
            try:
                results = accuracy.harness.call({}, probe.check, rules=False).results
            except Exception:  # the job has failed already, and must not shed that for the sake of a hint
                return False
            if not judge(results, sample.expected).right:
                return False
    return True
