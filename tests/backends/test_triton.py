import subprocess
import sys

import pytest
import torch

from tests.conftest import environment
from tests.jobs import make_job

pytestmark = [pytest.mark.slow, pytest.mark.extra("triton")]

COMPILE = """
import sys
import torch, triton
from backends.common import triton_launch
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource
from backends.common import triton_kernels as kernels

def build(function, pointers, **constants):
    types = {name: "constexpr" if name in constants else pointers.get(name, "i32") for name in function.arg_names}
    compiled = triton.compile(ASTSource(function, types, constants), options={"num_stages": 2}, target=GPUTarget("cuda", int(sys.argv[1]), 32))
    assert compiled.asm["cubin"] and compiled.metadata.shared <= 99 * 1024
    return compiled.asm["ptx"]

parts = dict.fromkeys(["part_sums", "part_tops", "part_totals"], "*fp32")
tables = dict.fromkeys(["block_table", "context_lens", "schedule"], "*i32")
sizes = {"HEAD_DIM": 128, "CHANNELS": 128}
for dtype in ("bf16", "fp16"):
    pointers = dict.fromkeys(["q", "k_cache", "v_cache", "out"], "*" + dtype) | parts | tables | {"scale": "fp32"}
    assert "mma" in build(kernels.decode_split, pointers, GROUPS=1, GROUP=16, PAGE=128, ROWS=16, TILE=64, **sizes)
    build(kernels.decode_merge, pointers, ROWS=16, **sizes)
tile = triton_launch._plan_splits(*(torch.ones(dims).half() for dims in ((1, 1, 576), (1, 1, 1), 1)), lambda size, name: torch.empty(size))["tile"]
build(kernels.decode_split, pointers, GROUPS=1, GROUP=16, PAGE=128, ROWS=16, TILE=tile, HEAD_DIM=576, CHANNELS=1024)
pointers = {"q": "*i8", "k_cache": "*i8"} | dict.fromkeys(["k_scale", "weights", "out"], "*fp32") | tables
assert "mma" in build(kernels.mqa_logits, pointers, NEXT_N=2, HEADS=64, PAGE=64, ROWS=64, TILE=128, **sizes)
"""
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


@pytest.mark.parametrize("capability", [80, 90])
def test_our_kernels_compile_without_a_gpu(capability, tmp_path):
    env = environment(TRITON_CACHE_DIR=str(tmp_path), TRITON_INTERPRET="0")
    done = subprocess.run([sys.executable, "-c", COMPILE, str(capability)], env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_a_users_kernel_is_interpreted_in_both_half_precisions(cli, tmp_path):
    (tmp_path / "k.py").write_text(USERS)
    result = cli("-m", "+case=gemm", "case.m=16", "case.n=16", "dtype=fp16,bf16", "kernel=k.py:gemm", "interpret=true")
    assert [(record["status"], record["perf"]) for record in result.records] == [("pass", None)] * 2


def test_a_users_kernel_without_the_interpreter_is_told_of_it(cli, tmp_path):
    (tmp_path / "k.py").write_text(USERS)
    (record,) = cli("+case=gemm", "case.m=16", "case.n=16", "kernel=k.py:gemm").records
    assert record["status"] == "error" and "add interpret=true" in record["reason"]


def test_a_triton_that_the_shim_does_not_fit_runs_float16_and_refuses_bfloat16(cli, tmp_path):
    (tmp_path / "k.py").write_text(
        USERS + "import backends.cpu.triton_shim as shim; triton.__version__ = '3.3.1'; shim.install_shim.cache_clear()"
    )
    result = cli("-m", "+case=gemm", "case.m=16", "case.n=16", "dtype=fp16,bf16", "kernel=k.py:gemm", "interpret=true")
    half, bfloat = result.records
    assert half["status"] == "pass" and "Triton 3.3.1 is installed" in str(half["warnings"])
    assert bfloat["status"] == "unavailable" and "gets bfloat16 wrong" in bfloat["reason"]


def test_the_interpreter_never_stands_for_an_accelerator(on_stand_in):
    assert on_stand_in("cuda", "+case=gemm", "interpret=true").statuses == ["unsupported"]
