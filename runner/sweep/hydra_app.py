"""Runs the sweep that a command line describes, through Hydra."""

import argparse
import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import yaml
from hydra._internal.callbacks import Callbacks
from hydra._internal.hydra import Hydra
from hydra._internal.utils import create_config_search_path
from hydra.core.config_search_path import SearchPathQuery
from hydra.core.global_hydra import GlobalHydra
from hydra.core.plugins import Plugins
from hydra.errors import HydraException
from hydra.types import HydraContext, RunMode
from omegaconf.errors import OmegaConfBaseException

from runner.config.library import BUNDLED, Library
from runner.config.overrides import is_for_hydra, key_of
from runner.config.settings import Cell
from runner.errors import UsageError
from runner.sweep.plugins import PLUGIN_MODULE, library_of, register_plugins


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
        lines = [line.strip() for line in str(error).splitlines() if line.strip()]
        raise UsageError(" ".join(lines[:2])) from error
    finally:
        GlobalHydra.instance().clear()


def sweep(hydra: Hydra, flags: argparse.Namespace, task: Callable[[Iterator[Cell], Library], Any]) -> Any:
    """As Hydra's multirun, but Hydra composes with its own overrides alone: it cannot take a case by path."""
    own = [text for text in flags.overrides if is_for_hydra(text)]
    arguments = [text for text in flags.overrides if not is_for_hydra(text)]
    config = hydra.compose_config(flags.config_name, own + ["hydra.mode=MULTIRUN"] * flags.multirun, RunMode.MULTIRUN)
    for kind in ("sweeper", "launcher"):
        if not config.hydra[kind]._target_.startswith(PLUGIN_MODULE):
            raise UsageError(f"hydra/{kind}={config.hydra.runtime.choices[f'hydra/{kind}']} is not supported.")
    for kind in ("run", "sweep"):
        if f"hydra.{kind}.dir" in map(key_of, own):
            arguments.insert(0, f"out={config.hydra[kind].dir}")

    callbacks = Callbacks(config)
    context = HydraContext(config_loader=hydra.config_loader, callbacks=callbacks)
    sweeper = Plugins.instance().instantiate_sweeper(
        hydra_context=context, task_function=lambda cells: task(cells, library_of(context)), config=config
    )
    callbacks.on_multirun_start(config=config, config_name=flags.config_name)
    result = sweeper.sweep(arguments)[0].return_value
    callbacks.on_multirun_end(config=config, config_name=flags.config_name)
    return result
