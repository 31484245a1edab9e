"""A hunt tells compiling from hanging, and a refusal from a fault."""

import os
import shutil

import pytest

from runner.hunt import hunt, trials

pytestmark = pytest.mark.slow

RIGHT = "    return (a.float() @ b.float()).to(a.dtype)\n"
# The declared case was built earlier. As torch's extensions do, a build waits for any lock file that it finds.
BUILDS = """
import os, pathlib, subprocess, time

def f(a, b):
    built, lock = pathlib.Path(f"built-{len(a)}"), pathlib.Path(f"lock-{len(a)}")
    while lock.exists() or len(a) in HANGS:
        time.sleep(0.01)
    if len(a) != 16 and not built.exists():
        lock.touch()
        try:
            BUILD
            built.touch()
        finally:
            lock.unlink()
"""
SMALL = [
    "+case=gemm",
    "case.m=16",
    "case.n=8",
    "case.k=8",
    "kernel=k.py:f",
    "task=hunt",
    "hunt.fix=[n,k,out_dtype,strided]",
]
TWO_BASIC_SHAPES = "hunt.max.m=16"


@pytest.fixture
def short_times(monkeypatch):
    """A third of the real ones."""
    monkeypatch.setattr(hunt, "SHORTEST_TIMEOUT", 1.0)
    monkeypatch.setattr(trials, "SECONDS_TO_BUILD", 8.0)


def building(build, hangs="()"):
    return BUILDS.replace("BUILD", build).replace("HANGS", hangs) + RIGHT


def test_a_kernel_that_builds_for_each_shape_passes(cli, write, short_times):
    write("k.py", building("time.sleep(3)"))
    [record] = cli(*SMALL, "hunt.seconds=12", TWO_BASIC_SHAPES).records
    assert record["status"] == "pass" and record["hunt"]["passed"] > 1 and not record["hunt"]["failed"], record[
        "reason"
    ]


def test_no_timeout_counts_while_a_compiler_runs(cli, write, tmp_path, short_times, monkeypatch):
    monkeypatch.setattr(trials, "SECONDS_TO_BUILD", 1.0)
    os.symlink(shutil.which("sleep"), tmp_path / "nvcc")
    write("k.py", building("subprocess.run(['./nvcc', '3'])"))
    [record] = cli(*SMALL, "hunt.seconds=10", TWO_BASIC_SHAPES).records
    assert record["status"] == "pass" and record["hunt"]["passed"] > 1, record["reason"]


def test_a_true_hang_is_found_even_if_making_sure_takes_longer_than_the_hunt(cli, write, short_times):
    write("k.py", building("pass", hangs="range(1, 10)"))
    [record] = cli(*SMALL, "hunt.seconds=7", "hunt.failures=1").records
    assert record["status"] == "timeout" and record["hunt"]["smallest"]["m"] < 10


@pytest.mark.parametrize(
    ("statement", "status"),
    [
        ("raise RuntimeError(f'no tile fits m = {len(a)}')", "pass"),
        ("raise type('OutOfResources', (Exception,), {})('out of resource: shared memory')", "error"),
        ("a.view(16, a.shape[1])", "error"),
    ],
)
def test_a_refusal_at_a_shape_of_ours_is_listed_but_a_slip_fails(cli, write, statement, status):
    write("k.py", f"def f(a, b):\n    if len(a) % 16 == 8: {statement}\n{RIGHT}")
    [record] = cli("+case=gemm", "case.m=16", "kernel=k.py:f", "task=accuracy").records
    assert record["status"] == status and (status == "error" or "refused a call of half" in record["warnings"][0])
    result = cli(*SMALL, "hunt.seconds=3", "hunt.max.m=64")
    assert result.statuses == [status] and (status == "error" or "Refused" in result.out), result.out
    assert len(result.records[0]["hunt"]["refusals"]) == (status == "pass")


def test_a_refusal_of_the_declared_case_is_an_error(cli, write):
    write("k.py", "def f(a, b): raise RuntimeError('no good')")
    assert cli(*SMALL, "hunt.seconds=3").statuses == ["error"]


def test_a_refusal_that_comes_with_a_device_fault_is_a_crash(on_stand_in, write):
    fault = "torch.cuda.fault('CUDA error: misaligned address'); raise RuntimeError('bad m')"
    write("k.py", f"import torch\ndef f(a, b):\n    if len(a) % 16: {fault}\n{RIGHT}")
    assert on_stand_in("cuda", "+case=gemm", "case.m=16", "kernel=k.py:f").statuses == ["crash"]
