"""What differs between generations of chips and releases of libraries, over stand-ins that enforce each contract."""

import pytest
import torch
import yaml

from backends.common.triton_launch import _decode_limits
from backends.cuda import faults as cuda_faults
from backends.jax import faults as jax_faults
from runner.config.peaks import PeakBook
from runner.reading.library import Library
from runner.standalone.autograd import _Loss
from runner.standalone.by_position import by_position
from tests.conftest import environment
from tests.jobs import make_job, run_job
from tests.standins import LIBRARIES

FP8, FNUZ, INT8 = ({"case": "scaled_gemm", "format": name} for name in ("fp8", "fp8_fnuz", "int8"))
WIDE = FP8 | {"dtype": "fp32"}
NORM, HALF_NORM = {"case": "rms_norm"}, {"case": "rms_norm", "dtype": "fp16"}
MERGE = {"case": "merge_attention", "lse_base": "2", "head_dim": 128, "tokens": 2}
WIDE_HEADS = {"case": "attention", "head_dim": 256, "q_len": 3, "kv_len": 5}
PAGES = {size: {"case": "paged_mqa_logits", "num_heads": 32, "block_size": size} for size in (32, 64, 128)}
# For a stand-in's variables and a kernel: the cases that it takes, and those that it refuses.
LIMITS = [
    ({"SM": "80"}, "torch", [], [FP8]),
    ({"SM": "90"}, "torch", [FP8, WIDE], [FNUZ, WIDE | {"bias": True}]),
    ({"GFX": "gfx942"}, "torch", [FNUZ], [FP8]),
    ({"SM": "80"}, "vllm", [INT8], [FP8]),
    ({"SM": "100"}, "vllm", [FP8], [INT8]),
    ({"SM": "75"}, "vllm", [HALF_NORM], [NORM]),
    (
        {},
        "flashinfer",
        [MERGE | {"num_heads": 64}, {"case": "gated_activation", "width": 7}],
        [MERGE | {"num_heads": 65}],
    ),
    ({"SM": "100"}, "flash_attn_4", [WIDE_HEADS], [WIDE_HEADS | {"head_dim": 160}]),
    ({"RELEASE": "2.6.1"}, "deep_gemm", [], [PAGES[32]]),
    ({"RELEASE": "2.8.0"}, "deep_gemm", [PAGES[32]], [PAGES[128]]),
    ({"RELEASE": "2.8.0", "SM": "120"}, "deep_gemm", [PAGES[64]], [PAGES[32]]),
]
KERNELS = """
import torch
from tests.standins.tensors import fp8_product

def faults_before_cublas(a, b):
    torch.cuda.fault("CUDA error: an illegal memory access was encountered")
    raise RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`")

def reads_the_device(a, b):
    return a @ b if len(a) == 9 or a.sum().item() else None

def on_hopper(a, b, a_scale, b_scale, out_dtype, promoted_every=128):
    return (fp8_product(a, b.T, promoted_every) * a_scale * b_scale.T).to(out_dtype)

def drops_a_term(a, b, a_scale, b_scale, out_dtype):
    return on_hopper(a[:, 1:], b[:, 1:], a_scale, b_scale, out_dtype)
"""
PROBLEM = """
import torch

class Model(torch.nn.Module):
    def forward(self, x):
        return x * 2

def get_inputs(): return [torch.randn(4, 8)]
def get_init_inputs(): return []
"""
SLOWER_WITH_TF32 = """
import torch

class ModelNew(torch.nn.Module):
    def forward(self, x):
        torch.cuda.queue_work(20 if torch.backends.cudnn.allow_tf32 else 0)
        return x + x
"""


@pytest.mark.slow
@pytest.mark.parametrize(("variables", "kernel", "taken", "refused"), LIMITS)
def test_a_library_is_called_only_with_what_it_takes_on_this_chip(
    on_stand_in, write, variables, kernel, taken, refused
):
    write("suite.yaml", yaml.safe_dump([*taken, *refused]))
    words = ["+suite=suite.yaml", f"kernel={kernel}", "task=perf", "perf.seconds=0.001"]
    variables = {f"STAND_IN_{name}": value for name, value in variables.items()}
    result = on_stand_in("rocm" if "STAND_IN_GFX" in variables else "cuda", *words, **variables)
    assert result.statuses == ["pass"] * len(taken) + ["unsupported"] * len(refused), result.out


