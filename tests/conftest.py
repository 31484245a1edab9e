import contextlib
import importlib.util
import io
import json
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import pytest
import yaml

# Tests run side by side, where a team of threads in each would only wait on the others.
os.environ.setdefault("OMP_NUM_THREADS", "1")

from runner.cli import main
from runner.importers.models.layer_reader import LayerReader
from runner.store.results import as_dict, read_records
from runner.workers.exits import exit_record
from runner.workers.fork_server import ForkServer
from runner.workers.pool import Pool
from runner.workers.requests import Request, WorkerExit
from tests.standins import LIBRARIES, write_config

ROOT = Path(__file__).resolve().parent.parent
TIMEOUT = 300
# A test with one of these marks is left to CI. All others are the README's quick tier.
NEEDS = {"slow", "extra", "browser", "cluster", "network", "hardware"}


@pytest.fixture(scope="session")
def server():
    with contextlib.closing(ForkServer()) as server:
        yield server


@pytest.fixture(scope="session", autouse=True)
def reader():
    """One process reads the models of all tests, as each would take seconds to import transformers."""
    with contextlib.closing(LayerReader()) as reader:
        borrowed = SimpleNamespace(read=reader.read, close=lambda: None)
        with patch("runner.config.point_cases.LayerReader", lambda: borrowed):
            yield reader


@pytest.fixture
def isolated(server):
    """Runs a job in a worker of this test's own."""
    with Pool(server, 1, TIMEOUT) as pool:

        def run(job):
            [(request, answer)] = pool.map([Request("run", job)])
            return as_dict(exit_record(request, answer, TIMEOUT) if isinstance(answer, WorkerExit) else answer)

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
    def latest(self):
        """Each job's last record, in the order of the sweep."""
        return list(map(as_dict, read_records(self.folder)))

    @property
    def statuses(self):
        return [record["status"] for record in self.latest]


def environment(*folders, **variables):
    return os.environ | {"PYTHONPATH": os.pathsep.join(map(str, [*folders, ROOT]))} | variables


def _result(status, out, err, working_folder):
    _, marker, folder = err.rpartition("Results: ")
    return Result(status, out, err, working_folder / folder.strip() if marker else None)


@pytest.fixture
def command(tmp_path):
    """Runs the real command in an empty folder."""

    def run(*words, env=None, prefix=()):
        line = [*prefix, sys.executable, "-m", "runner", *map(str, words)]
        done = subprocess.run(line, cwd=tmp_path, env=env or environment(), capture_output=True, text=True, timeout=600)
        return _result(done.returncode, done.stdout, done.stderr, tmp_path)

    return run


@pytest.fixture
def cli(tmp_path, server):
    """The same in this process and on the session's fork server, which saves importing torch each time."""
    borrowed = SimpleNamespace(fork=server.fork, scratch=server.scratch, close=lambda: None)

    def run(*words, env=None, folder=tmp_path):
        env, out, err = env or environment(), io.StringIO(), io.StringIO()
        with (
            pytest.MonkeyPatch.context() as change,
            patch.dict(os.environ, env, clear=True),
            contextlib.redirect_stdout(out),
            contextlib.redirect_stderr(err),
        ):
            change.chdir(folder)
            change.setattr(sys, "path", [*env["PYTHONPATH"].split(os.pathsep), *sys.path])
            change.setattr("runner.cli.run.ForkServer", lambda: borrowed)
            change.setattr("signal.signal", lambda *_: None)
            status = main(list(map(str, words)))
        return _result(status, out.getvalue(), err.getvalue(), folder)

    return run


@pytest.fixture
def stand_in_config(tmp_path):
    return write_config(tmp_path / "stand-in")


@pytest.fixture
def on_stand_in(cli, stand_in_config):
    """Runs the command line with backend=ascend, cuda or rocm over the stand-in runtimes and libraries."""

    def run(backend, *words, **variables):
        env = environment(LIBRARIES, **variables)
        return cli("--config-dir", stand_in_config, f"backend={backend}", *words, env=env)

    return run


@pytest.fixture
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def write(tmp_path):
    def write(name, content):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())

    return write


@pytest.fixture
def jobs(capsys):
    """What the words would run, as `--cfg job` shows it."""

    def jobs(*words):
        status = main([*words, "--cfg", "job"])
        printed = capsys.readouterr()
        assert status == 0, printed.err
        return list(yaml.safe_load_all(printed.out))

    return jobs


@pytest.fixture
def refusal(capsys):
    def refusal(*words):
        assert main([*words, "--cfg", "job"]) == 2
        printed = capsys.readouterr()
        assert not printed.out and len(printed.err.splitlines()) <= 2
        return printed.err

    return refusal


@pytest.hookimpl(tryfirst=True)  # before -m selects by the marks
def pytest_collection_modifyitems(items):
    for item in items:
        if NEEDS.isdisjoint(mark.name for mark in item.iter_markers()):
            item.add_marker("quick")
        modules = [module for mark in item.iter_markers("extra") for module in mark.args]
        if missing := [module for module in modules if not importlib.util.find_spec(module)]:
            item.add_marker(pytest.mark.skip(reason=f"needs {' and '.join(missing)}"))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and os.environ.get("ONLY_HARDWARE_MAY_SKIP") and not item.get_closest_marker("hardware"):
        report.outcome, report.longrepr = "failed", f"only tests that need hardware may skip here: {report.longrepr}"
    return report
