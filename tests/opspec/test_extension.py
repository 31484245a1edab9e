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
