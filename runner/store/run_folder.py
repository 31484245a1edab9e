"""The folder that a run writes to."""

import contextlib
import itertools
import json
import os
import time
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from filelock import lock_descriptor

from runner.core.errors import UsageError
from runner.core.job import Job
from runner.core.record import FAILED, RED, Record, Sweep, to_plain
from runner.store.loaded_files import LoadedFiles
from runner.store.results import RESULTS_FILE, as_dict, read_records, to_line


class CannotWrite(Exception):
    """The run must stop. What it has written can be resumed."""


class Stored(NamedTuple):
    """What resuming needs from a job's last record."""

    status: str
    source: str | None
    loaded: str | None
    batch: str | None

    @classmethod
    def of(cls, record: Record) -> "Stored":
        return cls(record.status, record.source, record.loaded, record.batch)


def refuse_existing_run(path: Path | None) -> None:
    if path and os.path.lexists(path / RESULTS_FILE):
        remedy = "choose another out=, or add resume=true"
        raise UsageError(f"{path} already holds a run, which is never overwritten: {remedy}.")


class RunFolder:
    def __init__(self, path: Path | None, resume: bool = False, results: str = RESULTS_FILE) -> None:
        """`results` is another file only for one of a cluster's batches."""
        try:
            self.path = path or _new_folder()
            self._logs, self._file = self.path.absolute() / "logs", self.path / results
            self._logs.mkdir(parents=True, exist_ok=True)
            self._results = self._file.open("a+b" if resume else "xb", buffering=0)
        except OSError as error:
            refuse_existing_run(None if resume else path)
            raise UsageError(f"cannot write the run folder {path or 'outputs'}: {error.strerror}.") from error
        self._is_whole_run = results == RESULTS_FILE
        self.stored: dict[str, Stored] = {}
        self.loaded = LoadedFiles(self.path)
        self.stored_failures: list[Record] = []
        self.sweep: Sweep | None = None  # goes into each record, so that a report can tell what it lacks
        try:
            if not lock(self._results.fileno()):
                raise UsageError(f"another run is writing to {self.path}: wait for it, or choose another out=.")
            if resume:
                self._resume()
        except BaseException:
            self._results.close()
            raise

    def _resume(self) -> None:
        content = self._file.read_bytes()
        if not json.detect_encoding(content).startswith("utf-8"):
            raise UsageError(f"{self._file} cannot be added to, as it is not UTF-8.")
        for record in read_records(self._file):
            self.stored[str(record.id)] = Stored.of(record)
            if record.status in RED:
                self.stored_failures.append(record)
        last_line = content[max(content.rfind(b"\n"), content.rfind(b"\r")) + 1 :]
        try:
            json.loads(last_line)
            self._results.write(b"\n")
        except ValueError:
            self._results.truncate(len(content) - len(last_line))

    def log_for(self, job: Job) -> Path:
        return self._logs / f"{job.id}.log"

    def forget_logs(self, jobs: Iterable[Job]) -> None:
        """Delete the logs of jobs that are about to run again."""
        present = {path.stem for path in self._logs.iterdir()}
        for job in (job for job in jobs if job.id in present):
            self.log_for(job).unlink(missing_ok=True)

    def append(self, job: Job, record: Record) -> None:
        """A job has a log if it printed anything, or if it failed."""
        log = self.log_for(job)
        if record.status in FAILED:
            with contextlib.suppress(OSError), log.open("a", encoding="utf-8", errors="backslashreplace") as file:
                file.write(f"\n{record.status}: {record.reason}\n")
        record.log = f"{self._logs.name}/{log.name}" if log.exists() else None
        self.write(record)

    def write(self, record: Record) -> None:
        line = to_line(as_dict(record) | {"sweep": to_plain(self.sweep)}).encode()
        try:
            while line:
                line = line[self._results.write(line) :]
        except OSError as error:
            raise CannotWrite(f"cannot write {self._file}: {error.strerror}") from error
        self.stored[str(record.id)] = Stored.of(record)

    def close(self) -> None:
        with contextlib.suppress(OSError):
            if self._is_whole_run:
                self._logs.rmdir()
        self._results.close()


def lock(descriptor: int) -> bool:
    """False if another process has the file. The lock ends with the process that holds it, however that ends."""
    try:
        return lock_descriptor(descriptor, blocking=False)
    except OSError:  # a file system without locks
        return True


def _new_folder() -> Path:
    Path("outputs").mkdir(exist_ok=True)
    stamp = time.strftime("%Y-%m-%d_%H-%M-%S")
    for attempt in itertools.count(1):
        path = Path("outputs", stamp if attempt == 1 else f"{stamp}_{attempt}")
        with contextlib.suppress(FileExistsError):
            path.mkdir()
            break
    return path
