"""Makes judged calls of one kernel, and collects what they show."""

import itertools
import math
from dataclasses import asdict, replace
from time import monotonic
from typing import Any, NamedTuple

from runner.accuracy.attribution import Attribution
from runner.accuracy.diagnosis import Finding, describe, uniformly
from runner.accuracy.severity import EXTREME, onset
from runner.accuracy.systematic import systematic_fault
from runner.accuracy.weak_checks import WeakChecks
from runner.core.checks import CHECKS, FAMILY_OF
from runner.core.errors import ReferenceFault
from runner.core.errors import describe as describe_error
from runner.harness.arguments import PADDINGS, Conditions
from runner.harness.kernel_harness import KernelHarness, Outcome
from runner.inputs.draw import BLEND, RANDOM, Probe, Tensors
from runner.inputs.host_inputs import InputSet, NothingToJudge
from runner.numerics.judge import Verdict, error_figures, variation
from runner.opspec.shape import Shape

# A case's cost is its tensors or its FLOPs in these units, whichever is more. Above 1, the probes share one input.
COST_BYTES, COST_FLOPS = 2**27, 4e9
# A derived budget runs its reference several times, so its unit is smaller. It counts inputs and results.
DERIVED_COST_ELEMENTS, DERIVED_COST_STEPS = 2**22, 200
# A hunt has hundreds of shapes to try, so there the probes share one input above 4 MiB or 125 MFLOP.
HUNT_COST_FACTOR = 32
# On a device, the unit is this long for new inputs with their reference and one judged call.
COST_SECONDS = 0.1


class StopChecking(Exception):
    """Further calls could add nothing that can be trusted."""


class _LastCall(NamedTuple):
    version: int  # of the host's values
    results: Tensors
    right: bool
    is_usual: bool


