"""What only a loaded kernel can tell about its jobs: the options that it takes, and its source."""

import json
import logging
from collections.abc import Iterable, Sequence
from dataclasses import replace
from difflib import get_close_matches
from pathlib import Path

from runner.core.errors import UsageError, unknown
from runner.core.job import Job, KernelRef
from runner.store.digests import short_digest
from runner.workers.pool import Pool
from runner.workers.requests import Request, Signature, WorkerExit

_log = logging.getLogger(__name__)

# Arguments that the runner gives, beside an op's own.
RESERVED = ("out", "scratch", "declared_precision", "out_dtype")


def inspected(jobs: Sequence[Job], pool: Pool) -> list[Job]:
    """Each job with its source's digest, and only the options that its kernel names. Jobs then alike run once."""
    signatures: dict[KernelRef, Signature] = {}
    samples = {job.kernel: job for job in jobs if job.kernel.target}
    for request, answer in pool.map(Request("inspect", replace(job, against=None)) for job in samples.values()):
        signature = signatures[request.job.kernel] = Signature() if isinstance(answer, WorkerExit) else answer
        if signature.usage_error:
            raise UsageError(signature.usage_error)
    digests = {kernel: _digest(kernel, signature.files) for kernel, signature in signatures.items()}
    given: set[str] = set()
    offered: set[str] = set()
    taken: set[str] = set()

    def narrowed(job: Job) -> Job:
        options_json = job.options_json
        if options := job.options:
            given.update(set(options) - set(job.case.option_names))
            offered.update(options)
            named = signatures[job.kernel].names if job.kernel.target else frozenset()
            own = (set(options) if named is None else named) - {*RESERVED, *job.shape.inputs(), *job.shape.settings()}
            taken.update(own)
            options_json = json.dumps({name: value for name, value in options.items() if name in own})
        against = job.against and narrowed(job.against)
        # A speed-up is out of date when either side has changed.
        source = "+".join(digests.get(each.kernel, "") for each in (job, against) if each)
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


def _digest(kernel: KernelRef, files: Iterable[str]) -> str:
    """A file that does not load is still known by its path."""
    own = Path(str(kernel.target).rpartition(":")[0])
    contents = sorted(path.read_bytes() for path in {own, *map(Path, files)} if path.is_absolute() and path.is_file())
    return short_digest(b"\0".join(contents))
