"""The DeepGEMM incident, a read past the scheduler's prefix sums, and the adapters around it."""

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from backends.common.mqa_schedule import check_schedule, make_schedule
from runner.core.errors import RuleBroken
from tests.conftest import ROOT

pytestmark = pytest.mark.slow

CHEAP = ["task=accuracy", "kernel=deep_gemm"]


def test_the_overrun_crashes_exactly_the_aligned_empty_batches(on_stand_in, tmp_path):
    suite = yaml.safe_load((ROOT / "conf" / "suite" / "deepgemm_mqa.yaml").read_text())
    (tmp_path / "near.yaml").write_text(
        yaml.safe_dump([case for case in suite if case["name"].startswith(("crash", "rows"))])
    )
    result = on_stand_in("cuda", "+suite=near.yaml", "task=perf", "kernel=deep_gemm", "case.head_dim=32")
    crashed = [record for record in result.records if record["status"] != "pass"]
    assert [(record["case"], record["status"]) for record in crashed] == [
        ("crash_16x6_empty", "crash"),
        ("rows_96_empty", "crash"),
    ]
    assert len(result.records) == 8 and "illegal memory access" in crashed[0]["reason"]


@pytest.mark.parametrize(("release", "sm"), [("2.1.1", "90"), ("2.3.0", "90"), ("2.6.1", "90"), ("2.6.1", "100")])
def test_the_logits_pass_on_each_release_and_gpu(on_stand_in, release, sm):
    words = ["-m", "+case=paged_mqa_logits", "case.next_n=2,5", "case.context_len=[600,0,3]", *CHEAP]
    result = on_stand_in("cuda", *words, STAND_IN_RELEASE=release, STAND_IN_SM=sm)
    assert result.statuses == ["pass", "pass"], result.out


@pytest.mark.parametrize(("sm", "statuses"), [("90", ["unsupported"]), ("100", ["pass"]), ("80", ["unsupported"])])
def test_limits_depend_on_the_gpu(on_stand_in, sm, statuses):
    result = on_stand_in(
        "cuda", "+case=paged_mqa_logits", "case.num_heads=8", "case.block_size=32", *CHEAP, STAND_IN_SM=sm
    )
    assert result.statuses == statuses


def test_a_broken_schedule_is_never_launched(on_stand_in):
    [record] = on_stand_in("cuda", "+case=paged_mqa_logits", *CHEAP, STAND_IN_DROPS_A_SEGMENT="1").records
    assert record["status"] == "fail" and record["accuracy"]["failed_checks"] == ["schedule"]


@pytest.mark.parametrize("sm", ["90", "100"])
def test_products_pass_in_bf16_and_in_fp8(on_stand_in, sm):
    words = ["-m", "+case=gemm,grouped_gemm", "case.k=192", "case.group_sizes=[100,0,27,1]", "precision=[],fp8", *CHEAP]
    result = on_stand_in("cuda", *words, STAND_IN_SM=sm)
    assert result.statuses == ["pass"] * 4, result.out
    assert [record["accuracy"]["rel_err"] > 0.01 for record in result.records] == [False, True] * 2


@pytest.mark.parametrize(("sm", "status"), [("90", "unsupported"), ("100", "pass")])
@pytest.mark.parametrize(
    "words", [["+case=grouped_gemm", "case.k=144"], ["+case=gemm", "precision=fp8", "case.out_dtype=fp32"]]
)
def test_what_only_sm100_has_is_refused_on_sm90(on_stand_in, words, sm, status):
    assert on_stand_in("cuda", *words, *CHEAP, STAND_IN_SM=sm).statuses == [status]


@settings(max_examples=300, derandomize=True, database=None, deadline=None)
@given(st.lists(st.just(0) | st.integers(0, 40), max_size=100), st.integers(1, 200))
def test_our_scheduler_is_safe_for_every_input(segments, processors):
    schedule = make_schedule(segments, processors)
    check_schedule(schedule, segments)
    every = [(row, segment) for row, count in enumerate(segments) for segment in range(count)]
    shares = [[entry for entry in every if schedule[s] <= entry < schedule[s + 1]] for s in range(processors)]
    assert [entry for share in shares for entry in share] == every
    assert max(map(len, shares)) - min(map(len, shares)) <= 1 and schedule[-1] == (len(segments), 0)


def test_the_checker_takes_upstreams_example():
    assert check_schedule([(0, 0), (0, 1), (2, 1), (2, 3), (4, 0)], [2, 0, 4, 1]) is None


@pytest.mark.parametrize(
    ("schedule", "words"),
    [
        ([(0, 0), (2, 1), (0, 1), (2, 3), (4, 0)], "out of order"),
        ([(0, 1), (2, 0), (2, 1), (2, 3), (4, 0)], "covers segments 1"),
        ([(0, 0), (0, 1), (2, 0), (2, 2), (3, 0)], "up to 6, but there are 7"),
        ([(0, 0), (0, 0), (2, 1), (2, 3), (4, 0)], "unbalanced"),
        ([(0, 0), (0, 3), (2, 1), (2, 3), (4, 0)], "does not exist"),
        ([(0, 0), (0, 1), (2, 1), (2, 3), (5, 0)], "does not exist"),
    ],
)
def test_the_checker_refuses_a_bad_schedule(schedule, words):
    with pytest.raises(RuleBroken, match=words):
        check_schedule(schedule, [2, 0, 4, 1])
