"""One hunt: from the declared case to a single record."""

import math
import time
from dataclasses import dataclass, field
from typing import Any

from runner.core.checks import NOT_WAIVABLE
from runner.core.errors import counted
from runner.core.job import Job
from runner.core.record import INCONCLUSIVE, Accuracy, Hunt, Record, make_record
from runner.execution.plan import declared_plan
from runner.hunt.candidates import Candidates
from runner.hunt.failures import FoundFailure, write_up
from runner.hunt.shrinking import Shrinker
from runner.hunt.space import MODEST, Space, effort, has_zero
from runner.hunt.strategies import Strategy, cheap_version, thin_version
from runner.hunt.trials import OutOfTime, Trial, Trials
from runner.opspec.shape import Shape
from runner.report.text import shape_text
from runner.store.run_folder import RunFolder
from runner.workers.pool import Pool
from runner.workers.requests import Request, WorkerExit

NEARLY_ALL = 0.9
# Without timeout=, a shape gets this many times as long as the first one took, and time to compile.
TIMEOUT_FACTOR, SHORTEST_TIMEOUT, SHORTEST_WHEN_SHRINKING = 4, 3.0, 0.75
SLOW_BASE_SECONDS = 1.0
CONFIRMATIONS = 3
# On the time that a hunt is said to need, as its later shapes are larger than its first.
TIME_MARGIN = 1.5


def hunt(job: Job, pool: Pool, folder: RunFolder, timeout: float | None) -> tuple[Record, bool]:
    """Runs a hunt. Gives its record, and whether the user interrupted."""
    assert job.hunt is not None
    [(_, signature)] = pool.map([Request("inspect", job)])
    space = Space(job.shape, job.hunt, None if isinstance(signature, WorkerExit) else signature.names)
    first_timeout = timeout or max(job.hunt.seconds / 2, 2 * SHORTEST_TIMEOUT)
    # The declared case always runs to its end, however short the hunt.
    trials = Trials(job, pool, folder.log_for(job), math.inf, first_timeout, adapts=timeout is None)
    hunter, interrupted = Hunter(space, trials, folder, time.monotonic() + job.hunt.seconds), False
    try:
        hunter.run()
    except OutOfTime:
        pass
    except KeyboardInterrupt:
        interrupted = True
    pool.retire_all()
    return hunter.record(), interrupted


def _cannot_start(record: Record) -> bool:
    """Whether the declared case ended in a way that says nothing about the kernel."""
    did_not_load = (record.unstored.loading and not record.unstored.too_big) or record.unstored.no_backward
    return record.status == "unavailable" or did_not_load or (record.status == "error" and bool(record.blame))


