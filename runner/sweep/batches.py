"""A run on a cluster: jobs go out in batches, whose records come back through the run folder."""

import contextlib
import json
import logging
import math
import os
import pickle
import platform
import shutil
import sqlite3
import sys
import tempfile
import time
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Protocol

from filelock import ReadWriteLock

from runner.config.settings import RunSettings
from runner.core.errors import UsageError
from runner.core.job import Job
from runner.core.record import Record
from runner.store.results import from_dict
from runner.store.run_folder import RunFolder, lock
from runner.sweep.devices import pin_devices
from runner.sweep.grouping import split_evenly
from runner.sweep.machine import Hunt, run_here
from runner.workers.fork_server import ForkServer
from runner.workers.pool import Pool

_log = logging.getLogger(__name__)

BATCHES_FOLDER = "batches"
MOST_BATCHES = 256
POLL_SECONDS = 0.25


class Submitted(Protocol):
    def any_left(self) -> bool:
        """Whether a batch is still queued or running."""

    def why_lost(self, number: int) -> str: ...

    def cancel(self) -> None: ...


# Submits a task once for each number below a count. The folder is for the logs of Slurm or Ray.
Launch = Callable[[Callable[[int], None], int, Path], Submitted]


@dataclass(frozen=True)
class Batch:
    jobs: list[Job]
    settings: RunSettings
    hunt: Hunt
    ended: dict[str, str]


@dataclass(frozen=True)
class BatchTask:
    """Runs one batch on a node."""

    folder: Path
    working_folder: str
    search_path: list[str]  # sys.path, with the folders of the user's own ops and backends

    def __call__(self, number: int) -> None:
        with contextlib.suppress(OSError):
            os.chdir(self.working_folder)
        sys.path += [folder for folder in self.search_path if folder not in sys.path]
        file = self.folder / f"{number}.pickle"
        if not file.exists():  # a later run in the folder has taken its jobs over
            return
        batch: Batch = pickle.loads(file.read_bytes())
        run = self.folder.parent.parent
        results = str(file.with_suffix(".jsonl").relative_to(run))
        with (
            contextlib.closing(ForkServer()) as server,
            # Slurm and Ray may start a lost batch again.
            contextlib.closing(RunFolder(run, resume=True, results=results)) as folder,
            self._turn_on_node(alone=any(job.timed and job.backend.on_cores for job in batch.jobs)),
            Pool(server, 1, batch.settings.job_timeout) as pool,
        ):
            ended = batch.ended | {name: stored.status for name, stored in folder.stored.items()}
            jobs = [job for job in batch.jobs if job.id not in ended]
            pin_devices(jobs, batch.settings.devices, pool)
            for _ in run_here(jobs, batch.settings, pool, folder, batch.hunt, ended):
                pass

    @contextlib.contextmanager
    def _turn_on_node(self, alone: bool) -> Iterator[None]:
        """Waits until this batch may run. A batch that times kernels on the CPU must be alone on its node."""
        with contextlib.ExitStack() as held:
            with contextlib.suppress(OSError, sqlite3.OperationalError):  # a file system without locks
                node = ReadWriteLock(self.folder / f"{platform.node()}.lock")
                held.enter_context(node.write_lock() if alone else node.read_lock())
            yield


def run_in_batches(
    jobs: Sequence[Job], settings: RunSettings, run: RunFolder, hunt: Hunt, ended: Mapping[str, str], launch: Launch
) -> Generator[Record, None, None]:
    """Yields each record after it is written to the run's results."""
    if not jobs:
        return
    count = min(len(jobs), settings.batches or min(math.ceil(math.sqrt(len(jobs)) / 2), MOST_BATCHES))
    batches = [batch for batch in split_evenly(jobs, count) if batch]
    (run.path / BATCHES_FOLDER).mkdir(exist_ok=True)
    stamp = time.strftime("%Y-%m-%d_%H-%M-%S_")
    folder = Path(tempfile.mkdtemp(prefix=stamp, dir=run.path / BATCHES_FOLDER)).absolute()
    # Other batches may share the node, so a batch has one worker unless workers= is given.
    settings = replace(settings, workers=settings.workers or 1)
    for number, batch in enumerate(batches):
        baselines = {job.against.id: ended[job.against.id] for job in batch if job.against and job.against.id in ended}
        (folder / f"{number}.pickle").write_bytes(pickle.dumps(Batch(batch, settings, hunt, baselines)))

    _log.info(f"Sending {len(jobs):,} jobs in {len(batches)} {'batches' if len(batches) > 1 else 'batch'}.")
    submitted = launch(BatchTask(folder, os.getcwd(), list(sys.path)), len(batches), folder)
    unseen, inbox = {job.id for job in jobs}, _Inbox(folder, run)
    try:
        running = True
        while running and unseen:
            time.sleep(POLL_SECONDS)
            running = submitted.any_left()
            for record in inbox.collect():
                unseen.discard(str(record.id))
                yield record
    except BaseException:
        submitted.cancel()
        raise
    for number, batch in enumerate(batches):
        if lost := sum(job.id in unseen for job in batch):
            why = submitted.why_lost(number)
            _log.error(f"batch {number} was lost, with {lost:,} of its {len(batch):,} jobs: {why}")
    inbox.discard()


def collect_leftovers(run: RunFolder) -> None:
    """Adds the records that the batches of an earlier run wrote after that run had ended."""
    for folder in sorted((run.path / BATCHES_FOLDER).glob("*/")):
        for results in folder.glob("*.jsonl"):
            with results.open("ab") as file:
                if not lock(file.fileno()):
                    raise UsageError(f"a batch of an earlier run is still writing to {results}: wait, or cancel it.")
        inbox = _Inbox(folder, run)
        for _ in inbox.collect():
            pass
        inbox.discard()


class _Inbox:
    """Moves whole lines from the batches' files to the run's, each once."""

    def __init__(self, folder: Path, run: RunFolder) -> None:
        self._folder, self._run = folder, run
        self._offsets: dict[Path, int] = {}

    def collect(self) -> Iterator[Record]:
        for path in self._folder.glob("*.jsonl"):
            with path.open("rb") as file:
                file.seek(self._offsets.get(path, 0))
                while (line := file.readline()).endswith(b"\n"):
                    self._offsets[path] = file.tell()
                    record = from_dict(json.loads(line) | {"batch": f"{self._folder.name}/{path.stem}"})
                    if (stored := self._run.stored.get(str(record.id))) is None or stored.batch != record.batch:
                        self._run.write(record)
                        yield record

    def discard(self) -> None:
        """Keeps the logs of Slurm and Ray."""
        for pattern in ("*.pickle", "*.jsonl", "*.lock"):
            for path in self._folder.glob(pattern):
                path.unlink(missing_ok=True)
        for numbered in self._folder.glob("[0-9]*/"):
            shutil.rmtree(numbered, ignore_errors=True)
