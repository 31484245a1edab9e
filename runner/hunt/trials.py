"""Runs the accuracy checks on shapes, and sorts what comes back into passes, refusals, skips and failures."""

import math
import re
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from statistics import fmean
from typing import Any, Literal

from runner.core.checks import CHECKS, FAMILY_OF
from runner.core.errors import counted
from runner.core.job import Case, Job, TrialLimit
from runner.core.record import INCONCLUSIVE, NOT_RUN, Record
from runner.hunt.space import MODEST, effort, tensors_past_32_bits
from runner.opspec.live_part import live_part
from runner.opspec.shape import Shape
from runner.workers.exits import exit_record
from runner.workers.pool import Pool
from runner.workers.requests import Request, WorkerExit

# A call counts as hung once it has taken this many times longer than its size can explain.
HUNG_FACTOR = 10
SECONDS_FOR_ONE_CALL = 20.0
# A trial wraps its checks up after this share of its timeout.
USUAL_SHARE, THOROUGH_SHARE = 0.25, 0.6
NO_LIMIT = TrialLimit()
# Until one hang is certain, a call that seems hung is run again for this long, as it may be compiling.
SECONDS_TO_BUILD = 30.0
# No timeout counts while a compiler's process runs, up to this.
SECONDS_FOR_COMPILERS = 600.0
SHORTEST_BUILD_SECONDS, MOST_REFUSALS = 0.5, 10
# Which of these a lost or misplaced term trips first depends on the size. The other value checks are for range.
STRUCTURAL = ("random", "gain", "rms", "needles", "logit_shift", "mixed_scales")
VERBS = {"crash": "crashes", "timeout": "hangs", "oom": "runs out of memory", "error": "raises", "fail": "fails"}


class OutOfTime(Exception):
    pass


@dataclass(frozen=True)
class Trial:
    shape: Shape
    kind: Literal["passed", "declined", "skipped", "failed"]
    record: Record
    seconds: float

    @property
    def checks(self) -> list[str]:
        return self.record.failed_checks

    @property
    def is_edge(self) -> bool:
        return bool(self.record.status == "fail" and self.record.accuracy and self.record.accuracy.severity == "edge")

    @property
    def is_compilers(self) -> bool:
        """Tells whether a chip's compiler shows this failure without running anything."""
        return bool(self.record.chip) and any(FAMILY_OF[check] == "chip" for check in self.checks[:1])

    @property
    def remark(self) -> str:
        """On the tensors that are too large for a 32-bit offset."""
        if self.is_compilers:
            return ""
        sizes = [f"{name} has {size}" for name, size in tensors_past_32_bits(self.shape).items()]
        return f"; there {' and '.join(sizes)}, so look for a 32-bit offset" if sizes else ""

    @property
    def verb(self) -> str:
        """What the kernel does. With grad=true, it names the result or the gradient that is wrong."""
        record = self.record
        if self.is_compilers:
            return f"fails {self.checks[0]} on the {record.chip}"
        result = (
            record.accuracy.failures[0].result if record.grad and record.accuracy and record.accuracy.failures else None
        )
        return f"{VERBS[record.status]} in {result}" if result and record.status == "fail" else VERBS[record.status]

    @property
    def needs_special_values(self) -> bool:
        return any(FAMILY_OF[check] == "values" and check not in STRUCTURAL for check in self.checks[:1])

    @property
    def signature(self) -> tuple[object, ...]:
        """What two failures have in common if they fail in the same way."""
        status = self.record.status
        if status == "error":
            return status, self.record.error_type
        if self.needs_special_values:
            return status, self.checks[0]
        # A flaky fault can show several times in a row, and then looks like any wrong value.
        families = ["values" if check == "repeat" else FAMILY_OF[check] for check in self.checks[:1]]
        if families == ["chip"]:
            return status, self.checks[0]
        # An overrun shows in the bands or on a guard page, as its reach decides.
        return ("bounds",) if families == ["bounds"] else (status, *families)


