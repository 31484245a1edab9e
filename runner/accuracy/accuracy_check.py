"""The schedule of judged calls that makes up an accuracy job."""

import itertools
import math
from dataclasses import asdict, replace
from time import monotonic
from typing import Any

from torch import Tensor

from runner.accuracy.attribution import Attribution
from runner.accuracy.diagnosis import Finding, describe, uniformly
from runner.core.checks import CHECKS, FAMILY_OF
from runner.core.errors import RuleBroken
from runner.harness.guarded_tensor import STRIDES
from runner.harness.kernel_harness import Conditions, KernelHarness, Outcome
from runner.harness.results import WrongResultType
from runner.inputs.draw import BLEND, RANDOM, Probe
from runner.inputs.host_inputs import InputSet
from runner.numerics.formats import Arithmetic
from runner.numerics.judge import Verdict, common_factor, error_figures, judge, variation
from runner.opspec.shape import Shape

# A fault that strikes one call in five escapes 21 calls less than once in a hundred.
CALLS = 21
# A case's cost is its tensors or its FLOPs in these units, whichever is more.
COST_BYTES, COST_FLOPS = 2**27, 4e9
# Above a cost of 1 the probes are blended, and the calls are cut to this many divided by the cost.
CALLS_TIMES_COST = 42
# A hunt has hundreds of shapes to try, so it takes each for this many times as costly.
TRIAL_THRIFT = 32
DECLINES = (NotImplementedError, ValueError, AssertionError)


class StopChecking(Exception):
    """Further calls could add nothing that can be trusted."""


