"""Finds the check that a wrong result belongs to, by taking its conditions away one at a time."""

import torch

from runner.core.checks import CHECKS, PADDINGS
from runner.diagnosis.findings import Finding, describe
from runner.diagnosis.mistakes import usual_mistake
from runner.harness.arguments import SIDES, Conditions
from runner.harness.kernel_harness import KernelHarness
from runner.numerics.bits import bits
from runner.numerics.judge import Verdict, shares
from runner.ops.draw import Tensors, torch_dtype

MARK = 104  # exact in every format


class Attribution:
    """Explains one wrong call. It leaves the master copy's values as they are."""

    def __init__(
        self, harness: KernelHarness, previous: Tensors | None, retries: int, seeks_cause: bool = False
    ) -> None:
        self.harness, self.inputs = harness, harness.master.current
        self.previous = previous  # the last right results, if they were for other values
        self.retries, self.seeks_cause = retries, seeks_cause
        self._results: Tensors = {}  # of the last try

    def findings(self, verdict: Verdict, conditions: Conditions) -> list[Finding]:
        if any(self._try(conditions).right for _ in range(self.retries)):
            return [self._stale(verdict) or self._flaky(verdict)]
        plain = self._try({}) if conditions else verdict
        if plain.right:
            return self._by_condition(verdict, conditions)
        if stale := self._stale(plain) or self._tied_to_addresses(plain):
            return [stale]
        probe, master = self.inputs.probe, self.harness.master
        cause = (
            usual_mistake(master, plain.name, self._results | {plain.name: plain.actual}) if self.seeks_cause else None
        )
        finding = describe(probe.check, plain, self.inputs, probe.note, cause)
        if "poisoned_output" in conditions and plain.name in self.harness.kernel.buffers and self._is_unwritten(plain):
            finding.patterns.insert(1, f"those elements of {plain.name} were never written")
        return [finding]

    def _is_unwritten(self, verdict: Verdict) -> bool:
        """Tells whether all that is wrong keeps whatever the buffer held. Poison could also have come from an input."""
        part = self.harness.master.answer.part_with_fault()
        actual = part.rows.of(verdict.name, verdict.actual)
        wrong = shares(actual, part.expected[verdict.name]) > 1
        if bits(actual)[wrong].any():
            return False
        specs = self.inputs.result_specs()
        marked = {
            name: torch.full(specs[name].dims, MARK, device=wrong.device).to(torch_dtype(specs[name]))
            for name in self.harness.kernel.buffers
        }
        found = self.harness.call({"reused_output": marked}, self.inputs.probe.check, rules=False).results[verdict.name]
        after, before = (bits(part.rows.of(verdict.name, each))[wrong] for each in (found, marked[verdict.name]))
        return torch.equal(after, before)

    def _try(self, conditions: Conditions, harness: KernelHarness | None = None) -> Verdict:
        harness = harness or self.harness
        self._results = harness.call(conditions, self.inputs.probe.check, rules=False, same_draws=True).results
        return self.harness.master.judge(self._results)

    def _flaky(self, verdict: Verdict) -> Finding:
        return describe("repeat", verdict, self.inputs, "only in some calls: another with the same inputs was right")

    def _stale(self, verdict: Verdict) -> Finding | None:
        previous = bits(self.previous[verdict.name]) if self.previous and verdict.name in self.previous else None
        if previous is None or not verdict.actual.float().any() or not torch.equal(bits(verdict.actual), previous):
            return None
        return describe("fresh_values", verdict, self.inputs, "the result is that of the call before")

    def _tied_to_addresses(self, verdict: Verdict) -> Finding | None:
        # A stale result is far off, so skip the costly retry in new buffers for one that is only just wrong.
        if self.previous is None or verdict.share < 2:
            return None
        if self.harness.backend.free_memory() < 2 * sum(
            each.buffer.capacity for each in self.harness.arguments.guarded()
        ):
            return None
        if not self._try({}, self.harness.with_new_buffers()).right:
            return None
        if self._try({}).right:
            return self._flaky(verdict)
        return describe("fresh_values", verdict, self.inputs, "only when new values lie where earlier ones did")

    def _by_condition(self, verdict: Verdict, conditions: Conditions) -> list[Finding]:
        alone = {check: self._try({check: setting}) for check, setting in conditions.items()}
        causes = [check for check, tried in alone.items() if not tried.right]
        if causes and not any(self._try({check: conditions[check]}).right for check in causes):
            return [
                describe(check, alone[check], self.inputs, f"only when {self._circumstance(check, conditions)}")
                for check in causes
            ]
        needed = [
            check
            for check in conditions
            if self._try({other: setting for other, setting in conditions.items() if other != check}).right
        ]
        if not needed or self._try(conditions).right:
            return [self._flaky(verdict)]
        together = " and ".join(CHECKS[check].circumstance for check in needed)
        check = next((check for check in needed if check in PADDINGS), needed[-1])
        return [describe(check, verdict, self.inputs, f"only when {together}")]

    def _circumstance(self, check: str, conditions: Conditions) -> str:
        if check == "poisoned_output" and (unread := self.harness.master.unread()):
            return f"NaN is in the result buffers, and in what the op overwrites unread in {' and '.join(unread)}"
        entry, setting = CHECKS[check], conditions[check]
        if isinstance(setting, str) and setting in entry.for_setting:
            return entry.for_setting[setting]
        if entry.shows_setting:
            return f"{entry.circumstance} ({setting})"
        if check == "guard_bands":
            for name in [each.name for each in self.harness.arguments.guarded()]:
                for side in SIDES:
                    if not self._try({check: (name, side)}).right:
                        edge = "start" if side == "before" else "end"
                        return f"the memory {side} the {edge} of {name} is poisoned, so the kernel reads it"
        return entry.circumstance
