import csv
import json
import os
import pty
import shlex
import subprocess
import sys

import pytest

import runner
from tests.conftest import environment
from tests.released import RUNS

SCALED = """
from helper import product

def gemm(a, b, factor=1.0):
    return product(a, b) * factor
"""


@pytest.fixture
def kernel_file(tmp_path):
    folder = tmp_path / "my kernels é"
    folder.mkdir()
    (folder / "helper.py").write_text("def product(a, b): return a @ b")
    (folder / "k.py").write_text(SCALED)
    return "my kernels é/k.py"


@pytest.mark.slow
def test_the_headline_case_passes_at_full_size(cli):
    result = cli("+case=qwen3_b256")
    [record] = result.records
    assert result.status == 0 and 0 < record["accuracy"]["rel_err"] < 4e-3
    assert (record["plan"]["flops"], record["plan"]["bytes"]) == (17_179_869_184, 1_075_838_976)
    assert record["perf"]["tflops"] == pytest.approx(17.179869184 / record["perf"]["median_ms"])
    assert all(title in result.out for title in ("rel_err", " ms", "TFLOP/s", "GB/s"))


def test_a_sweep_ends_in_a_comparison_that_report_rebuilds(cli):
    result = cli(
        "-m", "+case=qwen3_b256", "case.batch=1,2", "case.context_len=200", "dtype=bf16,fp16", "backend=cpu,cuda"
    )
    assert result.status == 0 and len(result.records) == 8
    assert "Median ms by backend and dtype" in result.out and max(map(len, result.out.splitlines())) <= 120
    assert cli("report", result.folder).out == result.out
    assert json.loads(cli("report", result.folder, "--format", "json").out) == result.records


def test_options_reach_the_kernels_that_name_them(cli, kernel_file):
    result = cli("-m", "+case=gemm", f"kernel={kernel_file}:gemm", "+options.factor=1.0,0.5", "baseline=default")
    assert [(record["kernel"], record["options"], record["status"]) for record in result.latest] == [
        (f"{kernel_file}:gemm", {"factor": 1.0}, "pass"),
        ("torch", {}, "pass"),
        (f"{kernel_file}:gemm", {"factor": 0.5}, "fail"),
    ]
    mine, base, _ = csv.DictReader(cli("report", result.folder, "--format", "csv").out.splitlines())
    assert float(mine["speedup"]) == result.latest[0]["perf"]["speedup"] and base["speedup"] == "1.0"
    assert result.status == 1 and "speed-up" in result.out


@pytest.mark.parametrize(
    "selection", [["+suite=s.yaml"], ["--config-dir", "my conf", "+case=c", "case.m=5"], ["+case=my conf/case/c.yaml"]]
)
def test_the_printed_command_reruns_that_very_job(cli, kernel_file, tmp_path, selection):
    (tmp_path / "s.yaml").write_text("- {name: 'a b, $(c) \"d\"', case: gemm, m: 5, strided: true}")
    (tmp_path / "my conf" / "case").mkdir(parents=True)
    (tmp_path / "my conf" / "case" / "c.yaml").write_text("defaults: [gemm]\nk: 9")
    settings = ["options.factor=0.5", "seed=4", "dtype=fp16", "precision=tf32", "skip_checks=[zeros,gain]"]
    first = cli(*selection, f"kernel={kernel_file}:gemm", *settings)
    command = first.out.partition("Rerun: ")[2].splitlines()[0]
    [again] = cli(*shlex.split(command)[3:]).records
    assert (again["id"], again["reason"]) == (first.records[0]["id"], first.records[0]["reason"])


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["kernel={}:gem"], "Did you mean 'gemm'"),
        (["kernel={}:gemm", "options.facter=2"], "Did you mean 'factor'"),
        (["options.a=2"], "no kernel of this run takes it"),
        (["kernel=no.such.module:f"], "no module named 'no.such.module'"),
        (["timeout=0"], "positive"),
    ],
)
def test_a_bad_kernel_or_option_stops_before_anything_runs(cli, kernel_file, tmp_path, words, said):
    result = cli("+case=gemm", *(word.format(kernel_file) for word in words))
    assert result.status == 2 and said in result.err and not (tmp_path / "outputs").exists()