class AccuracyCheck:
    def __init__(self, harness: KernelHarness) -> None:
        self.harness, self.host, self.job = harness, harness.host, harness.host.job
        shape = self.job.shape
        self.arithmetic = self.job.arithmetic
        flops = shape.flops() + (shape.backward_flops() if shape.gradients else 0)
        self.cost = max(sum(spec.nbytes for spec in shape.inputs().values()) / COST_BYTES, flops / COST_FLOPS)
        if self.host.definition.is_derived:
            self.cost = max(sum(spec.numel for spec in shape.tensors().values()) / DERIVED_COST_ELEMENTS, self.cost)
        if shape.spec.problem and (seen := shape.spec.observed):  # layers and loops cost more than the inputs show
            steps = max(seen.steps, shape.spec.problem.details.get("steps", 0))  # a fused recurrence is one step
            self.cost = max(seen.elements / DERIVED_COST_ELEMENTS, steps / DERIVED_COST_STEPS, self.cost)
        self.cost *= HUNT_COST_FACTOR if self.job.is_trial else 1
        self.blended = self.cost > 1
        self.failing_call: dict[str, Any] = {}
        self.findings: dict[str, Finding] = {}
        self.tolerated: dict[str, Finding] = {}
        self.weak = WeakChecks(self.host)
        self.calls = 0
        self.half_size_call = "not made"
        self.refusal: str | None = None  # of that call, if the kernel raised what may also be a fault
        self.compile_ms: float | None = None  # for the first call
        self._figures: dict[str, dict[str, float]] = {}  # for each result, on the first call
        self._worst_shares: dict[str, float] = {}
        self._variation = 0.0
        self._hurry_at = monotonic() + (math.inf if self.job.hurry_after is None else self.job.hurry_after)
        self._numbers = itertools.count()
        self._config = ""  # of the last judged call, if its kernel is autotuned
        self._last: _LastCall | None = None
        # Ops vary what they leave open, such as which pages are in use, between even and odd draws.
        drawn = replace(RANDOM, note="on random inputs") if shape.spec.reference else RANDOM
        self.plain = self.new_inputs(replace(RANDOM, note="on the given values") if shape.spec.samples else drawn)
        self.second = self.new_inputs(drawn)

    def price_by_time(self, load_seconds: float) -> None:
        """After the first call. A case that is costly on the host may be cheap on a device, and gets more calls."""
        if self.host.device == "cpu" or not self.blended or self.job.is_trial or self.findings:
            return
        start = monotonic()
        self.call()
        call_seconds = monotonic() - start
        self.blended = load_seconds + call_seconds > COST_SECONDS
        self.cost = min(self.cost, call_seconds / COST_SECONDS)

    def new_inputs(self, probe: Probe, shape: Shape | None = None) -> InputSet:
        return InputSet(shape or self.job.shape, probe, next(self._numbers), self.arithmetic)

    def load_probe(self, inputs: InputSet) -> bool:
        """False if the reference has no usable result on these inputs."""
        try:
            self.host.load(inputs)
        except ReferenceFault as error:
            # A plain reference may assert the range of its inputs.
            if not (isinstance(error, NothingToJudge) or self.job.shape.spec.reference):
                raise
            self.weak.left_out.append(
                str(error)
                if isinstance(error, NothingToJudge)
                else f"the reference raises {describe_error(error.__cause__ or error)} {inputs.probe.note}"
            )
            return False
        return True

    def change_values(self) -> None:
        """To other values whose results are known: the same ones negated, or else the other plain draw."""
        if self.job.shape.spec.negation:
            self.host.negate()
        else:
            self.host.load(self.second if self.host.current is self.plain else self.plain)

    def is_out_of_time(self) -> bool:
        return monotonic() > self._hurry_at

    def wants(self, check: str) -> bool:
        """A probe that has failed only at the edge may still show an ordinary fault."""
        found = self.findings.get(check) or self.tolerated.get(check)
        is_settled = found and (found.severity == "ordinary" or check in PADDINGS)
        return not (is_settled or check in self.job.skip_checks or (check == "lengths" and self.job.is_trial))

    def probes(self, blended: bool) -> list[Probe]:
        probes = self.host.definition.probes(self.job.shape, self.arithmetic, blended)
        return [probe for probe in probes if self.wants(probe.check)]

    def conditions(self, reuse_output: bool = False, **more: str) -> Conditions:
        """All that can be combined with the values. What has failed once is left out, so that it hides nothing more."""
        conditions: dict[str, Any] = {"guard_bands": None}
        paddings = list(filter(self.wants, PADDINGS))
        if paddings and self.host.padded:
            conditions[paddings[self.calls % len(paddings)]] = None
        kernel = self.harness.kernel
        if reuse_output and self._last and kernel.buffers and self.wants("reused_output"):
            conditions["reused_output"] = self._last.results
        elif kernel.buffers or "scratch" in kernel.names or (self.wants("poisoned_output") and self.host.unread()):
            conditions["poisoned_output"] = None
        return {check: setting for check, setting in (conditions | more).items() if self.wants(check)}

    def call(self, reuse_output: bool = False, blame: str | None = None, **more: Any) -> None:
        """One judged call on the host's current values. `more` are further conditions."""
        more |= dict(filter(None, [self.host.current.probe.condition]))
        more = {check: setting for check, setting in more.items() if setting and self.wants(check)}
        inputs, conditions = self.host.current, self.conditions(reuse_output, **more)
        check = next(iter(more), blame or ("mixed_scales" if inputs.probe.check == BLEND else inputs.probe.check))
        outcome = self.harness.call(conditions, check)
        self.failing_call = self.harness.last_call  # if any, since a hunt's trial ends at its first finding
        self._config, shares = self.harness.config_in_use(), dict(self._worst_shares)
        verdict, results = self.judged(outcome), outcome.results
        if not self._figures:
            self._figures = {name: error_figures(result, inputs.expected[name]) for name, result in results.items()}
        last, self._last = self._last, _LastCall(self.host.version, results, verdict.right, "no_grad" not in more)
        is_repeat = last is not None and last.version == self.host.version
        if not verdict.right:
            unsettled = self._unsettled(inputs)
            self._explain(verdict, conditions, last.results if last and last.right and not is_repeat else None, blame)
            if not self.findings:  # it was tolerated, and so is no part of the figures
                self._worst_shares, self._figures = shares, self._figures if shares else {}
            # What is at the edge is now left out, so the call can show what else is wrong with these values.
            if (
                self.severity == "edge"
                and unsettled != self._unsettled(inputs)
                and not (self.findings and self.job.is_trial)
            ):
                self.call(reuse_output, blame, **more)
        elif last and is_repeat and last.right and not more.keys() - {"guard_pages"} and last.is_usual:
            found = (variation(results[name], last.results[name], inputs.expected[name]) for name in results)
            self._variation = max(self._variation, *found, 0.0)
        elif not inputs.is_checked_overall or "autotune" in more:
            inputs.is_checked_overall = True
            self._check_overall(results, inputs)
        if self.findings and (self.job.is_trial or self.job.fail_fast):
            raise StopChecking

    def judged(self, outcome: Outcome, blame: str | None = None) -> Verdict:
        """Count a call, and report the rules that it broke."""
        self.calls += 1
        for check, what in outcome.broken_rules.items():
            if self.wants(check):
                self.report(Finding(blame or check, what))
        verdict = self.host.judge(outcome.results)
        for name, share in verdict.shares.items():
            self._worst_shares[name] = max(share, self._worst_shares.get(name, 0.0))
        return verdict

    def report(self, finding: Finding) -> None:
        if finding.check in PADDINGS:
            finding.severity = "edge"
        is_edge = finding.severity == "edge"
        found = self.tolerated if is_edge and self.job.tolerate else self.findings
        if self.wants(finding.check) and not (is_edge and finding.check in found):
            finding.patterns += [self._config] if self._config else []
            found[finding.check] = finding
            self.weak.is_cut_short |= bool(self.findings and self.job.shape.spec.problem)
            self.host.context.note(failed_checks=self.failed_checks)

    @property
    def severity(self) -> str | None:
        found = {finding.severity for finding in (self.findings or self.tolerated).values()}
        if "ordinary" in found:
            return "ordinary"
        # A job that ended at its first failure has not shown that the kernel is right elsewhere.
        return None if self.job.fail_fast and self.findings else next(iter(found), None)

    @property
    def failed_checks(self) -> list[str]:
        return [check for check in CHECKS if check in self.findings]

    def summary(self) -> dict[str, Any]:
        """A record's `accuracy`. Its top-level error figures are those of the first result."""
        return {
            "rel_err": None,
            "max_abs_err": None,
            **next(iter(self._figures.values()), {}),
            "budget_share": max(self._worst_shares.values(), default=0.0),
            "variation": self._variation,
            "calls": self.calls,
            "slowest_call_s": self.harness.slowest_call_s,
            "blended": self.blended,
            "half_size_call": self.half_size_call,
            "failed_checks": self.failed_checks,
            "failures": [asdict(self.findings[check]) for check in self.failed_checks],
            "severity": self.severity,
            "tolerated": list(self.tolerated) or None,
            "weak": self.weak.sentences(),
            "outputs": {
                name: {
                    "rel_err": figures["rel_err"],
                    "budget_share": self._worst_shares[name],
                    "unjudged_share": self.weak.unjudged.get(name),
                }
                for name, figures in self._figures.items()
            },
        }

    def _unsettled(self, inputs: InputSet) -> object:
        return inputs.limit, list(filter(self.wants, PADDINGS))

    def _check_overall(self, results: Tensors, inputs: InputSet) -> None:
        spec = inputs.shape.spec
        if spec.reference or spec.shape_class:
            self.weak.observe()
        if inputs.arithmetic.is_wide and inputs is self.plain and (found := systematic_fault(self.host, results)):
            self.report(found)
        # The hand-derived gains hold only for these two kinds of input.
        if not spec.reference and inputs.probe.check not in ("random", "large_values"):
            results = {name: each for name, each in results.items() if inputs.expected[name].rms}
        for name, fault in self.host.overall_faults(results).items():
            if fault.kind == "gain":
                what, why = f"{name} is {uniformly(fault.measured)}", f"rounding explains {fault.allowed:.2g} at most"
                finding = Finding("gain", what, [why], allowed_gain=fault.allowed, result=name, factor=fault.measured)
            else:
                what = (
                    f"the error of {name} is {fault.measured / fault.allowed:.2g}× what rounding explains, on average"
                )
                finding = Finding("rms", what, ["no single element is far off"], result=name)
            finding.patterns.append(inputs.probe.note)
            self.report(finding)

    def _explain(self, verdict: Verdict, conditions: Conditions, previous: Tensors | None, blame: str | None) -> None:
        inputs = self.host.current
        if "random" in self.findings:  # wrong on any input, so there is nothing to narrow down
            self.report(describe(inputs.probe.check, verdict, inputs, inputs.probe.note))
            return
        is_cheap = not self.blended and not self.job.is_trial
        is_first = all(FAMILY_OF[check] != "values" for check in (*self.findings, *self.tolerated))
        attribution = Attribution(self.harness, previous, 1 if self.blended else 2, seeks_cause=is_cheap and is_first)
        for finding in attribution.findings(verdict, conditions):
            if finding.check == inputs.probe.check and (words := onset(self.harness, inputs, bisect=is_cheap)):
                finding.severity = "edge"
                finding.patterns.insert(1, words)
            if finding.check == BLEND:
                if not self._try_probes_singly(finding):
                    continue
            elif blame and finding.check in ("random", "fresh_values"):
                finding.check, finding.patterns[0] = blame, "only in the call after one of half the size"
            elif blame:
                finding.patterns.insert(1, "the call before it had half the size")
            elif finding.check == "random" and self.calls > 1:
                finding.patterns.insert(1, "the first call was right")
            self.report(finding)
        families = {FAMILY_OF[check] for check, each in self.findings.items() if each.severity == "ordinary"}
        # Each further failure would cost a derived budget many more runs of its reference.
        is_costly = self.blended or self.host.definition.is_derived
        if "state" in families or (is_costly and "values" in families):
            raise StopChecking

    def _try_probes_singly(self, finding: Finding) -> bool:
        """To name the first that fails. If none does, the finding is renamed for the combination, and True given."""
        blended_call, blend, is_edge = self.failing_call, self.host.current, finding.severity == "edge"
        for probe in self.probes(blended=False):
            if is_edge and (probe.check not in EXTREME or {*self.findings, *self.tolerated} & {*EXTREME}):
                continue
            if not self.is_out_of_time() and self.load_probe(self.new_inputs(probe)):
                self.call()
        self.failing_call = blended_call
        self.host.load(blend)
        if is_edge and {*self.findings, *self.tolerated} & {*EXTREME}:
            return False
        # The blend holds nothing that was waived, so no waiver may excuse it.
        finding.check = "mixed_scales" if self.wants("mixed_scales") else "random"
        finding.patterns.insert(0, "only when the value probes are combined")
        return True
