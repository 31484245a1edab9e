"""Makes judged calls of one kernel, and has each wrong one explained."""

import itertools
from typing import Any, NamedTuple

from runner.checks.effort import Effort
from runner.checks.tally import Tally
from runner.checks.weak_checks import WeakChecks
from runner.core.checks import FAMILY_OF, PADDINGS, POISONS
from runner.core.errors import ReferenceFault
from runner.core.errors import describe as describe_error
from runner.diagnosis.attribution import Attribution
from runner.diagnosis.findings import Finding, describe, describe_overall
from runner.diagnosis.large_error import large_error
from runner.diagnosis.severity import EXTREME, onset
from runner.diagnosis.systematic import systematic_fault
from runner.harness.arguments import Conditions
from runner.harness.input_set import InputSet
from runner.harness.kernel_harness import KernelHarness, Outcome
from runner.harness.vetting import NothingToJudge
from runner.numerics.formats import Arithmetic
from runner.numerics.judge import Verdict
from runner.ops.draw import BLEND, Probe, Tensors
from runner.ops.problem import Problem

# A gain that was derived by hand holds only for the inputs of these checks.
WITH_KNOWN_GAIN = ("random", "large_values")


class StopChecking(Exception):
    """Further calls could add nothing that can be trusted."""


class _LastCall(NamedTuple):
    version: int  # of the master copy's values
    results: Tensors
    right: bool
    has_all_results: bool  # a call without gradients has fewer


