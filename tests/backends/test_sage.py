"""The SageAttention incident: real faults that its own test script cannot see."""

import pytest

from tests.jobs import make_job, run_job

pytestmark = pytest.mark.slow

THIN = ["+case=attention", "kernel=sage", "dtype=fp16", "case.batch=1", "case.num_heads=2", "case.kv_len=${.q_len}"]


@pytest.mark.extra("sageattention", "triton")
def test_the_real_package_shows_its_three_faults(cli):
    tail, whole = cli("-m", *THIN, "case.q_len=65,128").records
    assert "random" in tail["accuracy"]["failed_checks"] and "× the right values" in tail["reason"]
    assert tail["accuracy"]["cosine"] > 0.99 and tail["accuracy"]["rel_l1"] > 0.3
    assert whole["accuracy"]["failed_checks"] == ["large_values", "inputs_unchanged"]
    assert [each["what"] for each in whole["accuracy"]["failures"]][1] == "the kernel overwrote its input k"
    assert "infinite" in whole["reason"]


@pytest.mark.extra("sageattention", "triton")
def test_with_two_waivers_it_passes_at_128_alone(cli):
    result = cli("-m", *THIN, "case.q_len=128,65,63", "skip_checks=[large_values,inputs_unchanged]")
    assert result.statuses == ["pass", "fail", "fail"] and result.records[0]["perf"] is None


@pytest.mark.extra("sageattention", "triton")
@pytest.mark.parametrize("word", ["case.return_lse=true", "case.window=8", "case.head_dim=32"])
def test_what_it_would_silently_ignore_is_unsupported(cli, word):
    assert cli(*THIN, word).statuses == ["unsupported"]


def test_a_rectangular_causal_mask_is_refused_even_in_a_plan():
    record = run_job("attention", {"causal": True, "q_len": 64}, backend="cuda", kernel="sage", task="plan")
    assert record["status"] == "unsupported" and "top left" in record["reason"]


@pytest.mark.parametrize(
    ("sm", "function", "precision"),
    [
        ("75", "fp16_cuda_sm75", ["int8_qk"]),
        ("86", "fp16_triton", ["int8_qk"]),
        ("90", "fp8_cuda_sm90", ["int8_qk", "fp8"]),
    ],
)
def test_later_editions_are_chosen_by_compute_capability(on_stand_in, sm, function, precision):
    options = [
        "case.q_len=40",
        "case.causal=true",
        "case.return_lse=true",
        "case.layout=NHD",
        "options.smooth_k=true,false",
    ]
    result = on_stand_in("cuda", "-m", *THIN, *options, "task=accuracy", STAND_IN_SM=sm)
    assert result.statuses == ["pass", "pass"], result.out
    for record, smoothed in zip(result.records, (True, False), strict=True):
        assert f"{function} smooth_k={smoothed}" in (result.folder / record["log"]).read_text()
        assert record["kernel_precision"] == precision


def test_a_gpu_without_a_kernel_is_unavailable_and_the_forks_dtype_fault_shows(on_stand_in):
    assert on_stand_in("cuda", *THIN, STAND_IN_SM="100").statuses == ["unavailable"]
    [record] = on_stand_in("cuda", *THIN, "dtype=bf16", STAND_IN_SM="75").records
    assert record["accuracy"]["failed_checks"] == ["result_type"]


def test_int8_qk_passes_the_suite(cli):
    result = cli("+suite=sage_sm75", "kernel=int8_qk", "task=accuracy")
    assert result.statuses == ["pass"] * 10 and result.records[1]["options"] == {"smooth_k": False}
    assert cli("+suite=sage_sm75", "task=plan").status == 0


@pytest.mark.parametrize("smooth_k", [True, False])
def test_int8_qk_has_the_published_error_and_finer_groups_less(isolated, smooth_k):
    fields = {"dtype": "fp16", "batch": 1, "q_len": 256, "kv_len": 256, "return_lse": True}
    records = [
        isolated(make_job("attention", fields, kernel="int8_qk", options={"granularity": each, "smooth_k": smooth_k}))
        for each in ("per_block", "per_warp", "per_thread")
    ]
    errors = [record["accuracy"]["rel_l1"] for record in records]
    assert [record["status"] for record in records] == ["pass"] * 3
    assert 0.02 > errors[0] > errors[1] > errors[2] > 0.009 and errors[1] > 0.01
    assert records[0]["accuracy"]["cosine"] > 0.9999
