"""A kernel declines a shape only on purpose. Any other exception at a shape of the hunt's is a finding."""

import math

import numpy
import pytest
import torch

from runner.execution.executor import Executor
from tests.hunt.test_hunt import RIGHT, UNTIL_FOUND, run_script
from tests.jobs import as_trial, make_job

ALONG_M = ["+case=gemm", "case.m=64", "case.n=16", "case.k=16", "kernel=k.py:f", "hunt.fix=[n,k,out_dtype,strided]"]


class OutOfResources(Exception):
    """As Triton's is named."""


def raises(error):
    raise error


def asserts(condition):
    assert condition


def passes_on(call):
    try:
        call()
    except Exception as error:
        raise RuntimeError("the launch failed") from error


ON_PURPOSE = {
    "ValueError": lambda a: raises(ValueError("m must be even")),
    "NotImplementedError": lambda a: raises(NotImplementedError()),
    "RuntimeError": lambda a: raises(RuntimeError("no tile fits")),
    "assert": lambda a: asserts(len(a) > 99),
    "torch's check": lambda a: torch._check(len(a) > 99),
    "a wrapped raise": lambda a: passes_on(lambda: raises(ValueError("m must be even"))),
    "one of torch's kernels": lambda a: torch._weight_int8pack_mm(a, a, a[0]),
}
BY_MISTAKE = {
    "unpacking": lambda a: [None for top, bottom in [a.split(2)]],
    "a builtin": lambda a: max([]),
    "a step of zero": lambda a: range(0, 1, 0),
    "a domain error": lambda a: math.log(0),
    "numpy's shapes": lambda a: numpy.ones(3) + numpy.ones(4),
    "torch's shapes": lambda a: a.view(7, -1),
    "torch's arguments": lambda a: a.split(-1),
    "torch's own raise": lambda a: torch.nn.functional.dropout(a, 2.0),
    "a wrapped bug": lambda a: passes_on(lambda: a.view(7, -1)),
    "shared memory": lambda a: raises(OutOfResources("out of resource: shared memory")),
    "a refused launch": lambda a: raises(RuntimeError("CUDA error: invalid configuration argument")),
    "a refused launch, by assert": lambda a: raises(AssertionError("too many resources requested for launch")),
}
step = None


def kernel(a, b):
    step(a)
    return a @ b


def is_declined(monkeypatch, first_step):
    monkeypatch.setitem(globals(), "step", first_step)
    job = make_job("gemm", {"m": 5, "n": 4, "k": 8}, kernel=f"{__name__}:kernel")
    record = Executor().run(as_trial(job))
    assert record.status != "pass"
    return record.status == "unsupported" or record.unstored.is_refusal


@pytest.mark.parametrize("name", ON_PURPOSE)
def test_a_kernel_may_decline(monkeypatch, name):
    assert is_declined(monkeypatch, ON_PURPOSE[name])


@pytest.mark.parametrize("name", BY_MISTAKE)
def test_a_bug_or_a_refused_launch_is_no_decline(monkeypatch, name):
    assert not is_declined(monkeypatch, BY_MISTAKE[name])


def test_objecting_to_poison_is_no_decline(isolated, write, tmp_path):
    write("k.py", f"def f(a, b, out):\n    assert not out.isnan().any()\n{RIGHT}")
    record = isolated(as_trial(make_job("gemm", {"m": 5}, kernel=f"{tmp_path}/k.py:f")))
    assert record["status"] in ("error", "fail")


@pytest.mark.slow
def test_a_plain_bug_is_shrunk_and_its_script_fails_until_it_is_mended(cli, write):
    write("k.py", f"def f(a, b):\n    if len(a) > 1: top, bottom = a.split(len(a) // 2)\n{RIGHT}")
    result = cli(*ALONG_M, *UNTIL_FOUND)
    [failure] = result.records[0]["hunt"]["failures"]
    assert (result.status, failure["smallest"]["m"]) == (1, 3)
    assert "too many values to unpack" in run_script(result, failure).stderr
    write("k.py", f"def f(a, b):\n    if len(a) % 2: raise ValueError('m must be even')\n{RIGHT}")
    assert run_script(result, failure).returncode == 0


@pytest.mark.slow
def test_a_launch_that_needs_too_much_shared_memory_is_shrunk(cli, write):
    error = "type('OutOfResources', (Exception,), {})('out of resource: shared memory')"
    write("k.py", f"def f(a, b):\n    if len(a) > 256: raise {error}\n{RIGHT}")
    [record] = cli(*ALONG_M, *UNTIL_FOUND).records
    assert (record["status"], record["hunt"]["smallest"]["m"]) == ("error", 257)


def test_a_hunt_that_ends_before_its_basic_shapes_is_inconclusive(cli, write):
    write("k.py", f"import time\ndef f(a, b):\n    time.sleep(0.02)\n{RIGHT}")
    result = cli(*ALONG_M, "task=hunt", "hunt.seconds=1")
    [record] = result.records
    assert (result.status, record["status"]) == (4, "inconclusive") and "Nothing broke" not in result.out
    assert int(record["reason"].removesuffix(".").rpartition("hunt.seconds=")[2]) > 1
