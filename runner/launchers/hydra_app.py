"""Runs the sweep that a command line describes, through Hydra."""

import argparse
import contextlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import yaml
from hydra._internal.callbacks import Callbacks
from hydra._internal.hydra import Hydra
from hydra._internal.utils import create_config_search_path
from hydra.core.config_search_path import SearchPathQuery
from hydra.core.global_hydra import GlobalHydra
from hydra.core.plugins import Plugins
from hydra.errors import HydraException, MissingConfigException
from hydra.types import HydraContext, RunMode
from omegaconf.errors import OmegaConfBaseException

from runner.config.overrides import is_for_hydra, key_of
from runner.config.readers.library import BUNDLED, Library
from runner.config.sweep_points import SweepPoints
from runner.core.errors import UsageError
from runner.core.job import quoted
from runner.launchers.batches import Launch, Submitted
from runner.launchers.plugins import is_ours, library_of, register_plugins

EXTRAS = {"hydra/launcher/submitit": "slurm", "hydra/launcher/ray": "ray"}


@contextlib.contextmanager
def hydra_for(flags: argparse.Namespace) -> Iterator[Hydra]:
    """Hydra, set up from its flags. Whatever it objects to is a usage error."""
    register_plugins()
    search_path = create_config_search_path(f"file://{BUNDLED}")
    for folder in Library(flags.folders).user_folders:
        search_path.prepend("command-line", f"file://{folder.absolute()}", SearchPathQuery(provider="schema"))
    try:
        yield Hydra.create_main_hydra2("shape-matrix", search_path)
    except (HydraException, OmegaConfBaseException, yaml.YAMLError) as error:
        missing = str(error.missing_cfg_file) if isinstance(error, MissingConfigException) else ""
        for extra in (extra for start, extra in EXTRAS.items() if missing.startswith(start)):
            raise UsageError(f"{missing} is not installed: install shape-matrix with its extra [{extra}].") from error
        lines = [line.strip() for line in str(error).splitlines() if line.strip()]
        raise UsageError(" ".join(lines[:2])) from error
    finally:
        GlobalHydra.instance().clear()


def sweep(hydra: Hydra, flags: argparse.Namespace, task: Callable[[SweepPoints, Library, Launch | None], Any]) -> Any:
    """As Hydra's multirun, but Hydra composes with its own overrides alone: it cannot take a case by path."""
    own = [text for text in flags.overrides if is_for_hydra(text)]
    arguments = [text for text in flags.overrides if not is_for_hydra(text)]
    config = hydra.compose_config(flags.config_name, own + ["hydra.mode=MULTIRUN"] * flags.multirun, RunMode.MULTIRUN)
    if not is_ours(config.hydra.sweeper):
        raise UsageError(f"hydra/sweeper={config.hydra.runtime.choices['hydra/sweeper']} is not supported.")
    for kind in ("run", "sweep"):
        if f"hydra.{kind}.dir" in map(key_of, own):
            arguments.insert(0, f"out={config.hydra[kind].dir}")
    callbacks = Callbacks(config)
    context = HydraContext(config_loader=hydra.config_loader, callbacks=callbacks)

    def launch(batch_task: Callable[[Any], Any], count: int, folder: Path) -> Submitted:
        from runner.launchers.engines import submit

        quiet = ["hydra/hydra_logging=none", "hydra/job_logging=none", "hydra.output_subdir=null"]
        overrides = [*own, *quiet, f"hydra.sweep.dir={quoted(str(folder))}", "hydra.job.chdir=false"]
        for_batches = hydra.compose_config(flags.config_name, overrides, RunMode.MULTIRUN)
        return submit(Plugins.instance().instantiate_launcher(context, batch_task, for_batches), count)

    cluster = None if is_ours(config.hydra.launcher) else launch
    sweeper = Plugins.instance().instantiate_sweeper(
        hydra_context=context, task_function=lambda cells: task(cells, library_of(context), cluster), config=config
    )
    callbacks.on_multirun_start(config=config, config_name=flags.config_name)
    result = sweeper.sweep(arguments)[0].return_value
    callbacks.on_multirun_end(config=config, config_name=flags.config_name)
    return result
