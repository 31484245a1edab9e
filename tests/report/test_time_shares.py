"""Where the time goes."""

import pytest

from runner.report.contents import Report
from runner.store.results import from_dict

pytestmark = pytest.mark.usefixtures("in_empty_folder")


def record(op, calls, ms, floor, kernel="torch", **perf):
    names = {"case": op, "op": op, "dtype": "float32", "backend": "cpu", "kernel": kernel, "task": "all"}
    figures = {"perf": {"median_ms": ms, **perf}, "plan": {"floor_ms": floor}}
    return from_dict({"schema": 1, "status": "pass", "calls": calls, "baseline": "torch", **names, **figures})


def test_each_case_counts_as_often_as_it_is_called(tmp_path):
    records = [
        record("gemm", 2, 10, 9),
        record("rope", 80, 1, 0.25),
        record("rope", 80, 0.5, 0.25, "k.py:f", speedup=2),
    ]
    report = Report({tmp_path: records})
    columns = {column.title: list(column.cells) for column in report.time_shares.columns}
    assert columns["op"] == ["all", "rope", "gemm"] and columns["share"] == ["100%", "80%", "20%"]
    assert columns["of roofline"] == ["38%", "25%", "90%"] and columns["could save"] == ["62%", "60%", "2.0%"]
    assert report.mean_speedups[-1].endswith("whole step with k.py:f in place of the baseline: 1.67×.")


def test_a_plan_takes_the_times_from_the_peaks(cli, write):
    write("s.csv", "op,dtype,m,n,k,rows,width,calls\ngemm,fp32,1000,1000,1000,,,3\nsoftmax,fp32,,,,1000,1000,250\n")
    assert "give peaks.chip=" in cli("+suite=s.csv", "task=plan", "backend=cuda").out
    lines = cli("+suite=s.csv", "task=plan", "peaks.tflops=1", "peaks.gb_per_s=1000").out.splitlines()
    assert ["gemm", "3", "6.00", "75%", "s_1"] in map(str.split, lines)


def test_a_kernel_for_one_op_leaves_the_others_to_the_baseline(cli, refusal, write):
    write("s.csv", "op,dtype,m,n,k,rows,width,calls\ngemm,fp32,8,8,8,,,3\nsoftmax,fp32,,,,8,8,2\n")
    write("k.py", "def f(a, b): return a @ b")
    words = "+suite=s.csv", "kernel=k.py:f", "baseline=default"
    run = cli(*words, "kernel_op=gemm", "task=perf", "perf.seconds=0.01")
    ran = [(each["op"], each["kernel"]) for each in run.latest if each["status"] == "pass"]
    assert ran == [("gemm", "k.py:f"), ("gemm", "torch"), ("softmax", "reference")] and "whole step with" in run.out
    assert "unknown op 'rope' in kernel_op" in refusal(*words, "kernel_op=rope")
    assert "add kernel_op=NAME" in cli(*words, "task=plan").err
