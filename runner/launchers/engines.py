"""Batches through one of Hydra's launchers.

Their `launch` blocks, and gives up on all jobs at the first that is lost. So it is left as soon as it has submitted,
and the engine's own handles are followed instead.
"""

import contextlib
import getpass
import subprocess
import sys
import time
from collections.abc import Sequence
from importlib import import_module
from typing import Any
from unittest.mock import patch

from hydra.core.utils import JobStatus
from hydra.plugins.launcher import Launcher

from runner.core.errors import UsageError, describe, first_line
from runner.launchers.batches import Submitted

QUEUE_POLL_SECONDS = 2.0, 30.0


class _HandedOver(BaseException):
    """All batches are with the engine."""


def submit(launcher: Launcher, count: int) -> Submitted:
    overrides = [[f"+batch={number}"] for number in range(count)]
    module = type(launcher).__module__
    # Standard output is for tables.
    with contextlib.redirect_stdout(sys.stderr):
        try:
            if "submitit" in module:
                jobs = _intercepted(launcher, overrides, import_module("submitit").AutoExecutor, "map_array")
                return _Slurm(jobs) if type(launcher).__name__ == "SlurmLauncher" else _Submitit(jobs)
            if type(launcher).__name__ == "RayLauncher":
                core = import_module(f"{module.rpartition('.')[0]}._core")
                return _Ray(_intercepted(launcher, overrides, core, "launch_job_on_ray"))
            return _Finished(launcher.launch(overrides, initial_job_idx=0))
        except Exception as error:
            raise UsageError(f"the launcher could not submit the batches: {describe(error)}.") from error


def _intercepted(launcher: Launcher, overrides: list[list[str]], owner: Any, name: str) -> list[Any]:
    """The handles that `owner.name` returns during the launch."""
    handles: list[Any] = []
    original = getattr(owner, name)

    def recording(*arguments: Any, **keywords: Any) -> Any:
        returned = original(*arguments, **keywords)
        handles.extend(returned if isinstance(returned, list) else [returned])
        if len(handles) == len(overrides):
            raise _HandedOver
        return returned

    with patch.object(owner, name, recording), contextlib.suppress(_HandedOver):
        launcher.launch(overrides, initial_job_idx=0)
    return handles


def _failure(result: Any) -> str:
    return describe(result._return_value) if result.status == JobStatus.FAILED else "it ended early"


class _Finished:
    """Any other launcher has returned by now."""

    def __init__(self, results: Sequence[Any]) -> None:
        self._results = results

    def any_left(self) -> bool:
        return False

    def why_lost(self, number: int) -> str:
        return f"{_failure(self._results[number])}."

    def cancel(self) -> None:
        """Nothing is left to cancel."""


class _Submitit:
    def __init__(self, jobs: list[Any]) -> None:
        self._jobs = jobs

    def any_left(self) -> bool:
        return not all(job.done() for job in self._jobs)

    def why_lost(self, number: int) -> str:
        job, why = self._jobs[number], "it was cancelled, pre-empted or killed"
        if job.paths.result_pickle.exists():
            try:
                why = _failure(job.results()[0])
            except Exception as error:
                why = str(error).partition("\n----")[0].strip().rpartition("\n")[2].rstrip(". ")
        return f"{why} (job {job.job_id}; see {job.paths.stderr})."

    def cancel(self) -> None:
        for job in self._jobs:
            job.cancel(check=False)


class _Slurm(_Submitit):
    """Asks the queue, as submitit cannot tell that a job has gone on a cluster without accounting."""

    def __init__(self, jobs: list[Any]) -> None:
        super().__init__(jobs)
        self._array = jobs[0].job_id.partition("_")[0]
        self._start = self._next_look = time.monotonic()

    def any_left(self) -> bool:
        if (now := time.monotonic()) < self._next_look:
            return True
        shortest, longest = QUEUE_POLL_SECONDS
        self._next_look = now + min(max(shortest, (now - self._start) / 10), longest)
        command = ["squeue", "--noheader", "--all", "--user", getpass.getuser(), "--format", "%F"]
        queue = subprocess.run(command, capture_output=True, text=True)
        # A controller that does not answer has not lost anything yet.
        return queue.returncode != 0 or self._array in queue.stdout.split()

    def cancel(self) -> None:
        subprocess.run(["scancel", self._array], check=False)


class _Ray:
    def __init__(self, tasks: list[Any]) -> None:
        self._ray, self._tasks = import_module("ray"), tasks

    def any_left(self) -> bool:
        return bool(self._ray.wait(self._tasks, num_returns=len(self._tasks), timeout=0)[1])

    def why_lost(self, number: int) -> str:
        try:
            return f"{_failure(self._ray.get(self._tasks[number]))}."
        except Exception as error:
            return f"{first_line(error)}."

    def cancel(self) -> None:
        for task in self._tasks:
            self._ray.cancel(task, force=True)
