"""What the calls of one job have shown: its findings, and its error figures."""

from dataclasses import asdict
from typing import Any

from runner.core.checks import CHECKS
from runner.core.job import Job
from runner.diagnosis.findings import Finding
from runner.numerics.answer import Answer, Part
from runner.numerics.judge import Verdict, variation
from runner.ops.draw import Tensors


class Tally:
    def __init__(self, job: Job, waived: frozenset[str]) -> None:
        self._job, self._waived = job, waived
        self.findings: dict[str, Finding] = {}
        self.tolerated: dict[str, Finding] = {}
        self.calls = 0
        self.figures: dict[str, dict[str, float]] = {}  # for each result, on the first call
        self.worst_shares: dict[str, float] = {}  # of each result's budget
        self._variation = 0.0

    def wants(self, check: str) -> bool:
        """Tells whether the check could still add something. A probe that failed only at the edge may show more."""
        found = self.findings.get(check) or self.tolerated.get(check)
        is_settled = found and (found.severity == "ordinary" or CHECKS[check].is_edge)
        return not (is_settled or check in self._waived)

    def add(self, finding: Finding) -> None:
        if CHECKS[finding.check].is_edge:
            finding.severity = "edge"
        is_edge = finding.severity == "edge"
        found = self.tolerated if is_edge and self._job.tolerate else self.findings
        if self.wants(finding.check) and not (is_edge and finding.check in found):
            found[finding.check] = finding

    def note_shares(self, verdict: Verdict) -> None:
        for name, share in verdict.shares.items():
            self.worst_shares[name] = max(share, self.worst_shares.get(name, 0.0))

    def note_first_results(self, results: Tensors, answer: Answer) -> None:
        if not self.figures:
            self.figures = {name: sums.figures() for name, sums in answer.errors(results).items()}

    def note_repeat(self, results: Tensors, earlier: Tensors, part: Part) -> None:
        """Notes how far two right calls on the same values differ."""
        for name in results.keys() & part.expected.keys():
            now, before = (part.rows.of(name, each[name]) for each in (results, earlier))
            self._variation = max(self._variation, variation(now, before, part.expected[name]))

    def forget_call(self, shares_before: dict[str, float]) -> None:
        """Takes a tolerated call out of the figures."""
        self.worst_shares, self.figures = shares_before, self.figures if shares_before else {}

    @property
    def noted(self) -> set[str]:
        """Gives the checks that have failed, tolerated or not."""
        return {*self.findings, *self.tolerated}

    @property
    def failed_checks(self) -> list[str]:
        return [check for check in CHECKS if check in self.findings]

    @property
    def severity(self) -> str | None:
        found = {finding.severity for finding in (self.findings or self.tolerated).values()}
        if "ordinary" in found:
            return "ordinary"
        # A job that ended at its first failure has not shown that the kernel is right elsewhere.
        return None if self._job.fail_fast and self.findings else next(iter(found), None)

    def summary(self, unjudged: dict[str, float]) -> dict[str, Any]:
        """Gives its part of a record's `accuracy`. The top-level error figures are those of the first result."""
        outputs = {
            name: {
                "rel_err": each["rel_err"],
                "budget_share": self.worst_shares[name],
                "unjudged_share": unjudged.get(name),
            }
            for name, each in self.figures.items()
        }
        return next(iter(self.figures.values()), {}) | {
            "budget_share": max(self.worst_shares.values(), default=0.0),
            "variation": self._variation,
            "calls": self.calls,
            "failed_checks": self.failed_checks,
            "failures": [asdict(self.findings[check]) for check in self.failed_checks],
            "severity": self.severity,
            "tolerated": list(self.tolerated) or None,
            "outputs": outputs,
        }
