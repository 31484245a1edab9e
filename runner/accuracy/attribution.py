"""Finds the check that a wrong result belongs to, by taking its conditions away one at a time."""

import torch
from torch import Tensor

from runner.accuracy.diagnosis import Finding, describe, never_written
from runner.harness.kernel_harness import SIDES, Conditions, KernelHarness
from runner.numerics.judge import Verdict, judge

CIRCUMSTANCES = {
    "nan_padding": "unused slots hold NaN",
    "huge_padding": "unused slots hold huge finite values",
    "poisoned_output": "out and scratch arrive holding NaN",
    "reused_output": "out arrives holding the previous result",
    "guard_bands": "the memory around the tensors is poisoned",
    "guard_pages": "tensors lie flush against a page, and so may be unaligned",
    "strides": "the tensors are strided views",
}


class Attribution:
    """The inquiry into one wrong call. It leaves the host_inputs's values as they are."""

    def __init__(self, harness: KernelHarness, previous: Tensor | None, retries: int) -> None:
        self.harness, self.sample = harness, harness.host_inputs.sample
        self.previous = previous  # the last right result, if it was for other values
        self.retries = retries

    def findings(self, verdict: Verdict, conditions: Conditions) -> list[Finding]:
        if any(self._try(conditions).right for _ in range(self.retries)):
            return [self._stale(verdict) or self._flaky(verdict)]
        plain = self._try({}) if conditions else verdict
        if plain.right:
            return self._by_condition(verdict, conditions)
        if stale := self._stale(plain) or self._tied_to_addresses(plain):
            return [stale]
        finding = describe(self.sample.probe.check, plain, self.sample, self.sample.probe.note)
        if finding.check == "random" and (
            mistake := self.harness.host_inputs.mistake_behind({plain.name: plain.actual})
        ):
            finding.patterns.insert(1, f"the result matches {mistake}")
        if (
            "poisoned_output" in conditions
            and "out" in self.harness.kernel.names
            and never_written(verdict, self.sample)
        ):
            finding.patterns.insert(1, "those elements of out were never written")
        return [finding]

    def _try(self, conditions: Conditions, harness: KernelHarness | None = None) -> Verdict:
        outcome = (harness or self.harness).call(conditions, self.sample.probe.check, rules=False)
        return judge(outcome.results, self.sample.expected)

    def _flaky(self, verdict: Verdict) -> Finding:
        return describe("repeat", verdict, self.sample, "only in some calls: another with the same inputs was right")

    def _stale(self, verdict: Verdict) -> Finding | None:
        if self.previous is None or not self.previous.any() or not torch.equal(verdict.actual, self.previous):
            return None
        return describe("fresh_values", verdict, self.sample, "the result is that of the call before")

    def _tied_to_addresses(self, verdict: Verdict) -> Finding | None:
        # A result that is only just wrong is no stale one, and a second set of buffers is dear.
        if self.previous is None or verdict.share < 2:
            return None
        if self.harness.backend.free_memory() < 2 * sum(slot.buffer.capacity for slot in self.harness.slots()):
            return None
        if not self._try(
            {}, KernelHarness(self.harness.host_inputs, self.harness.backend, self.harness.kernel, self.harness.job)
        ).right:
            return None
        if self._try({}).right:
            return self._flaky(verdict)
        return describe("fresh_values", verdict, self.sample, "only when new values lie where earlier ones did")

    def _by_condition(self, verdict: Verdict, conditions: Conditions) -> list[Finding]:
        alone = {check: self._try({check: setting}) for check, setting in conditions.items()}
        guilty = [check for check, tried in alone.items() if not tried.right]
        if guilty and not any(self._try({check: conditions[check]}).right for check in guilty):
            return [
                describe(check, alone[check], self.sample, f"only when {self._circumstance(check, conditions)}")
                for check in guilty
            ]
        needed = [
            check
            for check in conditions
            if self._try({other: setting for other, setting in conditions.items() if other != check}).right
        ]
        if not needed or self._try(conditions).right:
            return [self._flaky(verdict)]
        together = " and ".join(CIRCUMSTANCES[check] for check in needed)
        return [describe(needed[-1], verdict, self.sample, f"only when {together}")]

    def _circumstance(self, check: str, conditions: Conditions) -> str:
        if check == "strides":
            return f"{CIRCUMSTANCES[check]} ({conditions[check]})"
        if check == "guard_bands":
            for name in [slot.name for slot in self.harness.slots()]:
                for side in SIDES:
                    if not self._try({check: (name, side)}).right:
                        edge = "start" if side == "before" else "end"
                        return f"the memory {side} the {edge} of {name} is poisoned, so the kernel reads it"
        return CIRCUMSTANCES[check]
