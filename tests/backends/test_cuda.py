import os

import pytest

from backends.cuda import faults
from tests.conftest import environment
from tests.jobs import run_job
from tests.standins import LIBRARIES

pytestmark = pytest.mark.slow

FAULTING = """
import os, sys, torch

def gemm(a, b):
    if len(a) == 96:
        torch.cuda.fault("CUDA error: an illegal memory access was encountered")
    if len(a) == 97:
        raise torch.cuda.OutOfMemoryError("CUDA out of memory. Tried to allocate 80 GiB")
    if len(a) == 98:
        print("coredump: Detected an exception of type CUDBG_EXCEPTION_WARP_OUT_OF_RANGE_ADDRESS (5)", file=sys.stderr)
        os.abort()
    return a @ b
"""


def test_device_faults_cost_one_job_each(on_stand_in, tmp_path):
    (tmp_path / "k.py").write_text(FAULTING)
    result = on_stand_in("cuda", "-m", "+case=gemm", "case.m=96,97,98,99", "kernel=k.py:gemm", "task=accuracy")
    assert result.statuses == ["crash", "oom", "crash", "pass"]
    assert "CUDA error 700" in result.records[0]["reason"]
    assert "a warp accessed shared or local memory out of range" in result.records[2]["reason"]
    assert result.records[3]["env"]["compute_capability"] == "9.0"


@pytest.mark.parametrize(
    ("text", "status"),
    [
        ("CUDA error: device-side assert triggered", "crash"),
        ("Triton Error [CUDA]: misaligned address", "crash"),
        ("CUDA error: invalid configuration argument", "error"),
        ("CUDA error: out of memory", "oom"),
        ("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`", "oom"),
        ("CUDA error: CUBLAS_STATUS_EXECUTION_FAILED when calling `cublasGemmEx`", "crash"),
        ("BatchDecodeWithPagedKVCache failed with error an illegal memory access was encountered", "crash"),
    ],
)
def test_errors_that_poison_the_context_are_crashes(text, status):
    assert faults.decode(text).status == status


def test_a_kernels_own_words_are_not_decoded():
    assert faults.decode("invalid argument: tile must be even") is None


def test_flash_attn_and_flashinfer_decode(on_stand_in):
    words = [
        "+case=paged_decode",
        "case.block_size=256",
        "case.context_len=[300,256,17,1]",
        "case.scale=0.2",
        "case.num_heads=10",
    ]
    result = on_stand_in(
        "cuda", "-m", *words, "kernel=flash_attn,flash_attn_3,flash_attn_4,flashinfer", "task=accuracy"
    )
    assert result.statuses == ["pass"] * 4, result.out
    assert [record["skip_checks"] for record in result.records] == [[], ["nan_padding"], ["nan_padding"], []]


@pytest.mark.parametrize("kernel", ["flash_attn", "flash_attn_3", "flash_attn_4", "sdpa"])
def test_attention_adapters_pass_each_option(on_stand_in, kernel):
    words = [
        "+case=attention",
        "case.q_len=1,33",
        "case.kv_len=33",
        "case.causal=true,false",
        "case.window=null,9",
        "case.layout=NHD",
    ]
    result = on_stand_in(
        "cuda",
        "-m",
        *words,
        f"kernel={kernel}",
        f"case.return_lse={kernel != 'sdpa'}",
        "task=perf",
        "perf.seconds=0.01",
    )
    assert result.statuses == ["pass"] * 8, result.out


@pytest.mark.parametrize(
    ("implementation", "status"), [("math", "pass"), ("flash", "pass"), ("cudnn", "unsupported"), ("x", "unsupported")]
)
def test_sdpas_implementation_can_be_chosen(implementation, status):
    fields = {"causal": True, "q_len": 40, "bias": True}
    assert run_job("attention", fields, kernel="sdpa", options={"implementation": implementation})["status"] == status


@pytest.mark.parametrize(
    ("kernel", "fields", "words"),
    [
        ("flash_attn", {}, "multiple of 256"),
        ("flash_attn", {"block_size": 256, "scale": -1}, "positive scale"),
        ("flash_attn_3", {"head_dim": 20}, "multiple of 8"),
        ("flashinfer", {"head_dim": 96}, "head_dim"),
        ("flashinfer", {"context_len": 0}, "not empty"),
    ],
)
def test_documented_limits_are_checked_with_no_device(kernel, fields, words):
    record = run_job("paged_decode", fields, backend="cuda", kernel=kernel, task="plan")
    assert record["status"] == "unsupported" and words in record["reason"]


def test_a_missing_library_says_what_to_install(on_stand_in, tmp_path):
    (tmp_path / "absent").mkdir()
    for name in ("flash_attn", "flashinfer", "deep_gemm"):
        (tmp_path / "absent" / f"{name}.py").write_text(f"raise ModuleNotFoundError(name={name!r})")
    path = environment(tmp_path / "absent")["PYTHONPATH"]
    result = on_stand_in("cuda", "-m", "+case=paged_decode", "kernel=flash_attn,flashinfer", PYTHONPATH=path)
    assert (
        result.status == 3 and "pip install flash-attn" in result.out and "pip install flashinfer-python" in result.out
    )


OVERRUNS_SHARED_MEMORY = """
import os

def gemm(a, b):
    if len(a) == 96 and "STAND_IN_FINDINGS" in os.environ:
        assert a.storage_offset() == 0, "guard bands would hide an overrun from the tool"
        with open(os.environ["STAND_IN_FINDINGS"], "a") as log:
            log.write("========= Invalid __shared__ read of size 4 bytes\\n=========     at schedule+0x70\\n")
    return a @ b
"""


