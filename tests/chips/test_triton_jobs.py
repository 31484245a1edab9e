"""Whole jobs with interpret=true and chip=."""

import json
import os
from pathlib import Path

import pytest

from tests.conftest import environment
from tests.hunt.test_hunt import UNTIL_FOUND, run_script

pytestmark = [pytest.mark.slow, pytest.mark.extra("triton")]

K = Path(__file__).with_name("kernels.py")
PRODUCT = ["+case=gemm", "case.m=64", "case.n=64", f"kernel={K}:in_one_step"]


@pytest.fixture
def sums(write):
    write("sums.yaml", f"reference: {K}:sums\ndtype: float32\nrows: 3\nwidth: 100\ninputs: {{x: [rows, width]}}")
    return "+case=sums.yaml"


def outcomes(result):
    return [(record["status"], *(record["accuracy"] or {}).get("failed_checks", ())) for record in result.latest]


def test_a_race_fails_and_a_kernel_that_is_never_launched_is_inconclusive(cli, sums):
    result = cli("-m", sums, f"kernel={K}:split_sums,{K}:racy_sums,{K}:only_on_old_gpus", "interpret=true")
    assert outcomes(result) == [("pass",), ("fail", "race"), ("inconclusive",)]
    assert cli(sums, f"kernel={K}:racy_sums", "interpret=true", "skip_checks=[race]").statuses == ["pass"]


def test_a_kernel_is_told_which_chip_it_has_and_is_never_timed(cli, sums):
    [record] = cli(sums, f"kernel={K}:only_on_old_gpus", "chip=t4").records
    assert (record["status"], record["chip"], record["perf"], record["plan"]["floor_ms"]) == ("fail", "t4", None, None)


def test_a_plan_finds_offsets_and_grids_at_sizes_that_no_memory_holds(cli, sums):
    result = cli(
        "-m",
        sums,
        f"kernel={K}:split_sums",
        "task=plan",
        "chip=h100",
        "case.rows=3,1048576",
        "case.width=4096",
    )
    assert outcomes(result) == [("planned",), ("fail", "index_overflow")]
    assert outcomes(cli(sums, f"kernel={K}:split_sums", "task=plan", "chip=h100", "case.width=4194305")) == [
        ("fail", "grid")
    ]


def test_a_plan_of_a_wrapper_that_reads_values_needs_room_for_them(cli, sums):
    result = cli("-m", sums, f"kernel={K}:reads_a_value", "task=plan", "chip=h100", "case.rows=3,4294967296")
    assert result.statuses == ["planned", "unsupported"]


def test_a_sweep_over_chips_is_a_table_of_shape_by_chip(cli):
    result = cli("-m", *PRODUCT, "case.k=256,512", "task=plan", "chip=a10,h100,mi300x")
    assert result.statuses.count("fail") == 1 and result.status == 1
    table = result.out.partition("Shared memory, registers and spills by chip")[2]
    assert "fail: 128 KiB" in table and "regs" in table and "mi300x" in table
    assert "registers and spills by chip" in (result.folder / "report.html").read_text()
    launch = json.loads((result.folder / "results.jsonl").read_text().splitlines()[0])["plan"]["launches"][0]
    assert launch.keys() >= {"name", "config", "grid", "shared_bytes", "registers", "spill_bytes"}


def test_a_hunt_states_the_boundary_and_its_script_needs_no_memory(cli):
    space = ["hunt.fix=[m,n,transpose_b]", "hunt.min.k=250", "hunt.max.k=600"]  # a larger tile compiles for long
    result = cli(*PRODUCT, "case.k=256", "chip=a10", *space, *UNTIL_FOUND)
    [failure] = result.records[0]["hunt"]["failures"]
    assert failure["boundary"].startswith("fails resources on the a10 from k 257; k 256 passes")
    assert "OutOfResources" in run_script(result, failure).stderr


def test_a_races_script_shows_it(cli, sums):
    result = cli(sums, f"kernel={K}:racy_sums", "interpret=true", "hunt.fix=[rows,width]", *UNTIL_FOUND)
    assert "nothing orders them" in run_script(result, result.records[0]["hunt"]["failures"][0]).stderr


def test_our_own_kernels_fit_or_decline(cli):
    words = ["+case=qwen3_b256", "kernel=triton", "task=plan"]
    assert cli("-m", *words, "chip=a10,mi300x").statuses == ["planned"] * 2
    assert cli(*words, "chip=h100", "options.tile=512").statuses == ["unsupported"]
    assert cli("+case=paged_mqa_logits", *words[1:], "chip=h100").statuses == ["planned"]


def test_a_chip_that_this_toolchain_does_not_know_is_no_pass(cli):
    result = cli("-m", *PRODUCT, "task=plan", "chip=v5e,910b3")
    assert result.statuses == ["unsupported", "unavailable"] and result.status == 3
    assert cli("+case=gemm", "task=plan", "chip=h100").statuses == ["unsupported"]


@pytest.mark.skipif("TRITON_ASCEND" not in os.environ, reason="needs TRITON_ASCEND, the folder that has triton-ascend")
def test_huaweis_compiler_plans_the_buffers_of_a_910b(command, sums):
    env, words = environment(os.environ["TRITON_ASCEND"]), ["task=plan", "chip=910b3", "backend=ascend"]
    fits, too_large = command("-m", *PRODUCT, "case.k=256,4096", *words, env=env).latest
    assert fits["status"] == "planned" and fits["plan"]["launches"][0]["shared_bytes"] < 196608
    assert too_large["accuracy"]["failed_checks"] == ["resources"] and "on the 910b3" in too_large["reason"]
    result = command("-m", sums, f"kernel={K}:split_sums,{K}:racy_sums", "chip=910b3", env=env)
    assert outcomes(result) == [("pass",), ("fail", "race")]
    assert command("+case=paged_decode", "case.batch=2", "kernel=triton", "chip=910b3", env=env).statuses == ["pass"]