class AccuracyCheck:
    def __init__(self, harness: KernelHarness) -> None:
        self.harness, self.host_inputs, self.job = harness, harness.host_inputs, harness.host_inputs.job
        shape = self.job.shape
        self.arithmetic = Arithmetic.of(shape.dtype, shape.result_dtype, self.job.precision)
        self.cost = max(sum(spec.nbytes for spec in shape.inputs().values()) / COST_BYTES, shape.flops() / COST_FLOPS)
        self.cost *= TRIAL_THRIFT if self.job.is_trial else 1
        self.blended = self.cost > 1
        self.failing_call: dict[str, Any] = {}
        self._hurry_at = monotonic() + (self.job.hurry_after or math.inf)
        self.findings: dict[str, Finding] = {}
        self.figures: dict[str, float] = {}
        self.calls = 0
        self.worst_share = self.variation = 0.0
        self.half_size_call = "not made"
        self.compile_ms: float | None = None  # for the first call
        self._numbers = itertools.count()
        self._last: tuple[int, Tensor, bool] | None = None  # the host_inputs's version, the result, and if it was right
        self.plain = self.sample(RANDOM)

    def sample(self, probe: Probe, shape: Shape | None = None) -> InputSet:
        return InputSet(shape or self.job.shape, probe, next(self._numbers), self.arithmetic)

    def run(self, brief: bool = False) -> None:
        """With `brief`, only as much as it takes to keep a wrong kernel from being timed."""
        try:
            self.host_inputs.load(self.plain)
            before = self.harness.backend.compile_ms()
            self._call()
            if before is not None:
                self.compile_ms = (self.harness.backend.compile_ms() or 0.0) - before
            if not brief:
                self._probe()
        except WrongResultType as error:
            self.failing_call = self.harness.last_call
            self.report(Finding("result_type", str(error)))
        except StopChecking:
            pass

    def report(self, finding: Finding) -> None:
        if self._wanted(finding.check):
            self.findings[finding.check] = finding
            self.host_inputs.crash_context.note(failed_checks=self.failed_checks)

    @property
    def failed_checks(self) -> list[str]:
        return [check for check in CHECKS if check in self.findings]

    def summary(self) -> dict[str, Any]:
        return {
            "rel_err": None,
            "max_abs_err": None,
            **self.figures,
            "budget_share": self.worst_share,
            "variation": self.variation,
            "calls": self.calls,
            "slowest_call_s": self.harness.slowest_call_s,
            "blended": self.blended,
            "half_size_call": self.half_size_call,
            "failed_checks": self.failed_checks,
            "failures": [asdict(self.findings[check]) for check in self.failed_checks],
        }

    def _probe(self) -> None:
        # An odd draw, so that the ops vary what they leave open, such as which pages are in use.
        second = self.sample(RANDOM)
        if not self.blended:
            self.host_inputs.mirror()
            self._call(reuse_output=True)
            self._call()
            self.host_inputs.load(second)
            self._call()
        blame = "resize" if self._half_size_call() else None
        self.host_inputs.mirror()
        self._call(reuse_output=True, blame=blame, guard_pages=self._guard("before") if self.blended else None)
        for strides in STRIDES if self.job.shape.strided else ():
            if self._wanted("strides"):
                self._call(strides=strides)

        probes = self._probes(self.blended)
        last = replace(second, probe=probes.pop()) if self.blended else second
        self._call_each(probes)
        self.host_inputs.load(last)
        calls = min(CALLS, CALLS_TIMES_COST // max(1, self.cost)) if self._wanted("repeat") else 0
        sides = ["after"] if self.blended else ["after", "before"]
        while self.calls + len(sides) < calls and monotonic() < self._hurry_at:
            self._call(reuse_output=self.calls % 2 == 0)
            self.host_inputs.mirror()
        # At the end, as an overrun kills the process.
        for side in sides:
            self._call(guard_pages=self._guard(side))

    def _guard(self, side: str) -> str | None:
        """No guard page is needed once the bands have shown an overrun."""
        return side if self.harness.backend.shares_host_memory and "guard_bands" not in self.findings else None

    def _probes(self, blended: bool) -> list[Probe]:
        probes = self.host_inputs.inputs.probes(self.job.shape, self.arithmetic, blended)
        return [probe for probe in probes if self._wanted(probe.check)]

    def _call_each(self, probes: list[Probe]) -> None:
        for probe in probes:
            if monotonic() > self._hurry_at:
                return
            self.host_inputs.load(self.sample(probe))
            self._call()

    def _wanted(self, check: str) -> bool:
        return check not in self.job.skip_checks and check not in self.findings

    def _conditions(self, reuse_output: bool = False, **more: str) -> Conditions:
        """All that can be crossed with the values. What has failed once is left out, so as not to hide more."""
        conditions: dict[str, Any] = {"guard_bands": None}
        paddings = [check for check in ("nan_padding", "huge_padding") if self._wanted(check)]
        if paddings and self.host_inputs.padded:
            conditions[paddings[self.calls % len(paddings)]] = None
        if reuse_output and self._last and "out" in self.harness.kernel.names and self._wanted("reused_output"):
            conditions["reused_output"] = self._last[1]
        elif self.harness.kernel.names & {"out", "scratch"}:
            conditions["poisoned_output"] = None
        return {check: setting for check, setting in (conditions | more).items() if self._wanted(check)}

    def _call(self, reuse_output: bool = False, blame: str | None = None, **more: Any) -> None:
        more = {check: setting for check, setting in more.items() if setting and self._wanted(check)}
        sample, conditions = self.host_inputs.sample, self._conditions(reuse_output, **more)
        check = next(iter(more), blame or ("mixed_scales" if sample.probe.check == BLEND else sample.probe.check))
        outcome = self.harness.call(conditions, check)
        self.failing_call = self.harness.last_call  # if any, since a trial ends at its first finding
        verdict = self.judged(outcome)
        result = outcome.results["out"]
        if not self.figures:
            self.figures = error_figures(result, sample.expected["out"])
        last, self._last = self._last, (self.host_inputs.version, result, verdict.right)
        if not verdict.right:
            previous = last[1] if last and last[0] != self.host_inputs.version and last[2] else None
            self._explain(verdict, conditions, previous, blame)
        elif last and last[0] == self.host_inputs.version:
            if last[2] and "strides" not in more:
                self.variation = max(self.variation, variation(result, last[1], sample.expected["out"]))
        elif sample.probe.check in ("random", "large_values") and not sample.mirrored:
            self._check_gain(result, sample)
        if self.findings and self.job.is_trial:
            raise StopChecking

    def judged(self, outcome: Outcome, blame: str | None = None) -> Verdict:
        """Count a call, and report the rules that it broke."""
        self.calls += 1
        for check, what in outcome.broken_rules.items():
            if self._wanted(check):
                self.report(Finding(blame or check, what))
        verdict = judge(outcome.results, self.host_inputs.sample.expected)
        self.worst_share = max(self.worst_share, verdict.share)
        return verdict

    def _check_gain(self, result: Tensor, sample: InputSet) -> None:
        expected = sample.expected["out"]
        if expected.gain is not None:
            factor, scatter = common_factor(result, expected)
            if abs(factor - 1) > expected.gain + scatter:
                allowed = f"rounding explains {expected.gain + scatter:.2g} at most"
                self.report(
                    Finding("gain", f"out is {uniformly(factor)}", [allowed], allowed_gain=expected.gain + scatter)
                )

    def _explain(self, verdict: Verdict, conditions: Conditions, previous: Tensor | None, blame: str | None) -> None:
        sample = self.host_inputs.sample
        if "random" in self.findings:  # wrong on any input, so there is nothing to narrow down
            self.report(describe(sample.probe.check, verdict, sample, sample.probe.note))
            return
        for finding in Attribution(self.harness, previous, retries=1 if self.blended else 2).findings(
            verdict, conditions
        ):
            if finding.check == BLEND:
                self._unblend(finding)
            elif blame and finding.check in ("random", "fresh_values"):
                finding.check, finding.patterns[0] = blame, "only in the call after one of half the size"
                self.report(finding)
            else:
                if blame:
                    finding.patterns.insert(1, "the call before it had half the size")
                elif finding.check == "random" and self.calls > 1:
                    finding.patterns.insert(1, "the first call was right")
                self.report(finding)
        families = {FAMILY_OF[check] for check in self.findings}
        if "state" in families or (self.blended and "values" in families):
            raise StopChecking

    def _unblend(self, finding: Finding) -> None:
        """Try the probes one by one, to name the first that fails."""
        blended_call = self.failing_call
        self._call_each(self._probes(blended=False))
        self.failing_call = blended_call
        # The blend holds nothing that was waived, so no waiver may excuse it.
        finding.check = "mixed_scales" if self._wanted("mixed_scales") else "random"
        finding.patterns.insert(0, "only when the value probes are combined")
        self.report(finding)

    def _half_size_call(self) -> bool:
        """Whether the call was made. The host_inputs is left as it was."""
        shape, whole = self.job.shape.halved(), self.host_inputs.sample
        if shape is None or self.job.is_trial or not self._wanted("resize") or "random" in self.findings:
            return False
        try:
            halved_job = replace(self.job, case=replace(self.job.case, shape=shape))
            self.harness.kernel.check_accepts(halved_job, self.harness.backend.describe())
        except (NotImplementedError, RuleBroken):
            self.half_size_call = "declined"
            return False
        sample = whole.front(shape) if whole.shape.half_is_front else self.sample(RANDOM, shape)
        switch_to = self.host_inputs.view_as if whole.shape.half_is_front else self.host_inputs.load
        switch_to(sample)
        self.half_size_call = "made"
        try:
            verdict = self.judged(self.harness.call(self._conditions(), "resize"), blame="resize")
            if not verdict.right:
                found = Attribution(self.harness, None, retries=1).findings(verdict, self._conditions())[0]
                unrelated = found.check in ("repeat", "nan_padding", "huge_padding")
                self.report(found if unrelated else describe("resize", verdict, sample, ""))
        except DECLINES:
            self.half_size_call = "declined"
        except WrongResultType as error:
            self.report(Finding("resize", str(error)))
        if finding := self.findings.get("resize"):
            dims = list(shape.outputs()["out"].dims)
            finding.patterns.insert(0, f"in a call of half the size (out is {dims}) on the front of the same buffers")
        switch_to(whole)
        return self.half_size_call == "made"
