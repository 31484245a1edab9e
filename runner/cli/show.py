"""Hydra's flags that show something instead of running."""

import argparse
from typing import Any

import yaml
from hydra._internal.utils import get_args_parser

from runner.config.matrix import Matrix
from runner.config.overrides import is_for_hydra
from runner.config.settings import RunSettings
from runner.config.sweep_points import SweepPoints
from runner.core.errors import unknown
from runner.launchers.hydra_app import hydra_for, sweep
from runner.launchers.plugins import composing
from runner.reading.library import Library
from runner.reading.values import plain_data


def show(flags: argparse.Namespace) -> int:
    own = [text for text in flags.overrides if is_for_hydra(text)]
    with hydra_for(flags) as hydra:
        with composing():
            if flags.hydra_help:
                hydra.hydra_help(flags.config_name, get_args_parser(), argparse.Namespace(overrides=own))
            elif flags.shell_completion:
                hydra.shell_completion(flags.config_name, flags.overrides)
            elif flags.info:
                hydra.show_info(flags.info, flags.config_name, own)
            elif flags.cfg != "job":
                hydra.show_cfg(flags.config_name, own, "hydra", flags.package, flags.resolve)
        if flags.cfg in ("job", "all"):
            configs = [_part(config, flags.package) for config in sweep(hydra, flags, _job_configs)]
            print(yaml.safe_dump_all(plain_data(configs), sort_keys=False, allow_unicode=True), end="")
    return 0


def _job_configs(points: SweepPoints, library: Library, _: object) -> list[dict[str, Any]]:
    """The config of each job, with its case read and overridden."""
    matrix = Matrix(library)
    matrix.jobs(points)
    RunSettings.of(next(iter(points)), library)
    return [
        {key: value for key, value in point.items() if key not in ("fields", "given", "suite")}
        | {"case": {"name": job.case.name, "op": job.shape.op.name, "dtype": job.shape.dtype} | job.shape.fields()}
        | {"dtype": job.shape.dtype, "backend": job.backend.name, "kernel": job.kernel.name, "options": job.options}
        | {"task": job.task, "seed": job.seed, "model": job.case.model, "tp": job.case.tp, "baseline": job.baseline}
        | {"precision": job.precision, "skip_checks": job.skip_checks}
        | ({"calls": job.case.occurrence.calls} if job.case.occurrence.calls else {})
        for point in points
        for job in matrix.jobs_of(point)
    ]


def _part(config: Any, package: str | None) -> Any:
    if package and package != "_global_":
        for key in package.split("."):
            if not isinstance(config, dict) or key not in config:
                raise unknown("package", package, config if isinstance(config, dict) else [])
            config = config[key]
    return config
