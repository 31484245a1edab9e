"""The calling convention, waivers, known failures, and the reduced schedule of costly cases."""

import pytest
import yaml

from runner.checks import effort
from runner.config.known import load_known, mark_known
from runner.core.checks import CHECKS
from runner.core.errors import UsageError
from runner.core.exit_status import exit_status
from runner.execution.executor import Executor
from runner.store.results import as_dict, from_dict
from tests import made_up
from tests.accuracy.test_zoo import RIGHT, WRONG, job_for
from tests.conftest import ROOT
from tests.jobs import as_trial, make_job, run_job

NEEDS_ZEROS = "tests.zoo.wrong_paged:zero_weight_times_tail"


@pytest.fixture
def source(tmp_path, isolated):
    def run(text, case, fields=None, **keys):
        path = tmp_path / f"k{len(list(tmp_path.iterdir()))}.py"
        path.write_text("import torch\n" + text)
        return isolated(make_job(case, fields, kernel=f"{path}:f", **keys))

    return run


@pytest.mark.parametrize(
    ("fields", "missing"),
    [
        ({"causal": True}, "causal"),
        ({"window": 4}, "window"),
        ({"bias": True}, "bias"),
        ({"return_lse": True}, "return_lse"),
        ({"layout": "NHD"}, "layout"),
        ({"scale": 0.5}, "scale"),
    ],
)
def test_an_argument_that_is_needed_must_be_named(source, fields, missing):
    record = source("def f(q, k, v, **kwargs): raise SystemError", "attention", fields)
    assert record["status"] == "unsupported" and f"needs {missing}," in record["reason"]


def test_unused_arguments_have_plain_values(source):
    text = (
        "def f(q, k, v, scale, causal, window, bias, layout): raise ValueError((scale, causal, window, bias, layout))"
    )
    assert "(0.125, False, None, None, 'HND')" in source(text, "attention")["reason"]


def test_an_argument_that_nothing_gives_is_named(source):
    assert "set options.tile=" in source("def f(a, b, tile): ...", "gemm")["reason"]


def test_prepare_runs_for_each_new_input_and_is_not_timed(source):
    text = """
import time
def f(a, b): return a @ b.T
def prepare(b):
    time.sleep(0.05)
    return {"b": b.T.contiguous()}
f.prepare = prepare
"""
    record = source(text, "gemm", {"m": 4, "n": 4, "k": 8}, task="all")
    assert record["status"] == "pass" and record["perf"]["calls_per_sample"] > 1


def test_a_kernel_may_decline_the_half_size_call(source):
    record = source("def f(a, b):\n    assert len(a) == 128\n    return a @ b", "gemm")
    assert record["status"] == "pass" and record["accuracy"]["half_size_call"] == "declined"


def test_perf_alone_times_no_wrong_kernel(source):
    record = source("def f(a, b): return a @ b * 2", "gemm", task="perf")
    assert record["status"] == "fail" and record["perf"] is None


def test_a_reshaped_input_is_a_changed_input(source):
    record = source("def f(a, b): return (a.unsqueeze_(0) @ b)[0]", "gemm")
    assert record["accuracy"]["failed_checks"] == ["inputs_unchanged"]


def test_variation_inside_the_budget_is_reported_and_passes():
    record = run_job("gemm", {"dtype": "fp32"}, kernel="tests.zoo.right_gemm:shuffled_k")
    assert record["status"] == "pass" and 0 < record["accuracy"]["variation"] < 1
    assert run_job("gemm")["accuracy"]["variation"] == 0


def test_a_declared_precision_excuses_no_structural_fault():
    for precision in ("half_scores", "half_accumulate", "tf32", "int8_qk", "fp8"):
        record = run_job("paged_decode", kernel="tests.zoo.wrong_paged:drops_the_last_key", precision=precision)
        assert record["status"] == "fail", precision


@pytest.mark.slow
def test_a_waiver_is_narrow_and_visible(cli):
    result = cli(
        "-m",
        "+case=paged_decode",
        f"kernel={NEEDS_ZEROS},tests.zoo.wrong_paged:maximum_includes_tail",
        "skip_checks=[nan_padding]",
    )
    assert result.statuses == ["pass", "fail"] and "pass (1 waived)" in result.out and "nan_padding" in result.out


