"""One run, from validated jobs to the records in its folder."""

import dataclasses
import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from runner.config.known import mark_known
from runner.config.settings import RunSettings
from runner.errors import UsageError, unknown
from runner.host import core_count, describe_host
from runner.job import Job
from runner.record import FAILED, NOT_RUN, Record, fail, make_record
from runner.sweep.deaths import death_record
from runner.sweep.fork_server import ForkServer
from runner.sweep.pool import Pool
from runner.sweep.progress import progress
from runner.sweep.requests import Death, Request
from runner.sweep.run_folder import RunFolder, refuse_existing_run

USUAL_TIMEOUT = 600.0
MOST_HUNT_WORKERS = 8
# Runs a whole hunt. Gives its record, and whether the user interrupted it.
Hunt = Callable[[Job, Pool, RunFolder, float | None], tuple[Record, bool]]
# Arguments that the runner gives, beside an op's own.
RESERVED = ("out", "scratch", "declared_precision", "out_dtype")


@dataclass(frozen=True)
class Run:
    folder: Path
    jobs: int
    strict: bool
    interrupted: bool


def run_jobs(jobs: Sequence[Job], settings: RunSettings, server: ForkServer, hunt: Hunt) -> Run:
    refuse_existing_run(settings.out)

    def hunted(job: Job) -> Iterator[tuple[Job, Record]]:
        size = settings.workers or (min(core_count(), MOST_HUNT_WORKERS) if job.backend.on_cores else 1)
        with Pool(server, size, timeout) as own_pool:
            record, stop = hunt(job, own_pool, folder, settings.timeout)
        yield job, record
        if stop:
            raise KeyboardInterrupt

    timeout = settings.timeout or USUAL_TIMEOUT
    with Pool(server, settings.workers or 1, timeout) as pool:
        jobs = _with_own_options(jobs, pool)
        folder, host, interrupted = RunFolder(settings.out), describe_host(), False
        try:
            with progress(len(jobs)) as advance:
                for job, record in _records(jobs, pool, folder, timeout, hunted):
                    record["env"] |= host
                    record["rerun"] = job.command() if record["status"] != "pass" else None
                    mark_known(record, settings.known)
                    folder.append(job, record)
                    advance(record["status"] in FAILED)
        except KeyboardInterrupt:
            interrupted = True
        finally:
            folder.close()
    return Run(folder.path, len(jobs), settings.strict, interrupted)


def _records(
    jobs: Sequence[Job],
    pool: Pool,
    folder: RunFolder,
    timeout: float,
    hunted: Callable[[Job], Iterator[tuple[Job, Record]]],
) -> Iterator[tuple[Job, Record]]:
    requests, held = [], dict[str, Record]()
    for job in jobs:
        if job.case.impossible:
            yield job, make_record(job, "unsupported", f"This shape is impossible: {job.case.impossible}.")
        elif job.kernel.target is None:
            reason = f"The {job.backend.name} backend has no {job.kernel.name} kernel for {job.shape.op}."
            yield job, make_record(job, "unsupported", reason)
        elif job.hunt:
            yield from hunted(job)
        else:
            requests.append(Request("run", job, folder.log_for(job)))
    for request, answer in pool.map(requests):
        job = request.job
        if request.action == "sanitize":
            yield job, _with_findings(held.pop(job.id), job, answer)
            continue
        record = death_record(request, answer, timeout) if isinstance(answer, Death) else answer
        if job.sanitize and job.task != "plan" and record["status"] not in NOT_RUN:
            held[job.id] = record
            pool.urge(dataclasses.replace(request, action="sanitize"))
        else:
            yield job, record


def _with_findings(record: Record, job: Job, findings: list[str] | str | Death) -> Record:
    if isinstance(findings, list):
        record["sanitizer"] = {"tool": job.sanitize, "findings": findings}
        if findings:
            fail(record, "sanitizer", f"{job.sanitize} found: {findings[0]}")
        return record
    why = findings if isinstance(findings, str) else "The sanitizer's run died or timed out."
    if record["status"] == "pass":  # a job that was to be sanitized has not passed without it
        record.update(status="unavailable" if isinstance(findings, str) else "error", reason=why)
    else:
        record["warnings"].append(why)
    return record


def _with_own_options(jobs: Sequence[Job], pool: Pool) -> list[Job]:
    """Leave each job the options that its kernel names. Jobs that then are the same run once."""
    samples = {job.kernel: job for job in jobs if job.kernel.target and (job.options or not job.kernel.builtin)}
    names = {}
    for request, signature in pool.map(Request("inspect", job) for job in samples.values()):
        if not isinstance(signature, Death) and signature.usage_error:
            raise UsageError(signature.usage_error)
        names[request.job.kernel] = None if isinstance(signature, Death) else signature.names

    given: set[str] = set()
    taken: set[str] = set()
    unique: dict[str, Job] = {}
    for job in jobs:
        if options := job.options:
            given |= set(options) - set(job.case.option_names)
            named = names.get(job.kernel, frozenset())
            own = (set(options) if named is None else named) - {
                *RESERVED,
                *job.shape.inputs(),
                *job.shape.settings(),
            }
            taken |= own
            kept = {name: value for name, value in options.items() if name in own}
            job = dataclasses.replace(job, options_json=json.dumps(kept))
        unique.setdefault(job.id, job)
    for name in sorted(given - taken):
        raise unknown("option", name, sorted(taken), ": no kernel of this run takes it")
    return list(unique.values())
