"""Sends each job to the pool, with any health checks and retries, until it has exactly one record."""

import logging
import shutil
from collections import Counter
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from runner.core.checks import FAMILY_OF
from runner.core.job import Job
from runner.core.record import NOT_RUN, Record, SanitizerReport, fail, make_record
from runner.store.run_folder import RunFolder
from runner.sweep.devices import HEALTH_CHECKS, health_check, needs_health_check, retirement
from runner.sweep.grouping import in_windows, inputs_of
from runner.workers.exits import exit_record
from runner.workers.pool import Pool
from runner.workers.requests import NoDevice, Request, WorkerExit

_log = logging.getLogger(__name__)


@dataclass
class _Open:
    """A job that has been handed out."""

    request: Request
    record: Record = field(init=False)  # held back until the last request about it is answered
    warnings: list[str] = field(default_factory=list)
    failed_health_checks: int = 0
    moved: bool = False


class Dispatch:
    def __init__(self, pool: Pool, folder: RunFolder, ended: Mapping[str, str]) -> None:
        """`ended` has the status of each job that an earlier run in the folder finished."""
        self._pool, self._folder = pool, folder
        self._statuses = dict(ended)
        self._open: dict[str, _Open] = {}
        self._awaiting: dict[str, list[Job]] = {}  # by the baseline that they wait for
        self._references: dict[Hashable, Path] = {}

    def records(self, jobs: Sequence[Job]) -> Iterator[tuple[Job, Record]]:
        self._left, as_given = Counter(map(inputs_of, jobs)), {job.id: job for job in jobs}
        handlers = {"run": self._after_run, "check_health": self._after_health, "sanitize": self._after_sanitizer}
        for request, answer in self._pool.map(self._requests(jobs)):
            entry = self._open[request.job.id]
            if isinstance(answer, NoDevice):
                reason = f"Every {request.job.backend.name} device was retired, as it kept failing its health check."
                entry.record = make_record(request.job, "unavailable", reason)
            elif not handlers[request.action](entry, request, answer):
                continue
            entry.record.warnings += entry.warnings
            self._close(request.job, entry.record)
            yield as_given[request.job.id], entry.record

    def _requests(self, jobs: Sequence[Job]) -> Iterator[Request]:
        """A baseline goes before the jobs that are timed beside it, as its status says whether they may be."""
        unsent = {job.id: job for job in jobs}
        for job in (job for window in in_windows(jobs) for job in window):
            if job.against and (baseline := unsent.pop(job.against.id, None)):
                yield self._request(baseline)
            if unsent.pop(job.id, None) is None:
                continue
            if job.against and job.against.id in self._open:
                self._awaiting.setdefault(job.against.id, []).append(job)
            else:
                yield self._request(job)

    def _request(self, job: Job) -> Request:
        job = replace(job, against=self._usable_baseline(job)) if job.against else job
        inputs = inputs_of(job)
        if self._left[inputs] > 1:
            self._references.setdefault(inputs, self._pool.server.scratch / job.id)
        shared = None if job.kernel.revision else self._references.get(inputs)  # a revision may have its own reference
        request = Request("run", job, self._folder.log_for(job), details={"shared_answers": shared})
        self._open[job.id] = _Open(request)
        return request

    def _usable_baseline(self, job: Job) -> Job | None:
        """Gives the baseline if it passes, or is a gate's earlier revision, as a commit that mends is gated too."""
        baseline = job.against
        assert baseline is not None
        status = self._statuses.get(baseline.id)
        if status == "fail" and job.min_speedup and baseline.kernel.revision:
            # It may write to its inputs, and this gives it its own.
            return replace(baseline, skip_checks=(*baseline.skip_checks, "inputs_unchanged"))
        return baseline if status == "pass" else None

    def _close(self, job: Job, record: Record) -> None:
        del self._open[job.id]
        self._statuses[job.id] = record.status
        inputs = inputs_of(job)
        self._left[inputs] -= 1
        if inputs in self._references and (not self._left[inputs] or _may_have_overrun(record)):
            shutil.rmtree(self._references[inputs], ignore_errors=True)
        self._pool.submit_first(*map(self._request, self._awaiting.pop(job.id, [])))

    # Each of these says whether the job has ended.

    def _after_run(self, entry: _Open, request: Request, answer: Any) -> bool:
        entry.record = exit_record(request, answer, self._pool.timeout) if isinstance(answer, WorkerExit) else answer
        if request.device is not None:
            entry.record.env["device_index"] = request.device
        if entry.record.unstored.beside_baseline:
            # The baseline may be to blame, or the two may clash.
            entry.warnings.append(f"Timed apart from the baseline, as together they failed: {entry.record.reason}")
            entry.request = replace(entry.request, job=replace(request.job, against=None))
            self._pool.submit_first(entry.request)
            return False
        if needs_health_check(request, entry.record):
            if entry.record.status == "crash":
                self._pool.clear_device(request)
            self._pool.start(health_check(request, 0))
            return False
        return self._sanitized(entry)

    def _after_health(self, entry: _Open, request: Request, problem: str | WorkerExit | None) -> bool:
        if problem is None:
            return self._sanitized(entry)
        self._pool.clear_device(request)
        entry.failed_health_checks += 1
        if entry.failed_health_checks < HEALTH_CHECKS:
            self._pool.start(health_check(request, entry.failed_health_checks))
            return False
        backend, notice = request.job.backend.name, retirement(request, problem)
        self._pool.placement.retire(backend, request.device)
        _log.warning(notice)
        entry.warnings.append(notice)
        # A job that ran is moved only once, or a kernel that breaks devices would break them all.
        if entry.moved or not self._pool.placement.width(backend):
            return True
        entry.moved, entry.failed_health_checks = entry.record.status != "unavailable", 0
        self._pool.submit_first(entry.request)
        return False

    def _sanitized(self, entry: _Open) -> bool:
        job = entry.request.job
        if not job.sanitize or job.task == "plan" or entry.record.status in NOT_RUN:
            return True
        self._pool.submit_first(replace(entry.request, action="sanitize", details=None))
        return False

    def _after_sanitizer(self, entry: _Open, request: Request, findings: list[str] | str | WorkerExit) -> bool:
        record, tool = entry.record, request.job.sanitize
        if isinstance(findings, list):
            record.sanitizer = SanitizerReport(str(tool), findings)
            if findings:
                fail(record, "sanitizer", f"{tool} found: {findings[0]}")
            return True
        why = findings if isinstance(findings, str) else "The sanitizer's run died or timed out."
        if record.status == "pass":  # a job that was to be sanitized has not passed without it
            record.status, record.reason = "unavailable" if isinstance(findings, str) else "error", why
        else:
            record.warnings.append(why)
        return True


def _may_have_overrun(record: Record) -> bool:
    """Then the references that it stored may be tainted too."""
    return any(FAMILY_OF[check] == "bounds" for check in record.failed_checks)
