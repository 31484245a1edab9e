"""One run, from validated jobs to the records in its folder."""

import contextlib
import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from runner.config.known import mark_known
from runner.config.settings import RunSettings
from runner.core.job import Job
from runner.core.record import FAILED, Sweep
from runner.report.text import plain
from runner.store.digests import short_digest
from runner.store.loaded_files import UNSEEN
from runner.store.results import as_dict, from_dict
from runner.store.run_folder import CannotWrite, RunFolder, refuse_existing_run
from runner.sweep.batches import Launch, collect_leftovers, run_in_batches
from runner.sweep.devices import pin_devices
from runner.sweep.grouping import split_evenly
from runner.sweep.inspection import inspected
from runner.sweep.machine import Hunt, run_here
from runner.sweep.progress import progress
from runner.workers.fork_server import ForkServer
from runner.workers.pool import Pool

_log = logging.getLogger(__name__)
MOST_REASONS = 6


@dataclass(frozen=True)
class Run:
    folder: Path
    jobs: int
    missing: int  # how many of them have no record
    strict: bool
    interrupted: bool


def run_jobs(
    jobs: Sequence[Job], settings: RunSettings, server: ForkServer, hunt: Hunt, launch: Launch | None = None
) -> Run:
    """Runs the jobs on this machine, or with `launch` on a cluster."""
    refuse_existing_run(None if settings.resume else settings.out)
    with Pool(server, 1, settings.job_timeout) as pool:
        jobs = inspected(jobs, pool)
        sweep = Sweep(short_digest("".join(sorted(job.id for job in jobs)).encode()), len(jobs))
        if settings.shard:
            jobs = split_evenly(jobs, settings.shard[1])[settings.shard[0] - 1]
        if not launch:
            pin_devices(jobs, settings.devices, pool)
        with contextlib.closing(RunFolder(settings.out, settings.resume)) as folder:
            folder.sweep, missing, interrupted = sweep, len(jobs), False
            try:
                collect_leftovers(folder)
                ended = _ended(jobs, folder, settings)
                to_run = [job for job in jobs if job.id not in ended]
                missing = len(to_run)
                folder.forget_logs(to_run)
                _apply_known(folder, ended, settings)
                if launch:
                    pool.retire_all()
                    records = run_in_batches(to_run, settings, folder, hunt, ended, launch)
                else:
                    records = run_here(to_run, settings, pool, folder, hunt, ended)
                with progress(missing) as shown, contextlib.closing(records):
                    pool.on_progress = shown.show
                    for record in records:
                        missing -= 1
                        shown.advance(record.status in FAILED)
            except KeyboardInterrupt:
                interrupted = True
            except CannotWrite as error:
                _log.error(f"{error}.")
    return Run(folder.path, len(jobs), missing, settings.strict, interrupted)


def _apply_known(folder: RunFolder, ended: dict[str, str], settings: RunSettings) -> None:
    """Today's list of known failures also applies to the records that are kept."""
    for stored in (record for record in folder.stored_failures if ended.get(str(record.id)) == record.status):
        record = replace(stored, known=False, known_reason=None)
        mark_known(record, settings.known)
        if record != stored:
            fields = as_dict(stored) | {"known": record.known, "known_reason": record.known_reason}
            if not record.known:
                del fields["known_reason"]
            folder.write(from_dict(fields))


def _ended(jobs: Sequence[Job], folder: RunFolder, settings: RunSettings) -> dict[str, str]:
    """The status of each job whose stored record is kept."""
    lists = {last.loaded for last in folder.stored.values() if last.loaded}
    changes = folder.loaded.changes(lists, elsewhere=any(last.batch for last in folder.stored.values()))
    ended: dict[str, str] = {}
    to_run: Counter[str] = Counter()
    for job in jobs:
        if (last := folder.stored.get(job.id)) is None:
            to_run["had no record"] += 1
        elif last.source != job.source:
            to_run["have a kernel that has changed"] += 1
        elif last.loaded and changes.get(last.loaded) == UNSEEN:
            to_run["started a program, such as a compiler, whose sources cannot be known"] += 1
        elif last.loaded in changes:
            to_run[f"loaded {plain(changes[last.loaded])}, which has changed"] += 1
        elif last.status in settings.retry:
            to_run["are retried"] += 1
        else:
            ended[job.id] = last.status
    if any(job.id in folder.stored for job in jobs):
        counts = [f"{count:,} {reason}" for reason, count in to_run.most_common(MOST_REASONS)]
        if rest := sum(count for _, count in to_run.most_common()[MOST_REASONS:]):
            counts.append(f"{rest:,} more run for other reasons")
        _log.info("; ".join([f"Resuming: {len(ended):,} of {len(jobs):,} jobs are done", *counts]) + ".")
    return ended
