"""rtol= is a waiver that shows."""

import pytest

from tests.jobs import run_job


def two_results(x):
    return {"gated": x * x.sigmoid(), "total": x.square().sum(-1)}


def gated_is_off(x):
    right = two_results(x)
    return right | {"gated": right["gated"] * (1 + 5e-4)}


def zeros(x):
    return {name: each * 0 for name, each in two_results(x).items()}


def changes_its_input(x):
    return [two_results(x), x.add_(1)][0]


def product_is_off(a, b):
    return a @ b * (1 + 5e-4)


CASE = {"reference": f"{__name__}:two_results", "dtype": "float32", "inputs": {"x": [8, 50]}}


def status(kernel, case=CASE, fields=None, **keys):
    return run_job(case, fields, kernel=f"{__name__}:{kernel.__name__}", **keys)["status"]


@pytest.mark.parametrize(
    ("keys", "due"),
    [
        ({}, "fail"),
        ({"rtol": 1e-3}, "pass"),
        ({"rtol": 2e-4}, "fail"),
        ({"rtol.gated": 1e-3}, "pass"),
        ({"rtol.total": 1e-3}, "fail"),
        ({"rtol": 1e-3, "rtol.gated": 1e-5}, "fail"),
        ({"rtol.gate": 1e-3}, "error"),
    ],
)
def test_it_widens_the_results_that_it_names(keys, due):
    assert status(gated_is_off, **keys) == due


def test_it_widens_a_budget_that_was_derived_by_hand():
    statuses = [status(product_is_off, "gemm", dtype="float32", rtol=each) for each in (2e-4, 1e-3)]
    assert statuses == ["fail", "pass"]


def test_it_widens_a_case_that_is_judged_in_blocks():
    large = CASE | {"inputs": {"x": [1024, 1024]}}
    assert status(gated_is_off, large, rtol=1e-3, task="perf", **{"perf.seconds": 0.01}) == "pass"


def test_zeros_and_other_faults_still_fail():
    assert status(zeros, rtol=0.99) == status(changes_its_input, rtol=0.5) == "fail"


def test_the_record_and_the_tables_show_it(cli):
    result = cli("+case=softmax", "task=accuracy", "rtol=1e-2", "rtol.out=0.03")
    assert result.records[0]["settings"] == {"rtol": 0.01, "rtol.out": 0.03}
    assert "pass (rtol)" in result.out and "budget widened" in result.out


def test_one_and_atol_are_refused(refusal):
    assert "zeros would pass" in refusal("+case=gemm", "rtol=1")
    assert "Give rtol=" in refusal("+case=gemm", "atol=1e-3")
