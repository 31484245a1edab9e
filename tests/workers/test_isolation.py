import signal
import subprocess
import sys
import time

import psutil
import pytest

from tests.conftest import environment

pytestmark = pytest.mark.slow

KERNELS = """
import ctypes, os, pathlib, subprocess, sys
import torch

def right(a, b): return a @ b
def segfault(a, b):
    ctypes.CDLL(None).printf(b"said from C")
    ctypes.string_at(8)
def abort(a, b): os.abort()
def exit_zero(a, b): os._exit(0)
def system_exit(a, b): sys.exit(0)
def raises(a, b): raise KeyError("missing")
def out_of_memory(a, b): torch.empty(2**50)
def declines(a, b): raise NotImplementedError("only square matrices")
def needs_library(a, b): import no_such_library
def declines_some_values(a, b):
    if not a.any(): raise NotImplementedError
    return a @ b
def hangs(a, b):
    child = subprocess.Popen(["sleep", "600"])
    pathlib.Path("hanging.part").write_text(f"{os.getpid()} {os.getppid()} {child.pid}")
    os.rename("hanging.part", "hanging")
    ctypes.PyDLL(None).sleep(600)  # in C, holding the interpreter's lock
"""


@pytest.fixture(autouse=True)
def kernels(tmp_path):
    (tmp_path / "k.py").write_text(KERNELS)


def sweep_of(*names):
    return ["-m", "+case=gemm", "task=accuracy", "kernel=" + ",".join(f"k.py:{name}" for name in names)]


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize("workers", [1, 2])
def test_each_way_to_go_wrong_costs_one_job(cli, workers):
    expected = {
        "segfault": ("crash", "SIGSEGV"),
        "abort": ("crash", "SIGABRT"),
        "exit_zero": ("crash", "exited with status 0"),
        "system_exit": ("error", "SystemExit"),
        "raises": ("error", "KeyError: 'missing'"),
        "out_of_memory": ("oom", "Out of memory"),
        "declines": ("unsupported", "square matrices"),
        "declines_some_values": ("error", "declined a case that it had accepted"),
        "needs_library": ("unavailable", "no_such_library"),
    }
    result = cli(*sweep_of(*expected, "right"), f"workers={workers}")
    records = {record["kernel"].partition(":")[2]: record for record in result.records}
    assert result.status == 1 and len(result.records) == len(expected) + 1 and "Traceback" not in result.err
    for name, (status, words) in expected.items():
        assert records[name]["status"] == status and words in records[name]["reason"]
    assert records["right"]["status"] == "pass" and records["right"]["log"] is None
    log = (result.folder / records["segfault"]["log"]).read_text()
    assert "said from C" in log and "in segfault" in log and records["segfault"]["log"] in result.out


def test_a_hang_inside_c_times_out_with_its_children(command, tmp_path):
    result = command(*sweep_of("hangs", "right"), "timeout=5")
    assert result.statuses == ["timeout", "pass"] and "in the kernel" in result.records[0]["reason"]
    eventually(lambda: all(gone(int(pid)) for pid in (tmp_path / "hanging").read_text().split()))


def test_a_file_that_crashes_or_raises_on_import_costs_its_own_jobs(cli, tmp_path):
    (tmp_path / "dies.py").write_text("import os\nos.abort()")
    (tmp_path / "broken.py").write_text("def f(:")
    result = cli("-m", "+case=gemm", "task=accuracy", "kernel=dies.py:f,broken.py:f,k.py:right")
    assert result.statuses == ["crash", "error", "pass"]
    assert "while loading the kernel" in result.records[0]["reason"] and "SyntaxError" in result.records[1]["reason"]


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_no_worker_outlives_the_parent(tmp_path, ending):
    command = [sys.executable, "-m", "runner", *sweep_of("right", "hangs"), "out=run"]
    parent = subprocess.Popen(command, cwd=tmp_path, env=environment(), stdout=subprocess.PIPE, text=True)
    eventually((tmp_path / "hanging").exists)
    parent.send_signal(ending)
    table, _ = parent.communicate(timeout=60)
    eventually(lambda: all(gone(int(pid)) for pid in (tmp_path / "hanging").read_text().split()))
    assert (tmp_path / "run" / "results.jsonl").read_text().count("\n") == 1
    if ending != signal.SIGKILL:
        assert parent.returncode == 130 and "1 job: 1 pass" in table
