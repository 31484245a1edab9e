"""The ops of an LLM layer, and the options of attention and GEMM."""

import inspect
from collections import Counter
from pkgutil import resolve_name

import pytest

from runner.ops.files.kinds import PlainReference
from runner.ops.files.op_files import op_named
from runner.ops.files.op_pages import field_names, signature
from runner.reading.library import Library
from tests.benchmarks.llm_ops import fault_in_verdict
from tests.conftest import ROOT
from tests.jobs import OPS, make_job, run_job
from tests.zoo.llm_ops.registry import specimens

PLAIN = [op for op in OPS if isinstance(op_named(Library(), op).code, PlainReference)]
OPTIONS = {"softcap": 5.0, "alibi": True, "sinks": True, "head_dim_v": 40, "kv_dtype": "fp8", "window": 20}


@pytest.mark.slow
@pytest.mark.parametrize("specimen", specimens(), ids=lambda each: each.name)
def test_a_wrong_kernel_is_caught_and_a_right_one_passes(specimen):
    assert fault_in_verdict(specimen) is None


def test_each_op_has_three_wrong_kernels_and_two_right_ones():
    counts = Counter(
        (op, is_right) for op, is_right, _ in {(each.op, each.words is None, each.kernel) for each in specimens()}
    )
    assert len(PLAIN) == 19 and all(counts[op, False] >= 3 and counts[op, True] >= 2 for op in PLAIN)


@pytest.mark.parametrize("dtype", ["bf16", "fp16", "fp32"])
@pytest.mark.parametrize(
    ("op", "fields"),
    [
        ("attention", {"q_len": 33, "kv_len": 70, "causal": True, "return_lse": True, "bias": True, "layout": "NHD"}),
        ("paged_decode", {"context_len": [100, 0, 17, 64]}),
        ("ragged_paged_attention", {"context_len": [100, 3, 17, 64]}),
    ],
)
def test_the_default_attention_kernels_take_all_options_at_once(op, fields, dtype):
    record = run_job(op, fields | OPTIONS, dtype=dtype)
    assert record["status"] == "pass", record["reason"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("op", "fields", "gradient"),
    [
        ("attention", {"batch": 1, "q_len": 9, "kv_len": 12} | OPTIONS | {"kv_dtype": None}, "grad_sinks"),
        ("gemm", {"m": 20, "n": 33, "batch_count": 3, "transpose_b": True, "bias": True, "strided": True}, "grad_bias"),
    ],
)
def test_the_options_have_backward_passes(op, fields, gradient):
    record = run_job(op, fields, grad=True)
    assert record["status"] == "pass" and gradient in record["accuracy"]["outputs"], record["reason"]


@pytest.mark.slow
def test_the_options_work_on_a_device(on_stand_in):
    words = [f"case.{name}={value}" for name, value in OPTIONS.items()]
    cases = "+case=attention,paged_decode,ragged_paged_attention,gemm"
    result = on_stand_in(
        "cuda",
        "-m",
        cases,
        *words,
        "case.bias=true",
        "case.batch_count=2",
        "case.q_len=3",
        "task=perf",
        "perf.seconds=0.001",
    )
    assert result.statuses == ["pass"] * 4, result.out


def with_defaults_of_its_own(a, b, bias="mine", transpose_b="mine"):
    assert (bias, transpose_b) == ("mine", "mine")
    return (a.float() @ b.float()).to(a.dtype)


def test_an_unset_option_leaves_a_kernels_default_and_a_cases_identity_alone():
    assert run_job("gemm", kernel=f"{__name__}:with_defaults_of_its_own")["status"] == "pass"
    assert not make_job("paged_decode", model="gpt_oss_20b").shape.fields().keys() & OPTIONS.keys()
    assert make_job("gemm").shape.fields().keys() == {"m", "n", "k", "strided"}


@pytest.mark.parametrize("fields", [{"head_dim_v": 32}, {"sinks": True}, {"softcap": 30.0}, {"kv_dtype": "fp8"}])
def test_a_built_in_kernel_refuses_an_option_that_it_lacks(fields):
    assert run_job("paged_decode", fields, kernel="triton", task="plan")["status"] == "unsupported"


def test_a_users_op_of_the_same_name_gets_none_of_our_kernels(cli, write):
    write("mine/mine.py", "def norm(values): return values * 2, values")
    write(
        "mine/op/rms_norm.yaml",
        "reference: mine.py:norm\ninputs: {values: [3]}\noutputs: [twice, once]\nexample: {dtype: fp32}",
    )
    default, ours = cli("-m", "--config-dir", "mine", "+case=rms_norm", "kernel=default,torch", "task=accuracy").latest
    assert (default["status"], ours["status"]) == ("pass", "unsupported")
    assert list(default["accuracy"]["outputs"]) == ["twice", "once"]


@pytest.mark.parametrize("name", OPS)
def test_the_manual_and_the_list_show_each_op_as_it_is(cli, name):
    op = op_named(Library(), name)
    assert f"| `{name}` | {field_names(op)} | `{signature(op)}` |" in (ROOT / "docs" / "ops.md").read_text()
    shown = cli("list", "ops", name).out
    assert signature(op) in shown and all(
        f"\n  {each} " in shown for each in (*op.formulas.inputs, *getattr(op.code, "special_inputs", ()))
    )


def test_the_suite_has_every_op_at_a_valid_size(jobs):
    assert {job["case"]["op"] for job in jobs("+suite=llm_ops")} >= set(PLAIN)


@pytest.mark.parametrize("name", PLAIN)
def test_a_reference_names_every_argument_of_its_op(name):
    op = op_named(Library(), name)
    assert set(op.formulas.arguments) <= set(inspect.signature(resolve_name(op.code.reference)).parameters)