class Checker:
    def __init__(self, harness: KernelHarness) -> None:
        self.harness, self.master, self.job = harness, harness.master, harness.job
        self.problem, self.arithmetic = self.master.problem, self.master.terms.arithmetic
        self.effort = Effort.of(self.job, self.problem, self.master.device != "cpu")
        self.tally = Tally(self.job, self.master.terms.waived)
        self.weak = WeakChecks(self.master)
        self.failing_call: dict[str, Any] = {}
        self.half_size_call = "not made"
        self.refusal: str | None = None  # of that call, if the kernel raised what may also be a fault
        self.compile_ms: float | None = None  # for the first call
        self._numbers = itertools.count()
        self.tried: list[Probe] = []  # those that the call of half the size has taken care of
        self.paddings_tried: set[str] = set()
        self._config = ""  # of the last judged call, if its kernel is autotuned
        self._last: _LastCall | None = None
        # Ops vary what they leave open, such as which pages are in use, between even and odd draws.
        self.plain, self.second = map(self.new_inputs, self.problem.inputs.plain_probes)

    @property
    def findings(self) -> dict[str, Finding]:
        return self.tally.findings

    def wants(self, check: str) -> bool:
        return self.tally.wants(check)

    def probes(self, blended: bool) -> list[Probe]:
        return [probe for probe in self.usable_probes(self.arithmetic, blended) if self.wants(probe.check)]

    def usable_probes(self, arithmetic: Arithmetic, blended: bool) -> list[Probe]:
        """Lists those that are not waived, that the kernel takes, and that the job can afford."""
        named, waived = (None, *self.harness.kernel.names), self.master.terms.waived
        probes = self.problem.inputs.probes(arithmetic, blended)
        probes = [probe for probe in probes if probe.argument in named and probe.check not in waived]
        too_costly = [probe for probe in probes if probe.is_at_edges][self.effort.edge_calls :] if blended else []
        return [probe for probe in probes if probe not in too_costly]

    def new_inputs(self, probe: Probe, problem: Problem | None = None) -> InputSet:
        return InputSet(problem or self.problem, probe, next(self._numbers), self.arithmetic)

    def load_probe(self, inputs: InputSet) -> bool:
        """Loads the inputs. Gives False if the reference has no usable result on them."""
        try:
            self.master.load(inputs)
        except NothingToJudge as error:
            why = str(error)
        except ReferenceFault as error:
            if not self.problem.reference.may_refuse_probes:
                raise
            why = f"the reference raises {describe_error(error.__cause__ or error)} {inputs.probe.note}"
        else:
            return True
        self._leave_out(inputs, why)
        return False

    def _leave_out(self, inputs: InputSet, why: str) -> None:
        if not inputs.probe.is_optional and why not in self.weak.left_out:
            self.weak.left_out.append(why)

    def change_values(self) -> None:
        """Changes to other values whose answer is known: the same ones negated, or else the other plain draw."""
        if self.problem.inputs.negation:
            self.master.negate()
        else:
            self.master.load(self.second if self.master.current is self.plain else self.plain)

    def conditions(self, reuse_output: bool = False, **more: str) -> Conditions:
        """Gives all that can be combined with the values.

        What has failed is left out, so that it hides nothing more.
        """
        conditions: dict[str, Any] = {"guard_bands": None}
        paddings = list(filter(self.wants, PADDINGS))
        if paddings and self.master.padded:
            conditions[paddings[self.tally.calls % len(paddings)]] = None
        kernel = self.harness.kernel
        if reuse_output and self._last and kernel.buffers and self.wants("reused_output"):
            conditions["reused_output"] = self._last.results
        elif kernel.buffers or "scratch" in kernel.names or (self.wants("poisoned_output") and self.master.unread()):
            conditions["poisoned_output"] = None
        return {check: setting for check, setting in (conditions | more).items() if self.wants(check)}

    def call(self, reuse_output: bool = False, blame: str | None = None, **more: Any) -> bool:
        """Makes one judged call on the current values. `more` are further conditions.

        It gives False if the call does not count, because the reference itself fails on these values as well.

        `blame` names the check that a wrong value belongs to, in place of the plain inputs'.
        """
        inputs = self.master.current
        if inputs.probe.condition:
            more |= dict([inputs.probe.condition])
        more = {check: setting for check, setting in more.items() if setting and self.wants(check)}
        shares_before, counts = dict(self.tally.worst_shares), True
        try:
            while self._call_once(reuse_output, blame, more):
                pass
        except NothingToJudge as error:
            self.tally.forget_call(shares_before)
            self._leave_out(inputs, str(error))
            self._last, counts = None, False
        if self.findings and self.effort.stops_at_first:
            raise StopChecking
        return counts

    def _call_once(self, reuse_output: bool, blame: str | None, more: dict[str, Any]) -> bool:
        """Tells whether to call again: once a fault at the edge is left out, the same values may show another."""
        inputs, conditions = self.master.current, self.conditions(reuse_output, **more)
        check = next(iter(more), blame or ("mixed_scales" if inputs.probe.check == BLEND else inputs.probe.check))
        outcome = self.harness.call(conditions, check)
        self.paddings_tried.update(conditions.keys() & PADDINGS)
        self.failing_call = self.harness.last_call  # if any, since a hunt's trial ends at its first finding
        self._config, shares_before = self.harness.config_in_use(), dict(self.tally.worst_shares)
        verdict, results = self.judged(outcome), outcome.results
        self.tally.note_first_results(results, self.master.answer)
        last, self._last = self._last, _LastCall(self.master.version, results, verdict.right, "no_grad" not in more)
        is_repeat = last is not None and last.version == self.master.version

        if not verdict.right:
            self.master.examine_reference()
            at_the_edge = self._edge_conditions(inputs)
            self._explain(verdict, conditions, last.results if last and last.right and not is_repeat else None, blame)
            if not self.findings:
                self.tally.forget_call(shares_before)
            is_over = self.findings and self.effort.is_hurried
            return self.tally.severity == "edge" and at_the_edge != self._edge_conditions(inputs) and not is_over
        is_repeat = is_repeat and not self.master.answer.is_random
        if last and is_repeat and last.right and last.has_all_results and not more.keys() - {"guard_pages"}:
            self.tally.note_repeat(results, last.results, self.master.answer.first_part)
        elif not inputs.is_checked_overall or "autotune" in more:
            inputs.is_checked_overall = True
            self._check_overall(results, inputs)
        return False

    def judged(self, outcome: Outcome, blame: str | None = None) -> Verdict:
        """Counts a call, reports the rules that it broke, and judges its values."""
        self.tally.calls += 1
        for check, what in outcome.broken_rules.items():
            if self.wants(check):
                self.report(Finding(blame or check, what))
        verdict = self.master.judge(outcome.results)
        # On other inputs a derived budget is widened only until it admits the kernel, so its share says nothing.
        if self.problem.reference.has_fixed_budgets or self.master.current is self.plain or not verdict.right:
            self.tally.note_shares(verdict)
        return verdict

    def report(self, finding: Finding) -> None:
        if self._config:
            finding.patterns.append(self._config)
        self.tally.add(finding)
        self.weak.is_cut_short = bool(self.findings)
        self.master.context.note(failed_checks=self.tally.failed_checks)

    def summary(self) -> dict[str, Any]:
        """Gives a record's `accuracy`."""
        return self.tally.summary(self.weak.unjudged) | {
            "slowest_call_s": self.harness.slowest_call_s,
            "blended": self.effort.blended,
            "half_size_call": self.half_size_call,
            "poisons": [name for name in POISONS if name in self.harness.poisons],
            "weak": self.weak.sentences(),
        }

    def _edge_conditions(self, inputs: InputSet) -> object:
        return inputs.limit, list(filter(self.wants, PADDINGS))

    def _check_overall(self, results: Tensors, inputs: InputSet) -> None:
        if not self.problem.reference.is_vetted:
            if self.weak.has_doubts:
                self.master.answer.settle()
            self.weak.observe()
        if inputs is self.plain and (found := systematic_fault(self.master, results, self.effort.explains_fully)):
            self.report(found)
        if self.wants("rms") and (found := large_error(self.master, results)):
            self.report(found)
        if inputs.probe.check not in WITH_KNOWN_GAIN:
            expected = self.master.answer.first_part.expected
            results = {name: each for name, each in results.items() if expected[name].rms}
        for name, fault in self.master.answer.overall_faults(results).items():
            self.master.examine_reference()
            cause = (
                self.master.answer.cause(name, results) if self.effort.explains_fully and not self.findings else None
            )
            self.report(describe_overall(name, fault, inputs, cause))

    def _explain(self, verdict: Verdict, conditions: Conditions, previous: Tensors | None, blame: str | None) -> None:
        inputs, effort = self.master.current, self.effort
        if "random" in self.findings:  # wrong on any input, so there is nothing to narrow down
            if inputs.probe.check != BLEND:
                self.report(describe(inputs.probe.check, verdict, inputs, inputs.probe.note))
            return
        seeks_cause = effort.explains_fully and all(FAMILY_OF[check] != "values" for check in self.tally.noted)
        attribution = Attribution(self.harness, previous, 1 if effort.blended else 2, seeks_cause)
        for finding in attribution.findings(verdict, conditions):
            if finding.check == inputs.probe.check and (words := onset(self.harness, inputs, effort.explains_fully)):
                finding.severity = "edge"
                finding.patterns.insert(1, words)
            if finding.check == BLEND:
                if not self._try_probes_singly(finding):
                    continue
            elif blame and finding.check in ("random", "fresh_values"):
                finding.check, finding.patterns[0] = blame, "only in the call after one of half the size"
            elif blame:
                finding.patterns.insert(1, "the call before it had half the size")
            elif finding.check == "random" and self.tally.calls > 1:
                finding.patterns.insert(1, "the first call was right")
            self.report(finding)
        families = {FAMILY_OF[check] for check, each in self.findings.items() if each.severity == "ordinary"}
        # Each further failure would cost a derived budget many more runs of its reference.
        is_costly = effort.blended or not self.problem.reference.has_fixed_budgets
        if "state" in families or (is_costly and "values" in families):
            raise StopChecking

    def _try_probes_singly(self, finding: Finding) -> bool:
        """Finds the probes that fail alone, after a blend has. Tells whether the blend's finding is still needed."""
        blended_call, blend, is_edge = self.failing_call, self.master.current, finding.severity == "edge"
        for probe in self.probes(blended=False):
            if is_edge and (probe.check not in EXTREME or self.tally.noted & EXTREME):
                continue
            if not self.effort.is_out_of_time() and self.load_probe(self.new_inputs(probe)):
                self.call()
        self.failing_call = blended_call
        self.master.load(blend)
        if is_edge and self.tally.noted & EXTREME:
            return False
        # No waived probe is part of the blend, so its finding must go under a check that is not waived.
        finding.check = "mixed_scales" if self.wants("mixed_scales") else "random"
        finding.patterns.insert(0, "only when the value probes are combined")
        return True