@dataclass
class Trials:
    job: Job
    pool: Pool
    log: Path
    deadline: float
    timeout: float
    adapts: bool  # whether the timeout is ours, and not the user's
    build_seconds: float = 0.0  # the longest that the kernel has compiled for one shape
    most_interpreted: float = MODEST  # with chip=, a shape of more effort is only compiled
    compiled: set[Shape] = field(default_factory=set)  # those that have passed in that way, and in no other
    certain_hang: Shape | None = None
    _in_doubt: set[Shape] = field(default_factory=set)  # shapes that are being run again
    _refusals: dict[str, dict[Shape, str]] = field(default_factory=dict)  # by their words without the numbers
    _declared_raises: bool = False
    waived: set[str] = field(default_factory=set)
    kinds: dict[Shape, str] = field(default_factory=dict)  # of every shape tried
    _call_seconds: list[tuple[dict[str, float], float]] = field(default_factory=list)
    _trial_seconds: list[float] = field(default_factory=list)
    _started: dict[Shape, tuple[float, float]] = field(default_factory=dict)

    @property
    def width(self) -> int:
        """How many shapes can be tried at once."""
        return self.pool.placement.width(self.job.backend.name)

    def counts(self) -> Counter[str]:
        return Counter(self.kinds.values())

    def seconds_for(self, count: int) -> float:
        """Estimates how long so many shapes take, from those so far."""
        return count * fmean(self._trial_seconds) / max(1, self.width)

    def job_for(self, shape: Shape, limit: TrialLimit = NO_LIMIT, without: Iterable[str] = ()) -> Job:
        skipped = tuple(check for check in CHECKS if check in {*self.waived, *self.job.skip_checks, *without})
        case = Case(self.job.case.name, shape)
        return replace(self.job, case=case, task="accuracy", hunt=None, trial=limit, skip_checks=skipped)

    def request(
        self,
        shape: Shape,
        timeout: float | None = None,
        thorough: bool = False,
        without: Iterable[str] = (),
        once: bool = False,
        only_compiles: bool = False,
    ) -> Request:
        """Unless `thorough`, a slow shape leaves out some value probes rather than run into the timeout.

        With `once`, or at a huge shape, there is only one call, on plain inputs.
        """
        is_declared = shape == self.job.shape
        if only_compiles or (self.job.chip and effort(shape) > self.most_interpreted):
            job = replace(self.job_for(shape, TrialLimit(is_declared=is_declared)), task="plan")
            return self._timed(Request("run", job, self.log), max(timeout or self.timeout, SECONDS_FOR_ONE_CALL))
        timeout, once = timeout or self.timeout, once or live_part(shape) is not None
        if once and effort(shape) > 1:
            timeout = max(timeout, SECONDS_FOR_ONE_CALL)
        seconds = self.build_seconds + timeout * (THOROUGH_SHARE if thorough else USUAL_SHARE)
        limit = TrialLimit(0 if once else seconds, once, is_declared)
        request = Request("run", self.job_for(shape, limit, without), self.log)
        return self._timed(request, timeout + 2 * self.build_seconds)

    def _timed(self, request: Request, timeout: float) -> Request:
        self._started[request.job.shape] = time.monotonic(), timeout
        return replace(
            request,
            timeout=timeout,
            compile_seconds=SECONDS_FOR_COMPILERS if self.adapts else 0,
            # Any other shape is skipped if it takes too long, whoever takes the time.
            limits_wall_time=request.job.shape != self.job.shape,
        )

    def _end(self) -> float:
        """Making sure of a hang does not use up the time for shrinking it."""
        return self.deadline + (SECONDS_TO_BUILD + 1 if self._in_doubt or self.certain_hang else 0)

    def run(self, requests: Iterable[Request]) -> Iterator[Trial]:
        """Gives the trials as they end. More may be submitted to the pool meanwhile."""
        for request, answer in self.pool.map(requests, self._end):
            trial = self._trial(request, answer)
            if self._may_be_building(trial, request):
                self.pool.submit_first(self._timed(request, SECONDS_TO_BUILD))
                continue
            if self.kinds.get(trial.shape) != "failed":
                self.kinds[trial.shape] = trial.kind
            yield trial
        if time.monotonic() >= self._end():
            raise OutOfTime

    def one(self, shape: Shape, timeout: float | None = None, fresh: bool = False, once: bool = False) -> Trial:
        if fresh:
            self.pool.retire_all()
        [trial] = self.run([self.request(shape, timeout, thorough=True, once=once)])
        return trial

    def refusals(self) -> list[str]:
        """The commonest reasons for which the kernel declined shapes."""
        groups = sorted(self._refusals.values(), key=len, reverse=True)[:MOST_REFUSALS]
        return [f"{counted(len(group), 'shape')}: {next(iter(group.values()))}" for group in groups]

    def _may_be_building(self, trial: Trial, request: Request) -> bool:
        """Tells whether a hang may be a build. It notes how long builds take, and the first hang that is certain."""
        hangs = trial.kind == "failed" and trial.record.status == "timeout"
        if trial.record.unstored.build_seconds > SHORTEST_BUILD_SECONDS and self.adapts:
            self.build_seconds = max(self.build_seconds, trial.record.unstored.build_seconds)
        self._in_doubt.discard(trial.shape)
        if not hangs or not self.adapts or self.certain_hang:
            return False
        if (request.timeout or 0) >= SECONDS_TO_BUILD:
            self.certain_hang = trial.shape
            return False
        self._in_doubt.add(trial.shape)
        return True

    def _trial(self, request: Request, answer: Any) -> Trial:
        shape = request.job.shape
        started, timeout = self._started[shape]
        seconds = time.monotonic() - started
        self._trial_seconds.append(seconds)
        record = exit_record(request, answer, timeout) if isinstance(answer, WorkerExit) else answer
        status = record.status
        if status == "planned":
            self.compiled |= set() if shape in self.kinds else {shape}
            return Trial(shape, "passed", record, seconds)
        if status == "pass":
            self.compiled.discard(shape)
            assert record.accuracy and record.accuracy.slowest_call_s is not None
            built = record.unstored.build_seconds if record.unstored.build_seconds > SHORTEST_BUILD_SECONDS else 0
            self._call_seconds.append((_sizes(shape), max(0, record.accuracy.slowest_call_s - built)))
            return Trial(shape, "passed", record, seconds - built)
        # A kernel that copies a whole pool runs out of memory on a huge one, and is merely big.
        too_big = record.unstored.too_big or (
            status == "oom" and bool(shape.tensor_layout.windows or tensors_past_32_bits(shape))
        )
        is_slow = status == "timeout" and not self._hung(shape, answer, timeout)
        if too_big or record.blame or is_slow or status == INCONCLUSIVE:
            return Trial(shape, "skipped", record, seconds)
        # The declared case is the user's choice. If it raises, that is a failure, and is shrunk like any other.
        self._declared_raises |= record.unstored.is_refusal and shape == self.job.shape
        if status == "unavailable" and shape != self.job.shape:  # it loaded, and only this shape needs what is missing
            return Trial(shape, "skipped", record, seconds)
        if status in NOT_RUN or (record.unstored.is_refusal and not self._declared_raises):
            reason = str(record.reason).partition(", in the kernel")[0].rstrip(".")
            self._refusals.setdefault(re.sub(r"\d+", "", reason), {})[shape] = reason
            return Trial(shape, "declined", record, seconds)
        return Trial(shape, "failed", record, seconds)

    def _hung(self, shape: Shape, ended: WorkerExit, timeout: float) -> bool:
        """Stuck in one call for far longer than any shape that passed would take, if it grew to this size."""
        if not ended.note.get("check") or tensors_past_32_bits(shape):
            return False
        stuck = time.monotonic() - ended.note["step_start"]
        if stuck < timeout / 3:
            return False
        sizes = _sizes(shape)
        grown = (
            seconds * math.prod(max(1, size / max(1, known.get(name, 1))) for name, size in sizes.items())
            for known, seconds in self._call_seconds
        )
        return stuck * ended.running_share > HUNG_FACTOR * min(grown, default=0)


def _sizes(shape: Shape) -> dict[str, float]:
    fields = {
        name: max(value, default=0) if isinstance(value, list) else value for name, value in shape.fields().items()
    }
    return {name: value for name, value in fields.items() if type(value) is int}
