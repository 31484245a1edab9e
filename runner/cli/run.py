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

HELP = """\
shape-matrix checks and times accelerator kernels over declared shapes.

  python -m runner +suite=smoke
      Check and time the built-in kernels on the CPU, in a few seconds.
  python -m runner +case=paged_decode kernel=my_kernels.py:paged baseline=default
      Check your own function, and time it against the built-in one.
      With task=hunt, search for shapes that break it.
  python -m runner +case=my_case.yaml kernel=my_kernels.py:norm
      Check any kernel against the plain PyTorch function that the case names as reference.
  python -m runner -m +case=qwen3_b256 case.batch=1,16 dtype=bf16,fp16 backend=cpu,cuda
      Sweep: with -m, a,b runs each value, and the run ends in a comparison table.
  python -m runner list
      Show the cases, suites, models, ops, backends and kernels.
  python -m runner report outputs/RUN --format md
      Rebuild and merge runs' tables, as table, md, csv, json, junit or html.
      With --best, the fastest right kernel and options for each shape.

Keys
  +case=NAME|FILE.yaml   case.FIELD=VALUE   dtype=bf16|fp16|fp32
  +suite=NAME|FILE.yaml|FILE.csv|FILE.xlsx|TRACE.json.gz   ignore_columns=[NAME,...]|unknown
  +case=PROBLEM.py|DEFINITION.json   +suite=FOLDER|WORKLOADS.jsonl   kernel=SOLUTION.py|SOLUTION.json|FOLDER
  +model=NAME|config.json|hf:ORG/NAME   tp=N   ep=N   (with +suite=model, the whole model)   kernel_op=OP
  backend=cpu|cuda|rocm|ascend|jax|tpu   kernel=default|NAME|FILE.py:FUNCTION   options.NAME=VALUE
  baseline=KERNEL|git:REVISION   min_speedup=0.95
  task=all|accuracy|perf|plan|hunt   precision=[...]   skip_checks=[...]   known=FILE
  hunt.seconds=N   hunt.fix=[FIELD,...]   hunt.min.FIELD=N   hunt.max.FIELD=N
  perf.cache=cold|warm   perf.graph=true   perf.timer=profiler   perf.seconds=N   peaks.chip=NAME
  grad=true   tolerate=edge   fail_fast=true
  clobbers=[INPUT,...]   fit=64MiB   interpret=true   sanitize=memcheck|racecheck|initcheck
  out=FOLDER   timeout=SECONDS   seed=N   strict=true   resume=true   retry=[crash,timeout]
  workers=N   devices=all|[0,1]   shard=K/N   hydra/launcher=submitit_slurm|ray   batches=N   max_jobs=N

Flags
  -m sweeps. --config-dir DIR adds your own cases, suites, models, ops and backends. --cfg job shows the
  jobs without running them. --hydra-help lists Hydra's other flags.

`doctor [BACKEND]` tests that timers, checks and built-in kernels work on this machine.
`compare OLD_RUN NEW_RUN` exits with 1 if a job got slower or stopped passing.
`jaxbench FOLDER [--against FOLDER]` runs workload modules in JAXBench's format.

Exit status: 0 passed, 1 a job failed, 2 bad command or config, 3 nothing ran or a kernel of yours never did,
4 nothing failed but a job is inconclusive.
"""


def main(words: list[str]) -> int:
    flags = _parser().parse_intermixed_args(words)
    if flags.help or flags.version:
        print(HELP if flags.help else f"shape-matrix {__version__}\n", end="")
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
    from runner.config.readers.library import Library
    from runner.config.settings import RunSettings
    from runner.config.sweep_points import SweepPoints
    from runner.core.exit_status import exit_status
    from runner.hunt.hunt import hunt
    from runner.launchers.hydra_app import hydra_for, sweep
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
