"""The Hydra sweeper and launcher. Hydra's own compose a config for each job; these apply plain values."""

import sys
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

from hydra.core.plugins import Plugins
from hydra.core.utils import JobReturn, JobStatus
from hydra.plugins.launcher import Launcher
from hydra.plugins.sweeper import Sweeper
from hydra.types import HydraContext, RunMode, TaskFunction
from omegaconf import DictConfig, OmegaConf

from runner.config.overrides import assignment, expand, key_of
from runner.config.readers.library import BUNDLED, Library
from runner.config.sweep_points import SweepPoint, SweepPoints, defaults, make_point
from runner.core.errors import UsageError

# Hydra takes plugins only from the package hydra_plugins.
PLUGIN_MODULE = "hydra_plugins.shape_matrix"
OWN_GROUPS = ("case", "suite", "backend", "model", "op", "peaks")


def register_plugins() -> None:
    for plugin in (MatrixSweeper, PoolLauncher):
        plugin.__module__ = PLUGIN_MODULE
        Plugins.instance().register(plugin)
    package, _, name = PLUGIN_MODULE.partition(".")
    setattr(sys.modules.setdefault(package, ModuleType(package)), name, sys.modules[__name__])


def is_ours(plugin: DictConfig) -> bool:
    return plugin._target_.startswith(PLUGIN_MODULE)


def library_of(context: HydraContext) -> Library:
    paths = [Path(source.path) for source in context.config_loader.get_sources() if source.scheme() == "file"]
    return Library([path for path in paths if path != BUNDLED])


class MatrixSweeper(Sweeper):
    def __init__(self, params: dict[str, Any] | None = None) -> None:
        self.params = params or {}

    def setup(self, *, hydra_context: HydraContext, task_function: TaskFunction, config: DictConfig) -> None:
        self.hydra_context, self.config = hydra_context, config
        # Any other launcher comes later, and gets batches of jobs instead of points.
        self.launcher = PoolLauncher()
        self.launcher.setup(hydra_context=hydra_context, task_function=task_function, config=config)

    def sweep(self, arguments: list[str]) -> Sequence[JobReturn]:
        assert self.hydra_context and self.config and self.launcher
        arguments = [*(f"{key}={value}" for key, value in self.params.items()), *arguments]
        axes = expand(arguments, library_of(self.hydra_context), self.config.get("max_jobs", defaults()["max_jobs"]))
        for axis in (axis for axis in axes if len(axis) > 1 and self.config.hydra.mode != RunMode.MULTIRUN):
            raise UsageError(
                f"{key_of(axis[0])} has several values: add -m to sweep them, or write [a,b] for one list."
            )
        return self.launcher.launch(axes, initial_job_idx=0)


class PoolLauncher(Launcher):
    """Takes a sweep's axes in place of its jobs, and hands all points to the task, which runs them on a pool."""

    def setup(self, *, hydra_context: HydraContext, task_function: TaskFunction, config: DictConfig) -> None:
        self._context, self._task, self._config = hydra_context, task_function, config

    def launch(self, job_overrides: Sequence[Sequence[str]], initial_job_idx: int) -> Sequence[JobReturn]:
        result = JobReturn(status=JobStatus.COMPLETED)
        result.return_value = self._task(self._points(job_overrides))
        return [result]

    def _points(self, axes: Sequence[Sequence[str]]) -> SweepPoints:
        loader = self._context.config_loader

        @cache
        def is_users_group(key: str) -> bool:
            return key not in OWN_GROUPS and "." not in key and bool(loader.get_group_options(key))

        @cache
        def root(choices: tuple[str, ...]) -> dict[Any, Any]:
            """Composed once for each choice among the user's own config groups."""
            config = loader.load_sweep_config(self._config, list(choices)) if choices else self._config
            content = OmegaConf.to_container(
                OmegaConf.masked_copy(config, [str(key) for key in config if key != "hydra"])
            )
            assert isinstance(content, dict)
            return content

        def point(overrides: Sequence[str]) -> SweepPoint:
            choices = tuple(text for text in overrides if is_users_group(key_of(text)))
            return make_point(root(choices), (assignment(text) for text in overrides if text not in choices))

        return SweepPoints(axes, point)
