"""The main command: run the declared matrix and print its tables."""

import argparse
import contextlib
import gc
import shlex
import signal
import sys

from runner.cli import INTERRUPTED
from runner.cli.parser import Parser, path
from runner.core.version import __version__
from runner.workers.fork_server import ForkServer


def main(words: list[str]) -> int:
    flags = _parser().parse_intermixed_args(words)
    if flags.version:
        print(f"shape-matrix {__version__}")
        return 0
    if flags.help:
        from runner.cli.help_text import help_text

        print(help_text(), end="")
        return 0
    flags.folders = [folder for folder in (flags.config_path, flags.config_dir) if folder]
    if flags.cfg or flags.info or flags.hydra_help or flags.shell_completion:
        from runner.cli.show import show

        return show(flags)
    for ending in (signal.SIGINT, signal.SIGTERM):
        signal.signal(ending, signal.default_int_handler)
    # Jobs and records hold no cycles, and the collector would walk a large sweep's again and again.
    gc.set_threshold(100_000)
    # First of all, so that torch is imported there while Hydra and pandas are here.
    with contextlib.closing(ForkServer()) as server:
        return _run(flags, server)


def _run(flags: argparse.Namespace, server: ForkServer) -> int:
    from runner.config.matrix import Matrix
    from runner.config.settings import RunSettings
    from runner.config.sweep_points import SweepPoints
    from runner.core.exit_status import exit_status
    from runner.hunt.hunt import hunt
    from runner.launchers.hydra_app import hydra_for, sweep
    from runner.reading.library import Library
    from runner.report.contents import Report
    from runner.report.html.page import write_page
    from runner.report.render import render
    from runner.store.compact import read_compact
    from runner.sweep.batches import Launch
    from runner.sweep.run import Run, run_jobs

    def task(points: SweepPoints, library: Library, launch: Launch | None) -> Run:
        settings = RunSettings.of(next(iter(points)), library)
        return run_jobs(Matrix(library).jobs(points), settings, server, hunt, launch)

    with hydra_for(flags) as hydra:
        run = sweep(hydra, flags, task)
    records = read_compact(run.folder)
    report = Report({run.folder: records})
    try:
        print(render(report, "table"), end="", flush=True)
    finally:
        if page := write_page(report, run.folder):
            print(f"Page: {page}", file=sys.stderr)
    if run.missing:
        how = shlex.join([f"out={run.folder}", "resume=true"])
        print(f"{run.missing:,} of {run.jobs:,} jobs have no record. To run them, add: {how}", file=sys.stderr)
    print(f"{'Interrupted. ' if run.interrupted else ''}Results: {run.folder}", file=sys.stderr)
    if run.interrupted or run.missing:
        return INTERRUPTED if run.interrupted else 1
    return exit_status(records, run.strict) if run.jobs else 0  # a shard may be empty


def _parser() -> Parser:
    """Hydra's flags. Its own parser takes none between overrides, and cannot be built on Python 3.14."""
    parser = Parser(add_help=False)
    parser.add_argument("overrides", nargs="*")
    for names in ("--help -h", "--multirun -m", "--run -r", "--shell-completion -sc"):
        parser.add_argument(*names.split(), action="store_true")
    for name in ("--hydra-help", "--resolve", "--version"):
        parser.add_argument(name, action="store_true")
    parser.add_argument("--cfg", "-c", choices=["job", "hydra", "all"])
    parser.add_argument("--package", "-p")
    parser.add_argument("--config-dir", "-cd", type=path)
    parser.add_argument("--config-path", "-cp", type=path)
    parser.add_argument("--config-name", "-cn", default="config")
    topics = ["all", "config", "defaults", "defaults-tree", "plugins", "searchpath"]
    parser.add_argument("--info", "-i", nargs="?", const="all", choices=topics)
    return parser
