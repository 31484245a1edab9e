"""What only a loaded kernel can tell about its jobs: the options that it takes, and its source."""

import json
import logging
from collections.abc import Iterable, Sequence
from dataclasses import replace
from difflib import get_close_matches
from pathlib import Path

from runner.config.keys import DEFAULTS
from runner.core.errors import UsageError, unknown
from runner.core.host import core_count
from runner.core.job import Job, KernelRef, as_override
from runner.ops.files.own_reference import OP_KEYS
from runner.report.text import shape_text
from runner.store.digests import short_digest
from runner.workers.pool import Pool
from runner.workers.requests import Request, Signature, WorkerExit

_log = logging.getLogger(__name__)

# Arguments that the runner gives, beside an op's own.
RESERVED = ("out", "scratch", "declared_precision", "out_dtype")
MOST_FITTING = 8  # workers at a time
# By name, as they import torch.
INSPECT_CODE, CHECK_FORM = "runner.execution.case_code:inspect_code", "runner.execution.case_code:check_form"
FIT = "runner.execution.fit:fitted"
# A reference that takes longer at a small size is left to its jobs.
SECONDS_FOR_FORM = 10


def inspected(jobs: Sequence[Job], pool: Pool) -> list[Job]:
    """Gives each job its source's digest, and only the options that its kernel names. Jobs then alike run once."""
    _check_references(jobs, pool)
    jobs = _fitted(jobs, pool)
    _check_forms(jobs, pool)
    signatures: dict[KernelRef, Signature] = {}
    samples = {job.kernel: job for job in jobs if job.kernel.target and job.shape.op.code.has_kernels_to_inspect}
    signatures |= {job.kernel: Signature() for job in jobs if not job.shape.op.code.has_kernels_to_inspect}
    for request, answer in pool.map(Request("inspect", replace(job, against=None)) for job in samples.values()):
        signature = signatures[request.job.kernel] = Signature() if isinstance(answer, WorkerExit) else answer
        if signature.usage_error:
            raise UsageError(signature.usage_error)
    # Several references may go by one name. A change to one is noticed among the files that its job has loaded.
    digests = {kernel: _digest(kernel, each.files) for kernel, each in signatures.items() if not kernel.is_reference}
    given: set[str] = set()
    offered: set[str] = set()
    taken: set[str] = set()

    def narrowed(job: Job) -> Job:
        options_json = job.options_json
        if options := job.options:
            given.update(set(options) - set(job.case.option_names))
            offered.update(options)
            named = signatures[job.kernel].names if job.kernel.target else frozenset()
            own = (set(options) if named is None else named) - {*RESERVED, *job.shape.inputs(), *job.shape.arguments()}
            taken.update(own)
            options_json = json.dumps({name: value for name, value in options.items() if name in own})
        against = job.against and narrowed(job.against)
        # A speed-up is out of date when either side has changed.
        source = "+".join(digests.get(each.kernel, "") for each in (job, against) if each)
        if job.shape.op.code.case_keys():  # so is any verdict when the case describes another op
            source += f"{'' if against else '+'}+{job.shape.op.digest}"
        return replace(job, options_json=options_json, against=against, source=source or None)

    unique: dict[str, Job] = {}
    for job in map(narrowed, jobs):
        unique.setdefault(job.id, job)
    for name in sorted(offered - taken):
        # A suite may offer options to kernels that this run does not use, but a near miss is a typo.
        if name in given or get_close_matches(name.lower(), taken - offered, cutoff=0.7):
            raise unknown("option", name, sorted(taken), ": no kernel of this run takes it")
        _log.info(f"note: no kernel of this run takes the suite's option {name}.")
    return list(unique.values())


def _check_references(jobs: Sequence[Job], pool: Pool) -> None:
    samples = {job.shape.op.digest: job for job in jobs if job.shape.op.code.inspector and not job.kernel.revision}
    for request, answer in pool.map(Request(INSPECT_CODE, replace(job, against=None)) for job in samples.values()):
        name = request.job.case.name
        if isinstance(answer, WorkerExit | UsageError):
            why = answer if isinstance(answer, UsageError) else "reference: importing it crashes or hangs."
            raise UsageError(f"case {name}: {why}")
        for field in answer:
            if keys := get_close_matches(field, (*OP_KEYS, "dtype", "strided"), 1, 0.8):
                raise UsageError(f"case {name}: nothing uses the field '{field}'. Did you mean '{keys[0]}'?")
            if field in DEFAULTS:
                _log.warning(
                    f"case {name}: {field} is only a field here. To set the key, give {field}= in the command."
                )
                continue
            _log.warning(f"case {name}: neither a size, a condition nor the reference uses the field {field}.")


def _check_forms(jobs: Sequence[Job], pool: Pool) -> None:
    """Checks the form of each of the user's own references, with the first of its jobs."""
    samples: dict[str, Job] = {}
    for job in jobs:
        op = job.shape.op
        if op.code.needs_trial_run and not job.case.impossible:
            samples.setdefault(op.digest, replace(job, against=None))
    timeout = min(SECONDS_FOR_FORM, pool.timeout)
    for request, fault in pool.map(Request(CHECK_FORM, job, timeout=timeout) for job in samples.values()):
        if isinstance(fault, str):
            raise UsageError(f"case {request.job.case.name}: {fault}.")


def _fitted(jobs: Sequence[Job], pool: Pool) -> Sequence[Job]:
    """Gives each job the shape that its fit= allows."""
    wanted = [job for job in jobs if job.fit and not job.case.impossible and not job.kernel.revision]
    samples = {(job.shape, job.fit): job for job in wanted}
    if len(samples) > 1:
        pool.placement.size = min(core_count(), len(samples), MOST_FITTING)
    answers = pool.map(Request(FIT, replace(job, against=None)) for job in samples.values())
    found = {(request.job.shape, request.job.fit): answer for request, answer in answers}

    def shrunk(job: Job) -> Job:
        if (job.shape, job.fit) not in found:
            return job
        if not isinstance(values := found[job.shape, job.fit], dict):
            return replace(job, case=replace(job.case, impossible=f"it cannot be shrunk to {job.fit:,} bytes (fit=)"))
        changes = {name: value for name, value in values.items() if value != job.shape[name]}
        words = [word for word in job.case.arguments if word.partition("=")[0].removeprefix("case.") not in changes]
        words += [f"case.{name}={as_override(value)}" for name, value in changes.items()]
        before = shape_text({name: value for name, value in job.shape.fields().items() if name in changes}) or None
        case = replace(job.case, shape=job.shape.changed(**changes), arguments=tuple(words), shrunk_from=before)
        return replace(job, case=case, fit=None, against=job.against and shrunk(job.against))

    return list(map(shrunk, jobs)) if found else jobs


def _digest(kernel: KernelRef, files: Iterable[str]) -> str:
    """A file that does not load is still known by its path."""
    own = Path(str(kernel.target).rpartition(":")[0])
    contents = sorted(path.read_bytes() for path in {own, *map(Path, files)} if path.is_absolute() and path.is_file())
    return short_digest(b"\0".join(contents))