@pytest.mark.slow
def test_a_record_has_each_librarys_release_and_an_old_one_keeps_its_limits(on_stand_in, write, tmp_path):
    releases = {"flashinfer-python": "0.6.1", "vllm": "0.36.0", "liger-kernel": "0.8.0", "fla-core": "0.6.2"}
    for name, release in releases.items():
        write(f"site/{name.replace('-', '_')}-{release}.dist-info/METADATA", f"Name: {name}\nVersion: {release}")
    path = environment(tmp_path / "site", LIBRARIES)["PYTHONPATH"]
    [record] = on_stand_in(
        "cuda", "+case=gated_activation", "case.width=7", "kernel=flashinfer", PYTHONPATH=path
    ).records
    assert record["status"] == "unsupported" and releases.items() <= record["env"].items() and "cudnn" in record["env"]


def test_our_triton_kernel_needs_sm80_for_bfloat16():
    with pytest.raises(NotImplementedError, match="sm80"):
        _decode_limits(make_job("paged_decode").shape, {"compute_capability": "7.5"}, None)


@pytest.mark.slow
def test_a_library_that_cannot_build_is_unavailable(on_stand_in):
    result = on_stand_in("cuda", "+case=rms_norm", "kernel=flashinfer", STAND_IN_WITHOUT_NVCC="1")
    assert result.statuses == ["unavailable"] and "install the CUDA toolkit" in result.out


@pytest.mark.slow
def test_the_default_decode_makes_cudnn_plan_for_no_length(on_stand_in):
    assert on_stand_in("cuda", "+case=paged_decode", "task=accuracy", STAND_IN_MOST_PLANS="0").statuses == ["pass"]


@pytest.mark.slow
def test_the_devices_own_fault_decides_over_the_next_librarys_error(on_stand_in, write):
    write("k.py", KERNELS)
    [record] = on_stand_in("cuda", "+case=gemm", "kernel=k.py:faults_before_cublas").records
    assert record["status"] == "crash" and "illegal memory access" in record["reason"]


@pytest.mark.parametrize(
    ("decode", "text", "found"),
    [
        (cuda_faults.decode, "kernel launch failed: cudaErrorIllegalAddress", ("crash", None)),
        (cuda_faults.decode, "cuDNN error: CUDNN_STATUS_EXECUTION_FAILED", ("crash", None)),
        (cuda_faults.decode, "Error building: nvcc -D__CUDA_NO_HALF\nk.cu(3): error: invalid argument type", None),
        (cuda_faults.decode, "Triton >= 3.4.0 on Hopper GPUs produces incorrect results for", ("unavailable", None)),
        (jax_faults.decode, "INTERNAL: Failed to launch: CUDA_ERROR_ILLEGAL_ADDRESS", ("crash", None)),
        (jax_faults.decode, "RESOURCE_EXHAUSTED: Ran out of memory in memory space vmem.", ("fail", "resources")),
        (jax_faults.decode, "RESOURCE_EXHAUSTED: Ran out of memory in memory space hbm.", ("oom", None)),
        (jax_faults.decode, "INTERNAL: Mosaic failed to compile TPU kernel: Bad lhs type", ("fail", "compile")),
    ],
)
def test_a_message_is_decoded(decode, text, found):
    assert ((fault := decode(text)) and (fault.status, fault.check)) == found


@pytest.mark.slow
def test_a_block_that_mosaic_refuses_fails_only_at_a_size_that_was_asked_for(cli, write):
    write("mine/backend/mosaic.yaml", "_target_: backends.cpu.backend.CpuBackend\nfaults: backends.jax.faults")
    refusal = "raise type('MosaicError', (Exception,), {})('Mosaic failed to compile TPU kernel: bad tiling')"
    write("k.py", f"def gemm(a, b):\n    if len(a) % 8:\n        {refusal}\n    return a @ b")
    words = ["-cd", "mine", "-m", "backend=mosaic", "+case=gemm", "case.m=8,12", "kernel=k.py:gemm", "task=accuracy"]
    whole, refused = cli(*words).latest
    assert (whole["status"], whole["accuracy"]["half_size_call"]) == ("pass", "declined")
    assert refused["accuracy"]["failed_checks"] == ["compile"]


