import ctypes
import subprocess
import sys
import threading
from functools import partial

import pytest
import torch

import runner
from tests.conftest import environment

pytestmark = pytest.mark.usefixtures("in_empty_folder")

FACTOR = 1
LOCK = threading.Lock()


def product(a, b, tile=8):
    return a[:, : len(b) // tile * tile] @ b[: len(b) // tile * tile] * FACTOR


def locked(a, b):
    with LOCK:
        return a @ b * FACTOR


def prepared(a, packed, sign=1):
    return a @ packed.T * sign


prepared.prepare = lambda b, factor=1: {"packed": b.T * factor}


@torch.library.custom_op("test_api::mm", mutates_args=())
def custom(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    return a @ b


def test_check_passes_in_silence_and_fails_with_the_diagnosis(capfd, tmp_path):
    assert runner.check(product, "gemm", dtype=torch.float32) is None
    with pytest.raises(
        AssertionError, match=r"(?s)Failed random: out at row.*Rerun: .*case\.k=13.*test_api\.py:product"
    ):
        runner.check(product, "gemm", k=13)
    assert capfd.readouterr() == ("", "") and not list(tmp_path.iterdir())


def test_a_crash_is_an_assertion_with_its_log():
    with pytest.raises(AssertionError, match=r"(?s)SIGSEGV.*in <lambda>"):
        runner.check(lambda a, b: ctypes.string_at(8), {"op": "gemm", "dtype": "bf16", "m": 1, "n": 2, "k": 3})


def test_a_job_that_could_not_run_has_not_passed():
    with pytest.raises(AssertionError, match="The case needs causal"):
        runner.check(lambda q, k, v: q, "attention", causal=True)


def test_the_kernel_is_the_one_that_the_caller_has_now(monkeypatch):
    monkeypatch.setitem(globals(), "FACTOR", 2)
    records = runner.run(case="gemm", kernel=[product, locked], task="accuracy", m=4)
    assert [record["status"] for record in records] == ["fail", "fail"]


@pytest.mark.slow
def test_custom_operators_and_partials_with_a_prepare_step():
    kernels = [custom, lambda a, b: torch.ops.test_api.mm(a, b), partial(prepared, sign=1), partial(prepared, sign=-1)]
    records = runner.run(case="gemm", kernel=kernels, task="accuracy", m=4)
    assert [record["status"] for record in records] == ["pass", "pass", "pass", "fail"]


def test_what_a_partial_has_bound_is_not_set_again():
    def attend(q, k, v, scale):
        return torch.nn.functional.scaled_dot_product_attention(q, k, v, scale=scale, enable_gqa=True)

    with pytest.raises(AssertionError, match="Failed random"):
        runner.check(partial(attend, scale=1.0), "attention", q_len=4, kv_len=4)


@pytest.mark.slow
def test_the_repro_of_a_lambda_outlives_the_hunt(tmp_path):
    [record] = runner.run(case="gemm", kernel=lambda a, b: -a @ b, task="hunt", hunt={"failures": 1}, out="run")
    done = subprocess.run([sys.executable, f"run/{record['hunt']['repro']}"], env=environment(), capture_output=True)
    assert b"AssertionError: out[" in done.stderr and record["rerun"] is None


def test_closures_partials_and_what_cannot_be_pickled():
    def scaled(factor):
        return lambda a, b: a @ b * factor

    kernels = [scaled(1), scaled(2), partial(product, tile=1), locked, "default"]
    records = runner.run(case="gemm", kernel=kernels, task="accuracy", m=4, k=9)
    assert [record["status"] for record in records] == ["pass", "fail", "pass", "pass", "pass"]
    assert [record["kernel"] for record in records[:3]] == ["<lambda>", "<lambda> #2", "product"]


def test_run_takes_overrides_and_load_gives_a_frame(tmp_path):
    records = runner.run(
        "+case=gemm", "case.m=1,2", dtype=["bf16", "fp32"], out=tmp_path / "run", perf={"seconds": 0.01}
    )
    frame = runner.load("run")
    assert list(frame["shape.m"]) == [1, 1, 2, 2] and frame["median_ms"].dtype == float
    assert list(frame["median_ms"]) == [record["perf"]["median_ms"] for record in records]
    assert (tmp_path / "run" / "report.html").exists()


@pytest.mark.parametrize(
    ("call", "said"),
    [
        (partial(runner.check, product, "gem"), "Did you mean 'gemm'"),
        (partial(runner.check, product, "gemm", bakend="cpu"), "Did you mean 'backend'"),
        (partial(runner.check, partial(locked), "gemm"), "top level of a module"),
        (partial(runner.run, "+case=gemm", "hydra/launcher=ray"), "for the command line"),
        (partial(runner.check, None, "gemm"), "no kernel to check"),
        (partial(runner.check, product, "gemm", task="plan"), "checks nothing"),
        (partial(runner.load, "nowhere"), "not a run folder"),
    ],
)
def test_bad_input_is_a_value_error(call, said):
    with pytest.raises(ValueError, match=said):
        call()


SCRIPT = """
import logging, os, random, signal, sys
import hydra, numpy, torch
from hydra.core.global_hydra import GlobalHydra
from hydra.core.singleton import Singleton
import backends, runner

print("started")

def state():
    streams = random.getstate(), numpy.random.get_state()[1].tolist(), torch.get_rng_state().tolist()
    own = GlobalHydra.instance().hydra, set(Singleton._instances), list(logging.root.handlers), logging.root.level
    return streams, own, signal.getsignal(signal.SIGTERM), list(sys.path), dict(os.environ), os.getcwd()

def mine(a, b):
    return a @ b

with hydra.initialize(version_base=None):
    before = state()
    runner.check(mine, "gemm", m=4)
    runner.run(case="gemm", task="perf", out="run")
    assert state() == before and hydra.compose(overrides=["+a=1"]).a == 1
"""


@pytest.mark.slow
def test_a_script_with_its_own_hydra_and_backends_is_left_alone(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    (tmp_path / "backends.py").write_text("")
    done = subprocess.run([sys.executable, "script.py"], env=environment(), capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "started\n", "")
