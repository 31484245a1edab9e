"""A large case is judged block by block, and its probes reach the first and the last rows."""

import pytest
import torch
import torch.nn.functional as F

from runner.numerics.blockwise import blocked_answer, cut
from tests.jobs import make_job, problem_of, run_job
from tests.zoo.references import backward as zoo
from tests.zoo.references.norms import rms_norm

HERE = __name__
ROWS = {"x": [256, 64], "weight": [64]}


@pytest.fixture(autouse=True)
def small_is_large(monkeypatch):
    for name in ("runner.numerics.blockwise.cut", "runner.ops.builders.function"):
        monkeypatch.setattr(f"{name}.BLOCK_ELEMENTS", 2**11)
    monkeypatch.setattr("runner.checks.effort.COST_REPLAYED_ELEMENTS", 2**11)


def case_of(reference, inputs=ROWS, **more):
    return {"reference": f"{HERE}:{reference.__name__}", "dtype": "bfloat16", "inputs": inputs, **more}


def verdict(reference, kernel, inputs=ROWS, **keys):
    return run_job(case_of(reference, inputs), kernel=f"{HERE}:{kernel.__name__}", **keys)


def cut_of(case):
    return problem_of(make_job(case)).differentiation.answers.cut


def norm(x, weight):
    return rms_norm(x, weight, 1e-6)


def column_sums(x, weight):
    return (x.float() * weight).sum(0)


def mean_loss(x, weight):
    return (x.float() * weight).logsumexp(-1).mean()


def over_the_largest(x, weight):
    return x / x.abs().max() * weight


def along_both_axes(x, weight):
    return x.cumsum(0).cumsum(1) * weight


def insisting_on_its_size(x, weight):
    return x.view(256, 64) * weight


def by_position(x, weight):
    return x.cumsum(1) * (torch.arange(len(x)) < 250)[:, None] * weight


def deviation(x, weight):
    return (x.float() * weight).std()


def by_tiles_of_rows(x, weight):
    tiles = x.float().unflatten(0, (-1, 64))
    return (tiles / tiles.abs().amax((1, 2), keepdim=True)).flatten(0, 1) * weight


@pytest.mark.parametrize(
    ("reference", "results", "averaged"),
    [(norm, {"out"}, set()), (column_sums, set(), set()), (mean_loss, set(), {"out"})],
)
def test_independent_rows_and_sums_over_them_are_cut(reference, results, averaged):
    assert cut_of(case_of(reference)) == cut.Cut(0, frozenset("x"), 32, frozenset(results), frozenset(averaged))


@pytest.mark.parametrize(
    "reference", [over_the_largest, along_both_axes, insisting_on_its_size, by_position, deviation]
)
def test_other_references_are_left_whole(reference):
    assert cut_of(case_of(reference)) is None


def test_blocks_grow_to_whole_tiles():
    case = case_of(by_tiles_of_rows, {"x": [1024, 64], "weight": [64]})
    assert cut_of(case).rows == 256 and run_job(case)["status"] == "pass"


def one_wrong_element(x, weight):
    out = norm(x, weight)
    out[100, 7] += 1
    return out


def one_percent_in_the_middle(x, weight):
    out = F.rms_norm(x.float(), [64], weight.float(), 1e-6)
    out[128:160] *= 1.009
    return out.to(x.dtype)


def without_eps_in(row, x, weight):
    squares = x.float().square().mean(-1, keepdim=True)
    eps = torch.full_like(squares, 1e-6)
    eps[row] = 0
    return (x.float() * (squares + eps).rsqrt() * weight).to(x.dtype)


def last_row_without_eps(x, weight):
    return without_eps_in(-1, x, weight)


def first_row_without_eps(x, weight):
    return without_eps_in(0, x, weight)


@pytest.mark.parametrize(
    ("kernel", "words"),
    [
        (one_wrong_element, "row 100, column 7"),
        (one_percent_in_the_middle, "1.01× the right values"),
        (last_row_without_eps, "row 255"),
        (first_row_without_eps, "row 0"),
    ],
)
def test_a_fault_in_any_block_is_found_and_placed(kernel, words):
    record = verdict(norm, kernel)
    assert record["accuracy"]["blended"] and record["status"] == "fail" and words in record["reason"], record["reason"]


def test_a_result_too_large_to_diagnose_is_described_by_its_first_wrong_block(monkeypatch):
    monkeypatch.setattr(blocked_answer, "MOST_DIAGNOSED", 0)
    reason = verdict(norm, one_wrong_element)["reason"]
    assert "row 100, column 7" in reason and "1 of 2,048 elements in rows 96 to 127" in reason


def test_a_block_is_derived_once_for_all_calls_that_leave_it_as_it_was(monkeypatch):
    judged, original = [], blocked_answer.BlockedAnswer._judged
    monkeypatch.setattr(
        blocked_answer.BlockedAnswer, "_judged", lambda *args: judged.append(args[1]) or original(*args)
    )
    record = verdict(norm, norm)
    assert record["status"] == "pass" and record["accuracy"]["calls"] > 4
    assert [block.start for block in judged].count(160) == 2  # the plain draw and the blend


def sums_without_the_last_row(x, weight):
    return column_sums(x[:-1], weight)


def mean_over_one_row_more(x, weight):
    return mean_loss(x, weight) * len(x) / (len(x) + 1)


@pytest.mark.parametrize(
    ("reference", "wrong"), [(column_sums, sums_without_the_last_row), (mean_loss, mean_over_one_row_more)]
)
@pytest.mark.parametrize("grad", [False, True])
def test_a_sum_over_blocks_is_judged(reference, wrong, grad):
    assert [verdict(reference, kernel, grad=grad)["status"] for kernel in (reference, wrong)] == ["pass", "fail"]


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
def test_a_weights_gradient_is_summed_over_the_blocks(dtype):
    case = rms_norm.case | {"rows": 256, "width": 64, "dtype": dtype}
    assert cut_of(case)
    for kernel, status in (("weight_gradient_by_atomics", "pass"), ("last_row_missing_from_grad_weight", "fail")):
        assert run_job(case, kernel=f"{zoo.__name__}:{kernel}", grad=True)["status"] == status


def coupled_only_when_huge(x, weight):
    return x * weight / x.abs().max().clamp(min=100)


def test_blocks_are_given_up_where_a_probe_shows_that_rows_depend_on_each_other():
    assert cut_of(case_of(coupled_only_when_huge))
    assert verdict(coupled_only_when_huge, coupled_only_when_huge)["status"] == "pass"


def first_largest(x):
    return x.argmax(1)


def last_largest(x):
    return x.shape[1] - 1 - x.flip(1).argmax(1)


def test_ties_are_resolved_in_every_block():
    assert verdict(first_largest, last_largest, {"x": [256, 64]})["status"] == "pass"