@dataclass
class Hunter:
    space: Space
    trials: Trials
    folder: RunFolder
    deadline: float
    failures: list[FoundFailure] = field(default_factory=list)
    first: Trial | None = None
    passing: Shape | None = None  # the shape that the search varies
    usual_seconds: float = 0.0
    candidates: Candidates | None = None

    def run(self) -> None:
        declared = self.space.declared
        self.trials.most_interpreted = max(MODEST, 2 * effort(cheap_version(self.space, declared)))
        self.first = trial = self.trials.one(declared)
        self.trials.deadline = self.deadline = self.deadline + self.trials.build_seconds
        if _cannot_start(trial.record):
            return
        self._adapt_timeout(trial)
        if not self._report_and_waive(trial) or self._has_enough():
            return
        base = self._choose_base(declared)
        self.candidates = candidates = Candidates(
            self.space, base, self.trials.job.seed, self.deadline - time.monotonic(), bool(self.trials.job.chip)
        )
        while not self._has_enough() and (found := self._search(candidates)):
            for trial in sorted(found, key=lambda trial: effort(trial.shape)):
                self._shrink_and_keep(trial)

    def _has_enough(self) -> bool:
        assert self.trials.job.hunt is not None
        return len(self.failures) >= self.trials.job.hunt.failures

    def _adapt_timeout(self, trial: Trial) -> None:
        self.usual_seconds = 0.0 if trial.record.status == "timeout" else trial.seconds
        if self.trials.adapts:
            self.trials.timeout = max(SHORTEST_TIMEOUT, TIMEOUT_FACTOR * self.usual_seconds)

    def _report_and_waive(self, trial: Trial) -> bool:
        """Report what fails at the declared case, and look past it where a check can be left out."""
        while trial.kind == "failed":
            self._shrink_and_keep(trial)
            check = next(iter(trial.checks), NOT_WAIVABLE[0])
            if check in NOT_WAIVABLE or check in self.trials.waived:
                return False
            self.trials.waived.add(check)
            trial = self.trials.one(trial.shape)
        self.passing = trial.shape if trial.kind == "passed" else None
        return True

    def _choose_base(self, declared: Shape) -> Shape:
        """The cheapest relative of the declared case that passes."""
        cheap = [cheap_version(self.space, declared, lengths_too) for lengths_too in (True, False)]
        is_slow = self.usual_seconds > SLOW_BASE_SECONDS and cheap[0] == declared
        thin = [thin_version(self.space, cheap[0])] if is_slow else []
        failed = []
        for shape in dict.fromkeys([*thin, *cheap]):
            trial = self.trials.one(shape, fresh=True)
            # A slow declared case may have left out the very probe that fails at every shape.
            if trial.needs_special_values and self._report_and_waive(trial):
                trial = self.trials.one(shape)
            if trial.kind == "passed":
                self._adapt_timeout(trial)
                self.passing = shape
                break
            if trial.kind == "failed":
                failed.append(trial)
        for trial in failed:
            self._shrink_and_keep(trial)
        return self.passing or cheap[0]

    def _search(self, candidates: Candidates) -> list[Trial]:
        """Keeps every worker busy until something fails. Gives nothing once the candidates run out."""
        strategies: dict[Shape, Strategy] = {}

        def take() -> list[Request]:
            while chosen := candidates.next():
                if not any(failure.would_hang(chosen[0]) for failure in self.failures):
                    strategies[chosen[0]] = chosen[1]
                    is_costly = effort(chosen[0]) > chosen[0].op.hunt.most_effort_in_full
                    return [self.trials.request(chosen[0], once=chosen[1].once or is_costly)]
            return []

        found: list[Trial] = []
        try:
            for trial in self.trials.run([request for _ in range(self.trials.width) for request in take()]):
                candidates.note(trial.shape, strategies.pop(trial.shape), trial.seconds, trial.kind != "skipped")
                if trial.kind == "failed":
                    found.append(trial)
                if not found:
                    for request in take():
                        self.trials.pool.submit_first(request)
        except (OutOfTime, KeyboardInterrupt):
            self.failures += [
                FoundFailure(trial, self.trials.job_for(trial.shape)) for trial in found[:1] if self._looks_new(trial)
            ]
            raise
        return found

    def _looks_new(self, trial: Trial) -> bool:
        return all(failure.trial.signature != trial.signature for failure in self.failures)

    def _shrink_and_keep(self, trial: Trial) -> None:
        unexplained = self._without_known_causes(trial)
        if unexplained is None or self._has_enough():
            return
        hangs = unexplained.record.status == "timeout"
        is_doubtful = hangs and self.trials.adapts and unexplained.shape != self.trials.certain_hang
        if is_doubtful and (again := self.trials.one(unexplained.shape, 2 * self.trials.timeout)).kind != "failed":
            self.trials.kinds[again.shape] = again.kind
            return
        short = min(self.trials.timeout, max(SHORTEST_WHEN_SHRINKING, TIMEOUT_FACTOR * self.usual_seconds))
        timeout = short if hangs else self.trials.timeout
        shrinker = Shrinker(self.space, self.trials, unexplained, timeout, same_check=self.passing is None)
        failure, is_new = (
            FoundFailure(unexplained, self.trials.job_for(unexplained.shape)),
            self._looks_new(unexplained),
        )
        try:
            shrinker.shrink()
            failure.essentials = shrinker.essentials(self.passing)
            failure.trial, failure.boundary = shrinker.best, shrinker.boundary(failure.essentials)
            # Only at its smallest shape can a failure be told from an earlier one with the same signature.
            is_new = not any(failure.repeats(earlier) for earlier in self.failures)
            while is_new and len(failure.confirmations) < (1 if hangs else CONFIRMATIONS):
                failure.confirmations.append(
                    self.trials.one(shrinker.best.shape, fresh=True, once=shrinker.is_costly(shrinker.best.shape))
                )
        finally:
            failure.trial = shrinker.best
            if is_new:
                self.failures.append(failure)

    def _without_known_causes(self, trial: Trial) -> Trial | None:
        """Resets the fields that earlier, similar failures depend on.

        Gives the trial if it still fails, as a new fault.
        """
        for earlier in [failure for failure in self.failures if failure.trial.signature == trial.signature]:
            if not earlier.essentials and not set(earlier.trial.checks) & self.trials.waived:
                return None
            smallest = earlier.trial.shape
            if any(has_zero(smallest[name]) != has_zero(trial.shape[name]) for name in earlier.essentials):
                continue
            reverted = self.space.vary(trial.shape, earlier.essentials)
            if reverted is None:
                return None
            trial = trial if reverted == trial.shape else self.trials.one(reverted)
            if trial.kind != "failed":
                return None
        return trial

    def record(self) -> Record:
        job, counts, first = self.trials.job, self.trials.counts(), self.first
        if first and _cannot_start(first.record):
            return make_record(
                job,
                first.record.status,
                first.record.reason,
                blame=first.record.blame,
                plan=declared_plan(job.shape),
                env=first.record.env,
            )
        failures = [
            write_up(failure, number, job, self.trials.pool, self.folder)
            for number, failure in enumerate(self.failures, 1)
        ]
        tried = sum(counts.values())
        summary = Hunt(tried, counts["passed"], counts["failed"], counts["declined"], counts["skipped"])
        summary.covered, summary.waived, summary.failures = self._covered(), sorted(self.trials.waived), failures
        candidates = self.candidates or Candidates(self.space, self.space.declared, job.seed, 0, bool(job.chip))
        summary.compiled = len(self.trials.compiled) if job.chip else None
        summary.untried = candidates.untried()
        summary.refusals = self.trials.refusals()
        parts: dict[str, Any] = {"hunt": summary, "env": first.record.env if first else {}}
        if failures:
            checks = list(dict.fromkeys(check for each in self.failures for check in each.trial.checks))
            parts["accuracy"] = Accuracy(
                failed_checks=checks,
                severity="edge" if all(each.trial.is_edge for each in self.failures) else "ordinary",
            )
            summary.smallest, summary.repro = failures[0].smallest, failures[0].repro
            more = f"; {len(failures) - 1} more found" if len(failures) > 1 else ""
            return make_record(job, str(failures[0].status), f"The kernel {failures[0].boundary}{more}.", **parts)
        if doubt := self._why_inconclusive(candidates):
            return make_record(job, INCONCLUSIVE, doubt, **parts)
        if not counts["passed"] or counts["declined"] >= NEARLY_ALL * tried:
            reason = f"Only {counts['passed']} of {tried} shapes were checked: the kernel declined {counts['declined']}"
            return make_record(job, "unsupported", f"{reason}. Narrow the hunt with hunt.fix=.", **parts)
        return make_record(job, "pass", **parts)

    def _why_inconclusive(self, candidates: Candidates) -> str | None:
        """A hunt that found nothing must have had a verdict on the declared case, and on the basic shapes."""
        kinds, first, basic = self.trials.kinds, self.first, candidates.basic_shapes
        if first is None:
            return "The hunt was interrupted before it had checked the declared case."
        if first.record.status == INCONCLUSIVE:
            return first.record.reason
        if first.kind == "skipped":
            return (
                f"The declared case was not checked, so choose a smaller one or raise timeout=. {first.record.reason}"
            )
        if "failed" in kinds.values():
            failed = shape_text(next(shape for shape, kind in kinds.items() if kind == "failed").fields())
            return f"The kernel failed or hung at {failed}, but that was not confirmed: hunt again, for longer."
        if left := [shape for shape in basic if shape not in kinds]:
            seconds = self.trials.seconds_for(len(basic) + len(kinds.keys() - basic)) * TIME_MARGIN
            assert self.trials.job.hunt is not None
            needed = math.ceil(max(seconds, TIME_MARGIN * self.trials.job.hunt.seconds))
            reached = f"Time ran out after {counted(len(kinds), 'shape')}"
            return f"{reached}, with {len(left)} of the {len(basic)} basic ones untried: give hunt.seconds={needed}."
        skipped = [shape for shape in basic if kinds[shape] == "skipped"]
        if 2 * len(skipped) > len(basic):
            return f"{len(skipped)} of the {len(basic)} basic shapes were too slow or too big to check: raise timeout=."
        return None

    def _covered(self) -> dict[str, list[Any]]:
        """The values at which each field has passed, for those that varied."""
        values: dict[str, set[Any]] = {}
        for shape in {shape for shape, kind in self.trials.kinds.items() if kind == "passed"} - self.trials.compiled:
            for name, value in shape.fields().items():
                values.setdefault(name, set()).update(value if isinstance(value, list) else [value])
        declared = self.space.declared.fields()
        return {name: sorted(found) for name, found in values.items() if len(found) > 1 or name not in declared}
