"""Runs the sweep that a command line describes, through Hydra."""

import argparse
import contextlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from hydra._internal.callbacks import Callbacks
from hydra._internal.hydra import Hydra
from hydra._internal.utils import create_config_search_path
from hydra.core.config_search_path import SearchPathQuery
from hydra.core.global_hydra import GlobalHydra
from hydra.core.plugins import Plugins
from hydra.types import HydraContext, RunMode
from omegaconf import DictConfig

from runner.config.overrides import is_for_hydra, key_of
from runner.config.sweep_points import SweepPoints
from runner.core.errors import UsageError
from runner.core.host import BUNDLED
from runner.core.job import as_override
from runner.launchers.plugins import UsersFolder, composing, is_ours, library_of, register_plugins
from runner.reading.library import Library
from runner.sweep.batches import Launch, Submitted

NO_LOGGING = ("hydra/hydra_logging=none", "hydra/job_logging=none")
FOR_BATCHES = (*NO_LOGGING, "hydra.output_subdir=null", "hydra.job.chdir=false")


@contextlib.contextmanager
def hydra_for(flags: argparse.Namespace) -> Iterator[Hydra]:
    """Hydra, set up from its flags."""
    register_plugins()
    search_path = create_config_search_path(f"file://{BUNDLED}")
    for folder in Library(flags.folders).user_folders:
        source = f"{UsersFolder.scheme()}://{folder.absolute()}"
        search_path.prepend("command-line", source, SearchPathQuery(provider="schema"))
    try:
        yield Hydra.create_main_hydra2("shape-matrix", search_path)
    finally:
        GlobalHydra.instance().clear()


def sweep(hydra: Hydra, flags: argparse.Namespace, task: Callable[[SweepPoints, Library, Launch | None], Any]) -> Any:
    """Like Hydra's multirun. Hydra gets only the `hydra.` overrides, because it cannot take a case by path."""
    own = [text for text in flags.overrides if is_for_hydra(text)]
    arguments = [text for text in flags.overrides if not is_for_hydra(text)]

    def compose(*more: str) -> DictConfig:
        return hydra.compose_config(flags.config_name, [*own, *more], RunMode.MULTIRUN)

    def launch(run_batch: Callable[[int], None], count: int, folder: Path) -> Submitted:
        from runner.launchers.engines import submit

        with composing():
            for_batches = compose(*FOR_BATCHES, f"hydra.sweep.dir={as_override(str(folder))}")
            return submit(context, for_batches, run_batch, count)

    with composing():
        config = compose("hydra.mode=MULTIRUN") if flags.multirun else compose()
        if not is_ours(config.hydra.sweeper):
            raise UsageError(f"hydra/sweeper={config.hydra.runtime.choices['hydra/sweeper']} is not supported.")
        for kind in ("run", "sweep"):
            if f"hydra.{kind}.dir" in map(key_of, own):
                arguments.insert(0, f"out={config.hydra[kind].dir}")
        callbacks = Callbacks(config)
        context = HydraContext(config_loader=hydra.config_loader, callbacks=callbacks)
        cluster = None if is_ours(config.hydra.launcher) else launch
        sweeper = Plugins.instance().instantiate_sweeper(
            hydra_context=context,
            task_function=lambda points: task(points, library_of(context), cluster),
            config=config,
        )
    callbacks.on_multirun_start(config=config, config_name=flags.config_name)
    result = sweeper.sweep(arguments)[0].return_value
    callbacks.on_multirun_end(config=config, config_name=flags.config_name)
    return result