def test_known_failures_stay_visible_and_are_flagged_once_fixed(cli, tmp_path):
    (tmp_path / "known.yaml").write_text("- {reason: needs zeroed pages, dtype: bf16, check: nan_padding}")
    result = cli("-m", "+case=paged_decode", f"kernel={NEEDS_ZEROS},default", "known=known.yaml", "task=accuracy")
    assert result.status == 0 and [(each["status"], each["known"]) for each in result.records] == [
        ("fail", True),
        ("pass", False),
    ]
    assert all(words in result.out for words in ("fail (known)", "needs zeroed pages", "known failure now passes"))


@pytest.mark.parametrize(
    ("entry", "failed", "known"),
    [
        ({"case": "c"}, ["random", "inputs_unchanged"], True),
        ({"case": "other"}, ["random"], False),
        ({"check": "random"}, ["random", "needles"], True),
        ({"check": "large_values"}, ["random", "large_values"], False),
        ({"check": "nan_padding"}, ["nan_padding", "inputs_unchanged"], False),
        ({"check": "nan_padding"}, [], False),
    ],
)
def test_a_known_failure_hides_no_new_one(tmp_path, entry, failed, known):
    (tmp_path / "k.yaml").write_text(yaml.safe_dump([entry | {"reason": "r"}]))
    record = from_dict(made_up.record(case="c", status="fail", accuracy={"failed_checks": failed}))
    mark_known(record, load_known(tmp_path / "k.yaml"))
    assert record.known == known and exit_status([record]) == (not known)


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("- {case: c}", "needs the key reason"),
        ("- {reason: r, kernal: k}", "'kernel'"),
        ("- {reason: r, check: x}", "unknown check"),
        ("a: b", "a list"),
    ],
)
def test_a_bad_known_file_is_refused(tmp_path, text, said):
    (tmp_path / "k.yaml").write_text(text)
    with pytest.raises(UsageError, match=said):
        load_known(tmp_path / "k.yaml")


def test_every_check_is_documented():
    text = "".join((ROOT / "docs" / page).read_text() for page in ("checks.md", "backward.md"))
    assert [check for check in CHECKS if f"| `{check}` |" not in text] == []


@pytest.fixture
def as_if_costly(monkeypatch):
    """Runs in this process with the fewest calls that any case gets."""
    monkeypatch.setattr(effort, "COST_BYTES", 1e-3)
    return lambda specimen, **keys: as_dict(Executor().run(job_for(specimen, **keys)))


@pytest.mark.slow
@pytest.mark.parametrize("specimen", [each for each in WRONG if each.kind in "ABDEFKP"], ids=lambda each: each.name)
def test_the_blended_draw_catches_faults_of_value(specimen, as_if_costly):
    record = as_if_costly(specimen)
    assert record["status"] == "fail" and record["accuracy"]["blended"], record["reason"]


@pytest.mark.parametrize("specimen", RIGHT, ids=lambda each: each.name)
def test_the_blended_draw_raises_no_false_alarm(specimen, as_if_costly):
    for seed in range(3):
        record = as_if_costly(specimen, seed=seed)
        assert record["status"] == "pass" and record["accuracy"]["blended"], record["reason"]


def test_a_kernel_that_may_overwrite_its_input_can_be_timed(source):
    text = "def f(a, b): return a.mul_(2) @ b / 2"
    assert source(text, "gemm", task="all")["accuracy"]["failed_checks"] == ["inputs_unchanged"]
    assert source(text, "gemm", task="all", skip_checks=["inputs_unchanged"])["perf"]


def test_a_wrong_kernel_cannot_bow_out_later(source):
    record = source("def f(a, b):\n    if not a.any(): import no_such_module\n    return a @ b * 2", "gemm")
    assert record["status"] == "error" and "random" in record["accuracy"]["failed_checks"]


def test_a_merge_whose_weights_underflow_raises_no_false_alarm():
    job = as_trial(make_job("dsv4_hca", {"context_len": 4097}))  # blended, as in a hunt
    assert Executor().run(job).status == "pass"
