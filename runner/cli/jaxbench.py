"""The jaxbench command: run workload modules in JAXBench's format, or verify adapted copies of them."""

import contextlib
import sys
from collections.abc import Iterator

from tabulate import tabulate

from runner.benchmarks.jaxbench.jobs import OPTIMIZED, config_job, rerun_command, workload_jobs
from runner.cli import INTERRUPTED
from runner.cli.parser import Parser, path
from runner.config.kernels import Catalogue
from runner.core.errors import UsageError, unknown
from runner.core.exit_status import exit_status
from runner.core.host import describe_host
from runner.core.job import Job
from runner.core.record import Record
from runner.reading.library import Library
from runner.report.contents import Report
from runner.report.html.page import write_page
from runner.report.notes import summary
from runner.report.text import figure, plain
from runner.store.results import read_records
from runner.store.run_folder import RunFolder
from runner.workers.exits import exit_record
from runner.workers.fork_server import ForkServer
from runner.workers.pool import Pool
from runner.workers.requests import Request, WorkerExit


def main(words: list[str]) -> int:
    parser = Parser(prog="python -m runner jaxbench", description=__doc__)
    parser.add_argument("folder", type=path, help="a workload's folder, or one with such folders under it")
    copies = "the adapted copies, in folders of the same names"
    parser.add_argument("--against", type=path, metavar="FOLDER", help=copies)
    parser.add_argument("--backend", default="jax")
    parser.add_argument("--interpret", action="store_true", help="run Pallas TPU kernels interpreted, and time nothing")
    parser.add_argument("--timeout", type=float, default=600, metavar="SECONDS", help="for each config")
    parser.add_argument("--out", type=path, metavar="FOLDER")
    flags = parser.parse_args(words)
    backends = {name: config for name, config in Catalogue(Library()).backends.items() if config.workloads}
    if flags.backend not in backends:
        raise unknown("backend for workloads", flags.backend, backends)
    if not flags.timeout > 0:
        raise UsageError("--timeout must be a positive number of seconds.")
    backend = backends[flags.backend]
    jobs = list(workload_jobs(flags.folder, flags.against, backend.ref, flags.interpret))

    host, interrupted = describe_host(), False
    with contextlib.closing(RunFolder(flags.out)) as run, contextlib.closing(ForkServer()) as server:
        try:
            for job in jobs:
                with Pool(server, 1, flags.timeout) as pool:
                    for config, record in _records(job, str(backend.workloads), pool, run):
                        record.rerun = None if record.status == "pass" else rerun_command(job)
                        record.env |= host
                        run.append(config, record)
        except KeyboardInterrupt:
            interrupted = True
    records = read_records(run.path)
    print(tabulate(map(_line, records), ("config", "status", "ms", ""), disable_numparse=True))
    print(f"\n{summary(records)}" + ("" if flags.against else ". Without --against, a pass says only that it ran."))
    write_page(Report({run.path: records}), run.path)
    print(f"Results: {run.path}", file=sys.stderr)
    return INTERRUPTED if interrupted else exit_status(records)


def _records(job: Job, module: str, pool: Pool, run: RunFolder) -> Iterator[tuple[Job, Record]]:
    def answer(job: Job, function: str) -> Record:
        details = {"target": f"{module}:{function}"}
        [(request, result)] = pool.map([Request("run_function", job, run.log_for(job), details=details)])
        return exit_record(request, result, pool.timeout) if isinstance(result, WorkerExit) else result

    listed = answer(job, "list_configs")
    if listed.status != "pass":
        yield job, listed
        return
    if listed.unstored.configs != [""]:
        run.log_for(job).unlink(missing_ok=True)
    for index, name in enumerate(listed.unstored.configs):
        config = config_job(job, index, name)
        yield config, answer(config, "run_config")


def _line(record: Record) -> list[str]:
    remarks = [record.reason or "", *(f"Warning: {warning}" for warning in record.warnings)]
    time = figure(record.perf.median_ms if record.perf else None)
    name = record.case + (" (optimized)" if record.kernel == OPTIMIZED else "")
    return [plain(name), record.status, time, plain(" ".join(remarks).strip())]
