import contextlib
import json
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

# Tests run side by side, where a team of threads in each would only wait on the others.
os.environ.setdefault("OMP_NUM_THREADS", "1")

from runner.sweep.deaths import death_record
from runner.sweep.fork_server import ForkServer
from runner.sweep.pool import Pool
from runner.sweep.requests import Death, Request
from tests.standins import LIBRARIES

pytest.register_assert_rewrite("tests.conformance")

ROOT = Path(__file__).resolve().parent.parent
TIMEOUT = 300


@pytest.fixture(scope="session")
def server():
    with contextlib.closing(ForkServer()) as server:
        yield server


@pytest.fixture
def isolated(server):
    """Runs a job in a worker of this test's own."""
    with Pool(server, 1, TIMEOUT) as pool:

        def run(job):
            [(request, answer)] = pool.map([Request("run", job)])
            return death_record(request, answer, TIMEOUT) if isinstance(answer, Death) else answer

        yield run


@dataclass
class Result:
    status: int
    out: str
    err: str
    folder: Path | None

    @property
    def records(self):
        return [json.loads(line) for line in (self.folder / "results.jsonl").read_text().splitlines()]

    @property
    def statuses(self):
        return [record["status"] for record in self.records]


def environment(*folders, **variables):
    return os.environ | {"PYTHONPATH": os.pathsep.join(map(str, [*folders, ROOT]))} | variables


@pytest.fixture
def cli(tmp_path):
    """Runs the real command in an empty folder."""

    def run(*words, env=None):
        command = [sys.executable, "-m", "runner", *map(str, words)]
        done = subprocess.run(
            command, cwd=tmp_path, env=env or environment(), capture_output=True, text=True, timeout=600
        )
        _, marker, folder = done.stderr.rpartition("Results: ")
        return Result(done.returncode, done.stdout, done.stderr, tmp_path / folder.strip() if marker else None)

    return run


@pytest.fixture
def on_stand_in(cli, tmp_path):
    """Runs the command line with backend=ascend or backend=cuda over the stand-in runtimes and libraries."""
    config = tmp_path / "stand-in" / "backend" / "cuda.yaml"
    config.parent.mkdir(parents=True)
    real = (ROOT / "conf" / "backend" / "cuda.yaml").read_text()
    config.write_text(real.replace("backends.cuda.backend.CudaBackend", "tests.standins.cuda.StandInCuda"))

    def run(backend, *words, **variables):
        env = environment(LIBRARIES, **variables)
        return cli("--config-dir", config.parent.parent, f"backend={backend}", *words, env=env)

    return run


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and os.environ.get("ONLY_HARDWARE_MAY_SKIP") and not item.get_closest_marker("hardware"):
        report.outcome, report.longrepr = "failed", f"only tests that need hardware may skip here: {report.longrepr}"
    return report
