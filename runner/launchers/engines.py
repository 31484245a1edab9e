"""Submits batches with the settings of one of Hydra's launchers.

A launcher's own `launch` blocks, and gives up on all batches when one is lost. So submitit and Ray are called directly.
"""

import contextlib
import getpass
import os
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib import import_module
from typing import Any

from hydra.core.plugins import Plugins
from hydra.types import HydraContext
from omegaconf import DictConfig, OmegaConf

from runner.core.errors import UsageError, describe, first_line
from runner.sweep.batches import Submitted

QUEUE_POLL_SECONDS = 2.0, 30.0
# submitit takes these for any cluster. Its other settings need the cluster's name as a prefix.
RESOURCES = ("nodes", "tasks_per_node", "cpus_per_task", "gpus_per_node", "mem_gb", "timeout_min")
GENERAL = (*RESOURCES, "name", "stderr_to_stdout")


@dataclass(frozen=True)
class _NodeTask:
    run_batch: Callable[[int], None]
    variables: dict[str, str]  # from hydra.job.env_set

    def __call__(self, number: int) -> str:
        """Returns the reason to give if some of the batch's records are missing."""
        os.environ.update(self.variables)
        try:
            self.run_batch(number)
        except Exception as error:
            return describe(error)
        return "it ended early"

    def checkpoint(self, number: int) -> Any:
        """Lets submitit queue a batch again after a timeout, up to max_num_timeout times."""
        return import_module("submitit").helpers.DelayedSubmission(self, number)


def submit(context: HydraContext, config: DictConfig, run_batch: Callable[[int], None], count: int) -> Submitted:
    task = _NodeTask(run_batch, dict(config.hydra.job.env_set))
    engine = ENGINES.get(config.hydra.launcher._target_)
    # Standard output is for tables.
    with contextlib.redirect_stdout(sys.stderr):
        try:
            if engine:
                return engine(OmegaConf.to_container(config.hydra.launcher, resolve=True), task, count)
            launcher = Plugins.instance().instantiate_launcher(context, lambda own: task(own.batch), config)
            return _Finished(launcher.launch([[f"+batch={number}"] for number in range(count)], initial_job_idx=0))
        except Exception as error:
            raise UsageError(f"the launcher could not submit the batches: {describe(error)}.") from error


@dataclass(frozen=True)
class _Finished:
    """The results of any other launcher, which returns when all batches have ended."""

    results: Sequence[Any]

    def any_left(self) -> bool:
        return False

    def why_lost(self, number: int) -> str:
        return f"{self.results[number].return_value}."

    def cancel(self) -> None:
        """Nothing is left to cancel."""


class _Submitit:
    cluster = "local"

    def __init__(self, settings: Any, task: _NodeTask, count: int) -> None:
        folder, _ = settings.pop("submitit_folder"), settings.pop("_target_")
        named = {key if key in GENERAL else f"{self.cluster}_{key}": value for key, value in settings.items()}
        retries = named.pop("slurm_max_num_timeout", 0)
        executor = import_module("submitit").AutoExecutor(folder, self.cluster, slurm_max_num_timeout=retries)
        executor.update_parameters(**named)
        self._jobs = executor.map_array(task, range(count))

    def any_left(self) -> bool:
        return not all(job.done() for job in self._jobs)

    def why_lost(self, number: int) -> str:
        job, why = self._jobs[number], "it was cancelled, pre-empted or killed"
        if job.paths.result_pickle.exists():
            try:
                why = job.results()[0]
            except Exception as error:
                why = first_line(error)
        return f"{why} (job {job.job_id}; see {job.paths.stderr})."

    def cancel(self) -> None:
        for job in self._jobs:
            job.cancel(check=False)


class _Slurm(_Submitit):
    """Asks squeue, because submitit cannot tell that a job has ended if the cluster has no accounting."""

    cluster = "slurm"

    def __init__(self, settings: Any, task: _NodeTask, count: int) -> None:
        super().__init__(settings, task, count)
        self._array = self._jobs[0].job_id.partition("_")[0]
        self._start = self._next_look = time.monotonic()

    def any_left(self) -> bool:
        if (now := time.monotonic()) < self._next_look:
            return True
        shortest, longest = QUEUE_POLL_SECONDS
        self._next_look = now + min(max(shortest, (now - self._start) / 10), longest)
        command = ["squeue", "--noheader", "--all", "--user", getpass.getuser(), "--format", "%F"]
        queue = subprocess.run(command, capture_output=True, text=True)
        # If the controller does not answer, assume that the batches still run.
        return queue.returncode != 0 or self._array in queue.stdout.split()

    def cancel(self) -> None:
        subprocess.run(["scancel", self._array], check=False)


class _Ray:
    def __init__(self, settings: Any, task: _NodeTask, count: int) -> None:
        self._ray = import_module("ray")
        if not self._ray.is_initialized():
            self._ray.init(**settings["ray"]["init"])
        # Ray takes only a plain function, and needs at least one option.
        remote = self._ray.remote(**{"num_returns": 1} | settings["ray"]["remote"])(lambda number: task(number))
        self._tasks = [remote.remote(number) for number in range(count)]

    def any_left(self) -> bool:
        return bool(self._ray.wait(self._tasks, num_returns=len(self._tasks), timeout=0)[1])

    def why_lost(self, number: int) -> str:
        try:
            return f"{self._ray.get(self._tasks[number])}."
        except Exception as error:
            return f"{first_line(error)}."

    def cancel(self) -> None:
        for task in self._tasks:
            self._ray.cancel(task, force=True)


ENGINES: dict[str, Callable[[Any, _NodeTask, int], Submitted]] = {
    "hydra_plugins.hydra_submitit_launcher.submitit_launcher.LocalLauncher": _Submitit,
    "hydra_plugins.hydra_submitit_launcher.submitit_launcher.SlurmLauncher": _Slurm,
    "hydra_plugins.hydra_ray_launcher.ray_launcher.RayLauncher": _Ray,
}
