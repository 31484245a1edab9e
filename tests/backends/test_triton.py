import pytest
import torch

from tests.conftest import environment
from tests.jobs import make_job

pytestmark = [pytest.mark.slow, pytest.mark.extra("triton")]

USERS = """
import torch, triton, triton.language as tl

@triton.jit
def product(a, b, out, K: tl.constexpr):
    i, k = tl.arange(0, 16), tl.arange(0, K)
    tl.store(out + i[:, None] * 16 + i[None, :], tl.dot(tl.load(a + i[:, None] * K + k[None, :]), tl.load(b + k[:, None] * 16 + i[None, :])))

def gemm(a, b):
    if len(a) != 16:
        raise NotImplementedError
    out = torch.empty(16, 16)
    product[(1,)](a, b, out, a.shape[1])
    return out.to(a.dtype)
"""
ODD = {"batch": 3, "num_heads": 6, "head_dim": 24, "block_size": 7, "context_len": [150, 0, 33]}
CASES = [
    ("paged_decode", {"dtype": "bf16", "batch": 2}, {}),
    ("paged_decode", ODD | {"dtype": "fp16", "strided": True}, {"tile": 32, "splits": 3}),
    ("paged_decode", ODD | {"dtype": "fp32", "scale": -0.5}, {}),
    ("paged_mqa_logits", {}, {}),
    ("paged_mqa_logits", ODD | {"next_n": 3, "strided": True}, {"tile": 32}),
    ("paged_mqa_logits", {"batch": 96, "context_len": 0}, {"processors": 2}),
]


@pytest.mark.parametrize(("case", "fields", "options"), CASES)
def test_our_kernels_pass_every_check_interpreted_and_are_not_timed(isolated, case, fields, options):
    record = isolated(make_job(case, fields, kernel="triton", options=options, task="all"))
    assert record["status"] == "pass" and record["perf"] is None, record["reason"]


@pytest.mark.hardware
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
@pytest.mark.parametrize(("case", "fields", "options"), CASES)
def test_our_kernels_pass_on_a_gpu(isolated, case, fields, options):
    record = isolated(make_job(case, fields, backend="cuda", kernel="triton", options=options, task="all"))
    assert record["status"] == "pass" and record["perf"], record["reason"]


def test_a_users_kernel_is_interpreted_in_both_half_precisions(cli, tmp_path):
    (tmp_path / "k.py").write_text(USERS)
    result = cli("-m", "+case=gemm", "case.m=16", "case.n=16", "dtype=fp16,bf16", "kernel=k.py:gemm", "interpret=true")
    assert [(record["status"], record["perf"]) for record in result.records] == [("pass", None)] * 2


def test_a_users_kernel_without_the_interpreter_is_told_of_it(cli, tmp_path):
    (tmp_path / "k.py").write_text(USERS)
    (record,) = cli("+case=gemm", "case.m=16", "case.n=16", "kernel=k.py:gemm").records
    assert record["status"] == "error" and "add interpret=true" in record["reason"]


def test_a_triton_that_our_corrections_do_not_fit_runs_float16_and_refuses_bfloat16(command, tmp_path):
    (tmp_path / "k.py").write_text(USERS)
    (tmp_path / "sitecustomize.py").write_text("from backends.triton import toolchain; toolchain.VERSIONS = ('9.9',)")
    words = ["-m", "+case=gemm", "case.m=16", "case.n=16", "dtype=fp16,bf16", "kernel=k.py:gemm", "interpret=true"]
    result = command(*words, env=environment(tmp_path))
    half, bfloat = result.records
    assert half["status"] == "pass" and "our corrections fit only 9.9" in str(half["warnings"])
    assert bfloat["status"] == "unavailable" and "gets bfloat16 wrong" in bfloat["reason"]


def test_the_interpreter_never_stands_for_an_accelerator(on_stand_in):
    assert on_stand_in("cuda", "+case=gemm", "interpret=true").statuses == ["unsupported"]
