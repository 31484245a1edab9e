"""What was not shown is never green: in the exit status, in any report, or in a comparison."""

import json
from xml.etree import ElementTree

import pytest

from runner.core.exit_status import exit_status
from runner.store.results import from_dict
from tests.made_up import record, store

MINE, OTHER = "mine.py:f", "other.py:f"
NO_DEVICE = {"status": "unavailable", "backend": "cuda", "env": {}}


def busy(ms, **fields):
    made = record(ms, **fields)
    made["perf"]["busy"] = True
    return made


@pytest.mark.parametrize(
    ("jobs", "status"),
    [
        ([{}, {"status": "inconclusive"}], 4),
        ([{"status": "fail"}, {"status": "inconclusive"}], 1),
        ([{"status": "unavailable", "kernel": MINE}, {"status": "inconclusive"}], 4),
        ([{}, {"status": "inconclusive", "known": True}], 0),
        ([{"baseline": "torch"}, {"status": "unavailable", "kernel": MINE, "baseline": "torch"}], 3),
        ([{"kernel": OTHER}, {"status": "unsupported", "kernel": MINE}], 3),
        ([{}, NO_DEVICE | {"kernel": MINE}], 3),
        ([{"kernel": MINE}, {"status": "unsupported", "kernel": MINE, "m": 1}], 0),
        ([{"kernel": OTHER}, NO_DEVICE | {"kernel": MINE}], 0),
        ([{}, {"status": "unavailable", "kernel": "deep_gemm"}], 0),
    ],
)
def test_the_exit_status(jobs, status):
    assert exit_status([from_dict(record(**fields)) for fields in jobs]) == status


@pytest.fixture
def report(cli, tmp_path):
    def report(records, *flags):
        return cli("report", store(tmp_path / "run", records), *flags)

    return report


def test_a_kernel_that_never_ran_is_not_excused_by_its_baseline(cli, write):
    write("k.py", "import no_such_module\ndef f(a, b): ...")
    result = cli("+case=gemm", "case.m=8", "kernel=k.py:f", "baseline=default", "perf.seconds=0.01")
    assert result.status == 3 and "k.py:f ran in none of its jobs." in result.out
    assert ElementTree.fromstring(cli("report", result.folder, "--format", "junit").out).get("errors") == "1"


def test_each_format_shows_the_status_and_its_reason(report):
    records = [record(), record(status="inconclusive", m=8)]
    for form in ("table", "md", "csv", "html"):
        assert "Made up to be inconclusive." in report(records, "--format", form).out
    assert 'class="pill unsure">1 inconclusive' in report(records, "--format", "html").out
    [error] = ElementTree.fromstring(report(records, "--format", "junit").out).iter("error")
    assert error.get("type") == "inconclusive"


def test_the_best_kernel_is_neither_inconclusive_nor_timed_on_a_busy_machine(report):
    unsure = record(0.1, kernel="unsure") | {"status": "inconclusive"}
    result = report([record(1.0), unsure, busy(0.2, kernel="disturbed")], "--best", "--format", "json")
    assert [each["kernel"] for each in json.loads(result.out)] == ["torch"] and "disturbed, at 1 shape" in result.err


@pytest.mark.parametrize("which", [0, 1])
def test_a_busy_time_is_marked_and_gives_no_speed_up(report, which):
    makers = [record, record]
    makers[which] = busy
    text = report([make(1.0, kernel=name, baseline="a") for make, name in zip(makers, "ab", strict=True)]).out
    assert "busy" in text and "no geometric mean" in text


@pytest.mark.parametrize("new", [record(status="inconclusive"), busy(1.0), busy(9.0)])
def test_a_comparison_with_it_is_inconclusive(cli, tmp_path, new):
    result = cli("compare", store(tmp_path / "old", [record()]), store(tmp_path / "new", [new]))
    assert result.status == 4 and result.out.endswith("1 inconclusive\n")


def test_a_comparison_sees_calls_that_have_become_very_slow(cli, tmp_path):
    new = record(samples=150)
    new["perf"]["samples_ms"][::3] = [30.0] * 50
    assert cli("compare", store(tmp_path / "old", [record(samples=150)]), store(tmp_path / "new", [new])).status == 1


def test_fast_p_counts_neither(report):
    def solution(status, is_busy=None):
        made = record(kernel=f"{status}_{is_busy}.py", baseline="reference", benchmark={"format": "kernelbench"})
        made["perf"] |= {"speedup": 3.0, "busy": is_busy}
        return made | {"status": status}

    text = report([solution("pass"), solution("pass", True), solution("inconclusive"), solution("fail")]).out
    ours = dict(line.split()[:2] for line in text.splitlines() if line.startswith(("fast_0 ", "fast_1 ")))
    assert ours == {"fast_0": "50.0%", "fast_1": "25.0%"}


@pytest.fixture
def unsure(cli, write):
    write("code.py", "def step(p): return p * 1.0001")
    write("step.yaml", "reference: code.py:step\ndtype: bf16\ninputs: {p: [64]}")
    return lambda *words: cli("+case=step.yaml", "task=accuracy", *words)


def test_it_can_be_retried_and_known(unsure, write):
    first = unsure("out=run")
    assert (first.status, first.statuses) == (4, ["inconclusive"]) and first.records[0]["seconds"] > 0
    assert len(unsure("out=run", "resume=true").records) == 1 and unsure("out=run", "resume=true").status == 4
    assert len(unsure("out=run", "retry=[inconclusive]").records) == 2
    write("known.yaml", "- {reason: a tiny step, case: step}")
    assert unsure("known=known.yaml").status == 0
