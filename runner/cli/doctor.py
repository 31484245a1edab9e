"""Show the device, and test by experiment that timers, checks and built-in kernels work on it."""

import contextlib
import json
import tempfile
from pathlib import Path
from typing import Any

from runner.cli.parser import Parser, path
from runner.config.kernels import Catalogue
from runner.core.errors import UsageError
from runner.core.host import describe_host
from runner.core.record import Record, to_plain
from runner.doctor.experiments import Doctor, Result
from runner.reading.library import Library
from runner.report.text import plain
from runner.store.run_folder import RunFolder
from runner.workers.fork_server import ForkServer
from runner.workers.pool import Pool

SECONDS_FOR_A_JOB = 300
LOG_TAIL = 2**13
ACCELERATORS = ("cuda", "rocm", "ascend", "tpu")


def main(words: list[str]) -> int:
    parser = Parser(prog="python -m runner doctor", description=__doc__)
    parser.add_argument("backend", nargs="?", help="by default the accelerator that is found, or else cpu")
    parser.add_argument("-o", "--output", type=path, metavar="FILE", help="also write JSON, for a bug report")
    parser.add_argument("--config-dir", "-cd", type=path)
    flags = parser.parse_args(words)
    library = Library([flags.config_dir] if flags.config_dir else [])
    names = [Catalogue(library).backend(flags.backend).ref.name] if flags.backend else [*ACCELERATORS, "cpu"]
    try:
        output = flags.output.open("w", encoding="utf-8") if flags.output else contextlib.nullcontext()
    except OSError as error:
        raise UsageError(f"cannot write {flags.output}: {error.strerror}.") from error
    with (
        output as file,
        tempfile.TemporaryDirectory() as scratch,
        contextlib.closing(ForkServer()) as server,
        contextlib.closing(RunFolder(Path(scratch, "run"))) as folder,
        Pool(server, 1, SECONDS_FOR_A_JOB) as pool,
    ):
        report: dict[str, Any] = {"env": describe_host(), "results": []}
        try:
            for name in names:
                doctor = Doctor(library, name, pool, folder)
                if (device := doctor.device()).status != "unavailable":
                    return _examine(doctor, device, folder.path, report)
                _show(Result(f"backend={name}", "skipped", str(device.reason)), folder.path, report)
            return 3
        finally:
            if file:
                json.dump(report, file, indent=1)


def _examine(doctor: Doctor, device: Record, folder: Path, report: dict[str, Any]) -> int:
    report["env"] = {"backend": device.backend} | device.env | report["env"]
    facts = {name: value for name, value in report["env"].items() if value is not None and name != "git_commit"}
    print(*(f"{name:<20}{plain(value)}" for name, value in facts.items()), "", sep="\n", flush=True)
    opens = Result("the device opens", "FAILED", str(device.reason), [device])
    for result in doctor.results() if device.status == "pass" else [opens]:
        _show(result, folder, report)
    failed = [result["name"] for result in report["results"] if result["status"] == "FAILED"]
    print(f"\nFAILED: {'; '.join(failed)}." if failed else "\nNothing failed.")
    return 1 if failed else 0


def _show(result: Result, folder: Path, report: dict[str, Any]) -> None:
    print(f"{result.status:<8} {result.name}{': ' if result.detail else ''}{plain(result.detail.strip())}", flush=True)
    logs = [(folder / record.log).read_text(errors="replace")[-LOG_TAIL:] for record in result.records if record.log]
    report["results"].append(to_plain(vars(result) | {"logs": logs}))
