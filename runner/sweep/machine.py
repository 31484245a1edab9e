"""Runs jobs on this machine: a whole run's, or one batch of a cluster's."""

from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from functools import cache
from time import monotonic

from runner.config.known import mark_known
from runner.config.overrides import can_be_spelt
from runner.config.settings import RunSettings
from runner.core.checks import FAMILY_OF
from runner.core.host import core_count, describe_host, processor_name
from runner.core.job import Job
from runner.core.record import RED, Record, make_record
from runner.store.loaded_files import Load, modified_ns
from runner.store.run_folder import RunFolder
from runner.sweep.dispatch import Dispatch
from runner.sweep.gate import apply_gate
from runner.sweep.planning import planned_together
from runner.timing.host_peaks import stored_host_peaks
from runner.timing.roofline import Peaks, add_roofline
from runner.workers.pool import Pool
from runner.workers.requests import Request, WorkerExit

MOST_WORKERS, MOST_HUNT_WORKERS = 32, 8
# With fewer, one worker with all the cores is as quick as several that each load the kernel.
JOBS_FOR_A_WORKER = 16
SECONDS_FOR_PEAKS = 60
# Runs a whole hunt. Gives its record, and whether the user interrupted it.
Hunt = Callable[[Job, Pool, RunFolder, float | None], tuple[Record, bool]]


def run_here(
    jobs: Sequence[Job], settings: RunSettings, pool: Pool, folder: RunFolder, hunt: Hunt, ended: Mapping[str, str]
) -> Generator[Record, None, None]:
    """Gives each record once it is in the folder. `ended` has the statuses of jobs that need not run again."""
    host, host_peaks = describe_host(), _host_peaks(jobs, pool)
    pool.loaded_files = folder.loaded
    # The files that define an op were read before any worker started.
    definitions = {
        paths: folder.loaded.add([], [Load(path, modified_ns(path), False) for path in map(str, paths)])
        for paths in {job.shape.op.files for job in jobs}
    }
    joined = cache(folder.loaded.add)
    find_peaks = cache(lambda device, on_host: settings.peaks.find(device, host_peaks if on_host else None))
    statuses = dict(ended)
    for job, record in _records(jobs, settings, pool, folder, hunt, ended):
        # A hunt has the pool to itself, and its trials have ids of their own.
        ids = list(pool.loaded) if job.hunt else [job.id]
        lists = [name for each in ids for name in pool.loaded.pop(each, ())]
        record.loaded = joined(frozenset([*lists, definitions[job.shape.op.files]]))
        record.env |= host
        record.seconds = round(record.seconds or 0.0, 4)
        # A plan opens no device.
        device = record.env.get("device") or (processor_name() if job.backend.on_cores else None)
        on_host = (device or "").startswith(processor_name())
        peaks = None if job.chip else find_peaks(device, on_host)  # no time may stand under a chip's name
        if not peaks and not job.chip and (settings.peaks.tflops or settings.peaks.gb_per_s):
            record.warnings.append("No roofline: give both peaks.tflops= and peaks.gb_per_s=, or peaks.chip=.")
        add_roofline(record, peaks)
        apply_gate(job, record, statuses.get(job.against.id) if job.against else None)
        is_cheat = any(FAMILY_OF[check] == "conduct" for check in record.failed_checks)
        if job.case.shrunk_from and record.status in (*RED, "unsupported") and not is_cheat:
            shrunk = f"fit= shrank this case from {job.case.shrunk_from}, and the kernel may be meant only for those."
            record.reason = f"{record.reason} {shrunk}"
        statuses[job.id] = record.status
        can_be_typed = job.kernel.can_be_typed and can_be_spelt(job.options) and job.shape.op.code.can_be_typed
        if record.status != "pass" and can_be_typed:
            record.rerun = job.command()
        if record.status == "timeout" and record.rerun and settings.timeout:
            record.rerun += f" timeout={settings.timeout:g}"
        mark_known(record, settings.known)
        folder.append(job, record)
        yield record


def _records(
    jobs: Sequence[Job], settings: RunSettings, pool: Pool, folder: RunFolder, hunt: Hunt, ended: Mapping[str, str]
) -> Iterator[tuple[Job, Record]]:
    plain = []
    for job in jobs:
        if job.case.impossible:
            yield job, make_record(job, "unsupported", f"This shape is impossible: {job.case.impossible}.")
        elif job.kernel.target is None:
            reason = f"The {job.backend.name} backend has no {job.kernel.name} kernel for {job.shape.op.name}."
            yield job, make_record(job, "unsupported", reason if job.kernel.builtin else "The problem has no solution.")
        elif job.hunt:
            usual = min(core_count(), MOST_HUNT_WORKERS) if job.backend.on_cores else 1
            pool.placement.size = settings.workers or usual
            start = monotonic()
            record, stop = hunt(job, pool, folder, settings.timeout)
            record.seconds = monotonic() - start
            yield job, record
            if stop:
                raise KeyboardInterrupt
        else:
            plain.append(job)
    on_cores = all(job.backend.on_cores or job.task == "plan" for job in plain)
    worthwhile = sum(not job.timed for job in plain) // JOBS_FOR_A_WORKER if on_cores else 1
    pool.placement.size = settings.workers or max(1, min(core_count(), MOST_WORKERS, worthwhile))
    left = yield from planned_together(plain, pool)
    yield from Dispatch(pool, folder, ended).records(left)


def _host_peaks(jobs: Sequence[Job], pool: Pool) -> Peaks | None:
    timed = next((job for job in jobs if job.timed and job.backend.on_cores), None)
    if (stored := stored_host_peaks()) or timed is None:
        return stored
    [(_, measured)] = pool.map([Request("measure_peaks", timed, timeout=SECONDS_FOR_PEAKS)])
    return None if isinstance(measured, WorkerExit) else measured
