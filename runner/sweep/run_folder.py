"""The folder that a run writes to."""

import contextlib
import itertools
import os
import time
from pathlib import Path

from runner.errors import UsageError
from runner.job import Job
from runner.record import FAILED, RESULTS_FILE, Record, to_line


def refuse_existing_run(path: Path | None) -> None:
    if path and os.path.lexists(path / RESULTS_FILE):
        raise UsageError(f"{path} already holds a run, which is never overwritten: choose another out=.")


class RunFolder:
    def __init__(self, path: Path | None) -> None:
        try:
            self.path = path or _new_folder()
            self._logs = self.path.absolute() / "logs"
            self._logs.mkdir(parents=True, exist_ok=True)
            self._results = (self.path / RESULTS_FILE).open("xb")
        except OSError as error:
            refuse_existing_run(path)
            raise UsageError(f"cannot write the run folder {path or 'outputs'}: {error.strerror}.") from error

    def log_for(self, job: Job) -> Path:
        return self._logs / f"{job.id}.log"

    def append(self, job: Job, record: Record) -> None:
        """The job's log is kept if it says anything, or if the job failed."""
        log = self.log_for(job)
        if record["status"] in FAILED:
            with log.open("a", encoding="utf-8", errors="backslashreplace") as file:
                file.write(f"\n{record['status']}: {record['reason']}\n")
        if log.exists() and log.stat().st_size:
            record["log"] = f"{self._logs.name}/{log.name}"
        else:
            log.unlink(missing_ok=True)
        self._results.write(to_line(record).encode())
        self._results.flush()

    def close(self) -> None:
        self._results.close()
        with contextlib.suppress(OSError):
            self._logs.rmdir()


def _new_folder() -> Path:
    Path("outputs").mkdir(exist_ok=True)
    stamp = time.strftime("%Y-%m-%d_%H-%M-%S")
    for attempt in itertools.count(1):
        path = Path("outputs", stamp if attempt == 1 else f"{stamp}_{attempt}")
        with contextlib.suppress(FileExistsError):
            path.mkdir()
            break
    return path
