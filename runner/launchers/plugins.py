"""The Hydra sweeper and launcher. They apply plain values, where Hydra's own compose a config for each job."""

import contextlib
import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

from hydra._internal.core_plugins.file_config_source import FileConfigSource
from hydra.core.config_store import ConfigStore
from hydra.core.plugins import Plugins
from hydra.core.utils import JobReturn, JobStatus
from hydra.errors import HydraException, MissingConfigException
from hydra.plugins.config_source import ConfigResult
from hydra.plugins.launcher import Launcher
from hydra.plugins.sweeper import Sweeper
from hydra.types import HydraContext, RunMode, TaskFunction
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from runner.config.keys import DEFAULTS
from runner.config.overrides import assignment, expand, key_of
from runner.config.sweep_points import SweepPoint, SweepPoints, make_point
from runner.core.errors import UsageError, describe
from runner.reading.files import check_size_for_omegaconf, read_yaml
from runner.reading.library import Library

# Hydra takes plugins only from the package hydra_plugins.
PLUGIN_MODULE = "hydra_plugins.shape_matrix"
OWN_GROUPS = ("case", "suite", "backend", "model", "op", "peaks")
EXTRAS = {"hydra/launcher/submitit": "slurm", "hydra/launcher/ray": "ray"}


def register_plugins() -> None:
    ConfigStore.instance().store("shape_matrix_keys", DEFAULTS)
    for plugin in (MatrixSweeper, PoolLauncher, UsersFolder):
        plugin.__module__ = PLUGIN_MODULE
        Plugins.instance().register(plugin)
    package, _, name = PLUGIN_MODULE.partition(".")
    setattr(sys.modules.setdefault(package, ModuleType(package)), name, sys.modules[__name__])


def is_ours(plugin: DictConfig) -> bool:
    return plugin._target_.startswith(PLUGIN_MODULE)


def library_of(context: HydraContext) -> Library:
    return Library([Path(each.path) for each in context.config_loader.get_sources() if isinstance(each, UsersFolder)])


@contextlib.contextmanager
def composing() -> Iterator[None]:
    """Around a call in which Hydra reads the user's input. Wrong types make it raise errors of any class."""
    try:
        yield
    except (UsageError, BrokenPipeError):
        raise
    except Exception as error:
        missing = str(error.missing_cfg_file) if isinstance(error, MissingConfigException) else ""
        if extra := next((extra for start, extra in EXTRAS.items() if missing.startswith(start)), None):
            raise UsageError(f"{missing} is not installed: install shape-matrix with its extra [{extra}].") from error
        if not isinstance(error, HydraException | OmegaConfBaseException) or not str(error):
            raise UsageError(f"Hydra cannot use this config ({describe(error.__cause__ or error)}).") from error
        raise UsageError(" ".join([line.strip() for line in str(error).splitlines() if line.strip()][:2])) from error


class UsersFolder(FileConfigSource):
    """Puts each file through our own reader first, because Hydra's has no limits and takes any YAML tag."""

    @staticmethod
    def scheme() -> str:
        return "user"

    def load_config(self, config_path: str) -> ConfigResult:
        if os.path.isfile(path := Path(self.path, self._normalize_file_name(config_path))):
            check_size_for_omegaconf(read_yaml(path), path)
        return super().load_config(config_path)


class MatrixSweeper(Sweeper):
    def __init__(self, params: dict[str, Any] | None = None) -> None:
        self.params = params or {}

    def setup(self, *, hydra_context: HydraContext, task_function: TaskFunction, config: DictConfig) -> None:
        self.hydra_context, self.config = hydra_context, config
        # A cluster's launcher is used later, when the points have become batches of jobs.
        self.launcher = PoolLauncher()
        self.launcher.setup(hydra_context=hydra_context, task_function=task_function, config=config)

    def sweep(self, arguments: list[str]) -> Sequence[JobReturn]:
        assert self.hydra_context and self.config and self.launcher
        if not isinstance(self.params, Mapping):
            raise UsageError("hydra.sweeper.params must be a mapping of keys to their values.")
        with composing():
            arguments = [*(f"{key}={value}" for key, value in self.params.items()), *arguments]
            max_jobs = self.config.get("max_jobs", DEFAULTS["max_jobs"])
        axes = expand(arguments, library_of(self.hydra_context), max_jobs)
        swept = [key_of(axis[0]) for axis in axes if len(axis) > 1]
        if swept and self.config.hydra.mode != RunMode.MULTIRUN:
            raise UsageError(f"{swept[0]} has several values: add -m to sweep them, or write [a,b] for one list.")
        return self.launcher.launch(axes, initial_job_idx=0)


class PoolLauncher(Launcher):
    """Gets the values of each swept key, not a list of jobs, and passes all points to the task at once."""

    def setup(self, *, hydra_context: HydraContext, task_function: TaskFunction, config: DictConfig) -> None:
        self._context, self._task, self._config = hydra_context, task_function, config

    def launch(self, job_overrides: Sequence[Sequence[str]], initial_job_idx: int) -> Sequence[JobReturn]:
        result = JobReturn(status=JobStatus.COMPLETED)
        result.return_value = self._task(self._points(job_overrides))
        return [result]

    def _points(self, axes: Sequence[Sequence[str]]) -> SweepPoints:
        loader = self._context.config_loader

        @cache
        @composing()
        def is_users_group(key: str) -> bool:
            return key not in OWN_GROUPS and "." not in key and bool(loader.get_group_options(key))

        @cache
        @composing()
        def root(choices: tuple[str, ...]) -> Any:
            """Composed once for each choice among the user's own config groups."""
            config = loader.load_sweep_config(self._config, list(choices)) if choices else self._config
            keys: list[Any] = [key for key in config if key != "hydra"]
            return OmegaConf.to_container(OmegaConf.masked_copy(config, keys))

        def point(overrides: Sequence[str]) -> SweepPoint:
            choices = tuple(text for text in overrides if is_users_group(key_of(text)))
            return make_point(root(choices), (assignment(text) for text in overrides if text not in choices))

        return SweepPoints(axes, point)