@pytest.mark.parametrize("tool", ["memcheck", "racecheck"])
def test_the_sanitizers_findings_go_into_the_record(on_stand_in, tmp_path, tool):
    (tmp_path / "k.py").write_text(OVERRUNS_SHARED_MEMORY)
    path = f"{LIBRARIES.parent / 'bin'}{os.pathsep}{os.environ['PATH']}"
    found, clean = on_stand_in(
        "cuda", "-m", "+case=gemm", "case.m=96,97", "kernel=k.py:gemm", f"sanitize={tool}", PATH=path
    ).records
    assert found["sanitizer"] == {
        "tool": tool,
        "findings": ["Invalid __shared__ read of size 4 bytes, at schedule+0x70"],
    }
    assert (found["status"], found["perf"]) == ("fail", None) and "Invalid __shared__ read" in found["reason"]
    assert (clean["status"], clean["sanitizer"]["findings"]) == ("pass", [])


def test_a_job_that_could_not_be_sanitized_does_not_pass(on_stand_in, cli):
    result = on_stand_in("cuda", "+case=gemm", "sanitize=memcheck", PATH="", CUDA_HOME="nowhere")
    assert result.statuses == ["unavailable"] and "CUDA toolkit" in result.out
    assert cli("+case=gemm", "sanitize=memcheck").statuses == ["unavailable"]


@pytest.mark.slow
def test_flash_attn_offers_its_backward_pass(on_stand_in):
    sizes = ["case.batch=1", "case.q_len=16", "case.kv_len=16", "case.causal=true", "perf.seconds=0.01"]
    [record] = on_stand_in("cuda", "+case=attention", "kernel=flash_attn", "grad=true", *sizes).records
    assert record["status"] == "pass" and record["perf"]["backward_ms"] > 0, record["reason"]


def test_flashinfers_plain_kernel_is_refused_for_a_group_that_a_release_lacks():
    keys = {"backend": "cuda", "kernel": "flashinfer", "task": "plan", "options": {"tensor_cores": False}}
    assert run_job("paged_decode", {"num_heads": 12}, **keys)["status"] == "unsupported"


def test_with_only_flash_attention_4_the_other_name_says_so(on_stand_in, write, tmp_path):
    write("only_4/flash_attn/cute.py", "")
    path = environment(tmp_path / "only_4")["PYTHONPATH"]
    result = on_stand_in("cuda", "+case=attention", "kernel=flash_attn", PYTHONPATH=path)
    assert result.statuses == ["unavailable"] and "kernel=flash_attn_4" in result.out


@pytest.mark.parametrize(
    ("words", "launched"),
    [
        (["+case=grouped_gemm"], ["_grouped_mm"]),
        (["+case=gemm", "case.out_dtype=fp32"], ["mm"]),
        (["+case=attention", "case.causal=true"], ["scaled_dot_product_attention"]),
    ],
)
def test_the_default_kernels_launch_only_the_librarys_own(on_stand_in, words, launched):
    [record] = on_stand_in("cuda", *words, "perf.timer=profiler", "perf.seconds=0.01").records
    assert record["status"] == "pass" and list(record["perf"]["kernels_ms"]) == launched, record["reason"]


FLAGS = """
import torch

def sets_tf32(a, b):
    torch.backends.cuda.matmul.allow_tf32 = True
    return a @ b

def as_torch_leaves_it(a, b):
    assert torch.backends.cuda.matmul.allow_bf16_reduced_precision_reduction
    assert torch.get_float32_matmul_precision() == "highest"
    return a @ b
"""


def test_tf32_is_off_unless_the_kernel_sets_it_and_a_baselines_flags_stay_its_own(command, stand_in_config, write):
    write("k.py", FLAGS)
    words = ["-m", "+case=gemm", "kernel=k.py:sets_tf32,k.py:as_torch_leaves_it", "baseline=torch", "perf.seconds=0.01"]
    env = environment(TORCH_ALLOW_TF32_CUBLAS_OVERRIDE="1")
    records = command("--config-dir", stand_in_config, "backend=cuda", *words, env=env).records
    found = {record["kernel"]: (record["status"], record["env"]["tf32"]) for record in records}
    assert found == {
        "torch": ("pass", False),
        "k.py:sets_tf32": ("pass", True),
        "k.py:as_torch_leaves_it": ("pass", False),
    }
    assert sum("speedup" in record["perf"] for record in records) == 2


def test_a_record_has_the_driver_and_the_libraries(on_stand_in, write, tmp_path):
    write("bin/nvidia-smi", '#!/bin/sh\n[ "$1" = --id=GPU-0-0-0-0 ] && echo "580.65.06, 700.00, 1980"')
    write("site/flash_attn_4-4.0.0b43.dist-info/METADATA", "Name: flash-attn-4\nVersion: 4.0.0b43")
    (tmp_path / "bin" / "nvidia-smi").chmod(0o755)
    paths = {
        "PATH": f"{tmp_path / 'bin'}:{os.environ['PATH']}",
        "PYTHONPATH": environment(tmp_path / "site")["PYTHONPATH"],
    }
    [record] = on_stand_in("cuda", "+case=gemm", "task=accuracy", **paths).records
    wanted = {"driver": "580.65.06", "power_limit_w": "700.00", "uuid": "0-0-0-0", "flash-attn-4": "4.0.0b43"}
    assert wanted.items() <= record["env"].items()