def test_two_files_keep_their_own_neighbours(cli, tmp_path):
    for name, factor in (("one", 1), ("two", 2)):
        (tmp_path / name).mkdir()
        (tmp_path / name / "k.py").write_text(SCALED)
        (tmp_path / name / "helper.py").write_text(f"def product(a, b): return a @ b * {factor}")
    assert cli("-m", "+case=gemm", "kernel=one/k.py:gemm,two/k.py:gemm", "task=accuracy").statuses == ["pass", "fail"]


@pytest.mark.slow
def test_a_users_own_packages_shadow_nothing_and_can_hold_kernels(command, tmp_path):
    for package in ("backends", "conf", "mine"):
        (tmp_path / package).mkdir()
        (tmp_path / package / "__init__.py").write_text("")
    (tmp_path / "backends" / "cpu.py").write_text("from backends.parts import gemm")
    (tmp_path / "backends" / "parts.py").write_text("def gemm(a, b): return a @ b")
    (tmp_path / "mine" / "parts.py").write_text("def gemm(a, b): return a @ b")
    (tmp_path / "mine" / "k.py").write_text("from .parts import gemm")
    result = command("-m", "+case=gemm", "task=accuracy", "kernel=default,backends.cpu:gemm,mine.k:gemm,mine/k.py:gemm")
    assert result.statuses == ["pass"] * 4, result.out


def test_an_impossible_combination_is_a_row_and_strict_minds_it(cli):
    words = ("-m", "+case=attention", "case.num_heads=3,4", "task=plan")
    result = cli(*words)
    assert (result.status, result.statuses) == (0, ["unsupported", "planned"])
    assert cli(*words, "strict=true").status == 3


def test_a_plan_needs_no_device_and_no_memory(cli):
    [record] = cli("+case=qwen3_b256", "case.batch=1000000000000", "backend=cuda", "task=plan").records
    assert record["status"] == "planned" and record["plan"]["memory_bytes"] > 2**60


def test_a_run_is_never_overwritten(cli):
    first = cli("+case=gemm", "task=plan", "out=my run [1]")
    before = first.records
    assert cli("+case=attention", "task=plan", "out=my run [1]").status == 2
    assert cli("report", first.folder, "-o", first.folder / "results.jsonl").status == 2
    assert first.records == before and first.folder.name == "my run [1]"


@pytest.mark.slow
def test_list_and_help(cli):
    listing = cli("list")
    assert listing.status == 0 and max(map(len, listing.out.splitlines())) <= 120
    assert all(
        word in listing.out for word in ("qwen3_b256", "smoke", "group_sizes", "available", "npu_grouped_matmul")
    )
    assert cli("--help").out.count("python -m runner") == 6


@pytest.mark.parametrize("flags", [["--hydra-help"], ["--info", "searchpath"], ["--cfg", "hydra"]])
def test_hydras_own_flags_work(cli, flags):
    result = cli("+case=gemm", *flags)
    assert result.status == 0 and "hydra" in result.out.lower()


@pytest.mark.slow
def test_a_terminal_shows_progress(tmp_path):
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "runner", "-m", "+case=gemm", "case.m=1,2", "task=plan"]
    done = subprocess.run(command, cwd=tmp_path, env=environment(TERM="xterm"), stdout=subprocess.PIPE, stderr=theirs)
    assert b"2/2" in os.read(ours, 2**16) and b"2/2" not in done.stdout


def test_the_version_is_shown_and_recorded(cli):
    version = cli("+case=gemm", "task=plan").records[0]["env"]["shape_matrix"]
    assert cli("--version").out == f"shape-matrix {version}\n" and version == runner.__version__


@pytest.mark.parametrize("words", ["report timed", "report --help", "report timed -o /dev/full", "+case=gemm -c job"])
def test_output_that_cannot_be_written_is_one_line(command, tmp_path, words):
    (tmp_path / "timed").symlink_to(RUNS / "timed")
    result = command(*words.split(), prefix=["sh", "-c", '"$@" > /dev/full', "sh"])
    assert result.status == 2 and result.err.count("\n") == 1 and result.err.endswith("No space left on device.\n")
