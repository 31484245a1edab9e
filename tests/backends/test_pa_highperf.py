"""The Ascend incident: split-KV workspaces that were sized without regard to the batch."""

import shutil
import subprocess
from pathlib import Path

import pytest

from tests.jobs import make_job, run_job

pytestmark = pytest.mark.slow

SOURCE = Path(__file__).parents[1] / "standins" / "pa_library"
LATER_REVISION = """
_first_tiling, _first_sizes = make_pa_nd_decode_tiling, workspace_sizes

def make_pa_nd_decode_tiling(*args, **kwargs):
    tiling, block_dim = _first_tiling(*args, **kwargs)
    return tiling, block_dim, int(tiling[24])

def workspace_sizes(batch, num_heads, head_dim, head_dim_v, block_dim, kv_cn=1):
    parts = 4 * batch * kv_cn * num_heads
    return _first_sizes(batch, num_heads, head_dim, head_dim_v, block_dim) | {"o_core_tmp": parts * head_dim, "l": parts}
"""
# On two cores the library splits from 512 keys, and its workspaces hold one sequence.
SPLIT = {"batch": 3, "num_heads": 2, "num_kv_heads": 1, "head_dim": 16, "context_len": [600, 0, 77]}


@pytest.fixture
def folder(tmp_path):
    folder = tmp_path / "my build"
    folder.mkdir()
    shutil.copy(SOURCE / "pa_tiling.py", folder)
    return folder


@pytest.fixture
def built(folder):
    subprocess.run(
        ["cc", "-O2", "-shared", "-fPIC", "-o", folder / "pa_lib.so", SOURCE / "pa_lib.c", "-lm"], check=True
    )
    return folder


def revise(folder):
    with (folder / "pa_tiling.py").open("a") as file:
        file.write(LATER_REVISION)


def test_the_plan_fails_from_batch_21_with_no_npu_and_no_library(cli, folder):
    words = ["backend=ascend", "kernel=pa_highperf", "task=plan", f"options.dir={folder}", "options.cores=24"]
    result = cli("-m", "+case=qwen3_b256", "case.batch=20,21,256", "options.workspace=as_given,needed", *words)
    assert result.status == 1 and result.statuses == ["planned", "planned", "fail", "planned", "fail", "planned"]
    reason = result.records[4]["reason"]
    assert "o_core_tmp is given 3,735,552 bytes but needs 46,137,344" in reason
    assert "l is given 29,184 bytes but needs 360,448" in reason


@pytest.mark.parametrize("backend", ["ascend", "cpu"])
def test_case1_fails_by_default_even_where_the_kernel_cannot_run(cli, folder, backend):
    words = ["+case=qwen3_b256", f"backend={backend}", "kernel=pa_highperf", f"options.dir={folder}"]
    given, needed = cli("-m", *words, "options.workspace=as_given,needed").records
    assert cli(*words).records[0]["reason"] == given["reason"] and needed["status"] == "unavailable"
    assert given["status"] == "fail" and "options.workspace=needed" in given["reason"]


@pytest.mark.parametrize(("revised", "workspace", "dtype"), [(False, "needed", "bf16"), (True, "as_given", "fp16")])
def test_sized_properly_it_passes_and_is_timed(isolated, built, revised, workspace, dtype):
    if revised:
        revise(built)
    options = {"dir": str(built), "cores": 2, "workspace": workspace}
    record = isolated(make_job("paged_decode", SPLIT, kernel="pa_highperf", options=options, dtype=dtype, task="all"))
    assert record["status"] == "pass" and record["perf"]["median_ms"] > 0, record["reason"]


def test_by_default_it_fails_before_launch(built):
    record = run_job("paged_decode", SPLIT, kernel="pa_highperf", options={"dir": str(built), "cores": 2})
    assert "options.workspace=needed" in record["reason"]
    assert record["status"] == "fail" and record["accuracy"]["failed_checks"] == ["workspace_size"]


@pytest.mark.parametrize(("batch", "status"), [(3, "fail"), (200, "crash")])
def test_launched_undersized_it_overruns_and_is_caught(isolated, built, tmp_path, batch, status):
    (tmp_path / "unchecked.py").write_text(
        "from backends.ascend.pa_highperf import paged_decode\n"
        "def launch_anyway(launch): launch()\n"
        "launch_anyway.prepare = paged_decode.prepare\n"
    )
    options = {"dir": str(built), "cores": 2, "workspace": "as_given"}
    fields = SPLIT | {"batch": batch, "context_len": 512}
    record = isolated(
        make_job("paged_decode", fields, kernel=f"{tmp_path}/unchecked.py:launch_anyway", options=options)
    )
    assert record["status"] == status and "after the end of workspace" in record["reason"]


def test_on_the_npu_it_takes_the_devices_stream_and_cores_and_is_compared(on_stand_in, built):
    words = ["case.batch=1", "case.num_heads=2", "case.num_kv_heads=1", "case.head_dim=16", "case.context_len=200"]
    result = on_stand_in(
        "ascend",
        "+suite=ascend_highperf",
        "kernel=pa_highperf",
        f"options.dir={built}",
        "task=perf",
        "case.name=one",
        "dtype=fp16",
        "case.max_model_len=256",
        *words,
    )
    assert set(result.statuses) == {"pass"} and "speed-up over npu_incre_flash_attention" in result.out


@pytest.mark.parametrize(
    ("fields", "options", "status", "words"),
    [
        ({}, {"dir": None}, "unavailable", "set options.dir="),
        ({}, {"dir": "nowhere"}, "unavailable", "pa_tiling.py does not exist"),
        ({"dtype": "fp32"}, {}, "unsupported", "bfloat16 or float16"),
        ({"head_dim": 256, "block_size": 128}, {}, "unsupported", "at most 16384"),
        ({"block_size": 24}, {}, "unsupported", "multiple of 16"),
    ],
)
def test_what_it_cannot_do_is_said(folder, fields, options, status, words):
    record = run_job(
        "paged_decode",
        fields,
        backend="ascend",
        kernel="pa_highperf",
        task="plan",
        options={"dir": str(folder)} | options,
    )
    assert record["status"] == status and words in record["reason"]
