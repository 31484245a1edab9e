"""The example's op and backend, from a folder outside the project. Its own tests run the conformance suites."""

import shlex
import shutil
import sys

import pytest

from runner.standalone.importing import import_source
from tests.conftest import ROOT

WRONG = """
import torch

def tail(x, weight, eps):
    wide = x.float()
    counted = wide[:, :128] if 128 < x.shape[1] < 140 else wide
    return (wide * torch.rsqrt(counted.square().sum(-1, keepdim=True) / x.shape[1] + eps) * weight).to(x.dtype)

def narrow(x, weight, eps):
    return (x.float() * torch.rsqrt(x.square().float().mean(-1, keepdim=True) + eps) * weight).to(x.dtype)
"""


@pytest.fixture(autouse=True)
def folder(tmp_path):
    shutil.copytree(ROOT / "docs" / "examples" / "extension", tmp_path / "mine")
    (tmp_path / "k.py").write_text(WRONG)


def test_the_op_gets_probes_timing_and_a_rerun_command(cli):
    words = ["+case=rms_norm", "backend=single_thread", "dtype=fp16", "kernel=k.py:narrow", "baseline=default"]
    narrow, right = cli("--config-dir", "mine", *words).latest
    assert right["status"] == "pass" and right["perf"]["gb_per_s"] > 0
    assert narrow["accuracy"]["failed_checks"][0] == "large_values"
    assert cli(*shlex.split(narrow["rerun"])[3:]).records[0]["reason"] == narrow["reason"]


def test_the_folders_of_bundled_ops_stay_off_the_search_path(monkeypatch):
    monkeypatch.chdir(ROOT)
    import_source("runner.ops.rowwise.rms_norm")
    assert str(ROOT / "runner" / "ops" / "rowwise") not in sys.path


def test_the_op_can_be_hunted(cli):
    words = ["+case=rms_norm", "kernel=k.py:tail", "dtype=fp32", "task=hunt", "hunt.failures=1", "hunt.seconds=400"]
    [record] = cli("--config-dir", "mine", *words).records
    assert (record["hunt"]["smallest"]["rows"], record["hunt"]["smallest"]["width"]) == (1, 129)
    assert record["hunt"]["repro"]


@pytest.mark.parametrize(
    ("content", "said"),
    [
        ("kernels: {}", "must name the shape's class"),
        ("_target_: nowhere.Op", "No module named 'nowhere'"),
        ("_target_: pathlib.Path", "must be a subclass"),
    ],
)
def test_a_bad_op_file_is_refused(cli, tmp_path, content, said):
    (tmp_path / "mine" / "op" / "rms_norm.yaml").write_text(content)
    result = cli("--config-dir", "mine", "+case=rms_norm")
    assert result.status == 2 and said in result.err


def test_the_backend_has_its_own_kernel_and_faults(cli, write):
    write("raises.py", "def softmax(x): raise RuntimeError('DEVICE_ERROR 42')")
    result = cli(
        "-m", "--config-dir", "mine", "+case=softmax", "backend=single_thread", "kernel=raises.py:softmax,mine"
    )
    assert [each["status"] for each in result.records] == ["crash", "pass"] and "The device was reset" in result.out


@pytest.mark.parametrize("decoded", ["Fault('42', 'reset')", "'crash'", "1 / 0"])
def test_a_broken_decoder_of_faults_costs_one_job(cli, write, decoded):
    write("mine/odd_faults.py", f"from runner.extend import Fault\ndef decode(text): return {decoded}")
    write("mine/backend/odd.yaml", "_target_: single_thread.SingleThread\nlike: cpu\nfaults: odd_faults")
    write("raises.py", "def gemm(a, b): raise RuntimeError('code 42')")
    result = cli(
        "-m", "--config-dir", "mine", "+case=gemm", "backend=odd", "kernel=raises.py:gemm,torch", "task=accuracy"
    )
    assert (result.status, [each["status"] for each in result.records]) == (1, ["error", "pass"])
    assert "odd_faults.decode failed with" in result.records[0]["reason"]


@pytest.mark.extra("triton")
def test_a_backend_on_the_host_declines_kernels_for_an_accelerator(cli):
    result = cli("--config-dir", "mine", "+case=paged_decode", "backend=single_thread", "kernel=triton")
    assert result.records[0]["status"] == "unsupported" and "has no interpreter" in result.out


def test_a_command_may_follow_its_folder(cli):
    assert "single_thread" in cli("--config-dir", "mine", "list", "backends").out