@pytest.mark.slow
def test_a_failed_capture_does_not_reach_the_next_job(on_stand_in, write):
    write("k.py", KERNELS)
    words = ["-m", "+case=gemm", "case.m=8,9", "kernel=k.py:reads_the_device", "task=perf", "perf.graph=true"]
    assert on_stand_in("cuda", *words, "perf.seconds=0.01").statuses == ["inconclusive", "pass"]


@pytest.mark.slow
def test_a_benchmarks_own_rule_is_timed_under_torchs_default_flags(on_stand_in, write):
    write("1_Double.py", PROBLEM)
    write("solution.py", SLOWER_WITH_TF32)
    words = ["+case=1_Double.py", "kernel=solution.py", "perf.seconds=0.01"]
    [record] = [each for each in on_stand_in("cuda", *words).records if each["kernel"] != "reference"]
    assert record["benchmark"]["upstream_speedup"] < record["perf"]["speedup"] / 5, record["reason"]


@pytest.mark.slow
@pytest.mark.parametrize(("fields", "every"), [({"dtype": "fp32"}, 128), ({"k": 4096, "m": 4, "n": 16}, 4096)])
def test_hoppers_fp8_sums_have_a_precision_that_the_diagnosis_names(write, tmp_path, fields, every):
    write("k.py", KERNELS)
    keys = {"kernel": f"{tmp_path}/k.py:on_hopper", "options": {"promoted_every": every}}
    assert run_job("scaled_gemm", fields, **keys)["accuracy"]["precision_hint"] == ["fp8_accumulate"]
    assert run_job("scaled_gemm", fields, precision="fp8_accumulate", **keys)["status"] == "pass"
    wrong = run_job("scaled_gemm", fields, precision="fp8_accumulate", kernel=f"{tmp_path}/k.py:drops_a_term")
    assert wrong["status"] == "fail"


@pytest.mark.parametrize(
    ("chip", "format", "rate"),
    [
        ("h100", "fp8", 1979),
        ("h100", "int8", 1979),
        ("a100", "fp8", 312),
        ("b200", "nvfp4", 9000),
        ("mi300x", "fp8_fnuz", 2615),
    ],
)
def test_a_quantised_product_is_held_to_its_own_formats_rate(cli, chip, format, rate):
    [record] = cli("+case=scaled_gemm", f"case.format={format}", "task=plan", f"peaks.chip={chip}").records
    assert record["plan"]["peaks"]["tflops"] == rate


@pytest.mark.parametrize(
    ("name", "chip"),
    [
        ("NVIDIA L40", "l40"),
        ("NVIDIA L40S", "l40s"),
        ("NVIDIA H20-3e", "h20_3e"),
        ("NVIDIA RTX A6000", "rtx_a6000"),
        ("NVIDIA RTX PRO 6000 Blackwell Server Edition", "rtx_pro_6000"),
        ("NVIDIA GB10", "gb10"),
        ("TPU v4", "v4"),
    ],
)
def test_a_device_finds_its_peaks(name, chip):
    assert PeakBook.of(Library()).find(name, None).chip == chip


@pytest.mark.slow
def test_an_amd_chip_without_a_name_is_known_by_its_size(on_stand_in):
    variables = {"STAND_IN_GFX": "gfx942", "STAND_IN_NAME": "AMD Radeon Graphics", "STAND_IN_GIB": "191.98"}
    [record] = on_stand_in("rocm", "+case=gemm", "perf.seconds=0.01", **variables).records
    assert record["plan"]["peaks"]["chip"] == "mi300x" and "gfx942, 304 CUs" in record["env"]["device"]


@pytest.mark.slow
def test_a_file_may_use_torch_npu_at_import(on_stand_in, write):
    write("k.py", "import torch\nCORES = torch.npu.get_device_properties(0).cube_core_num\ndef double(x): return x + x")
    write("case.yaml", "reference: k.py:double\ninputs: {x: [4, 8]}\ndtype: fp32")
    result = on_stand_in("ascend", "+case=case.yaml", "kernel=k.py:double", "task=accuracy")
    assert result.statuses == ["pass"], result.err


def test_a_number_among_a_solutions_results_is_made_on_its_device():
    assert by_position(lambda x: (x, 2.0), ["x"])(torch.ones(1, device="meta"))[1].is_meta


def test_the_gradient_of_the_loss_is_not_made_on_the_device():
    assert _Loss.apply([], torch.ones(1, device="meta")).device.type == "cpu"
