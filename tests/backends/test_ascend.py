import ast
import importlib.util
import os
import zipfile

import pytest
import torch
import yaml

from backends.ascend import faults
from tests.jobs import run_job
from tests.standins import LIBRARIES

pytestmark = pytest.mark.slow

DECODERS = ["npu_fused_infer_attention_score", "npu_incre_flash_attention", "_npu_paged_attention"]
OTHER_OPERATORS = """grouped_matmul rms_norm gemma_rms_norm add_rms_norm swiglu gelu_mul cross_entropy_loss mrope
    scatter_pa_kv_cache moe_gating_top_k dynamic_quant quant_matmul"""
AI_CORE_FAULT = (
    "ACL stream synchronize failed, error code:507015\nEZ9999: The DDR address of the MTE instruction is out of range"
)
FAULTING = f"""
import torch

def gemm(a, b):
    if len(a) == 96:
        torch.npu.fault({AI_CORE_FAULT!r})
    return a @ b
"""


def test_each_decode_operator_passes_and_is_compared(on_stand_in):
    kernels = "kernel=" + ",".join(["default", *DECODERS[1:]])
    result = on_stand_in("ascend", "-m", "+case=paged_decode", "case.context_len=[300,0,17,128]", kernels)
    assert [(record["kernel"], record["status"]) for record in result.records] == [(name, "pass") for name in DECODERS]
    assert "stand-in" in result.out and "Median ms by kernel" in result.out


def test_prefill_and_the_matrix_products_pass(on_stand_in, tmp_path):
    cases = [
        {"case": "attention", "layout": "NHD", "scale": 0.3},
        {"case": "attention", "causal": True, "q_len": 33, "return_lse": True},
        {"case": "attention", "causal": True, "q_len": 1},
        {"case": "attention", "causal": True, "window": 9, "q_len": 1},
        {"case": "attention", "causal": True, "window": 9, "kv_len": 50},
        {"case": "attention", "bias": True, "scale": 0.3},
        {"case": "attention", "bias": True, "causal": True, "layout": "NHD", "kv_len": 150},
        {"case": "grouped_gemm", "group_sizes": [100, 0, 27, 1]},
        "gemm",
    ]
    (tmp_path / "suite.yaml").write_text(yaml.safe_dump(cases))
    result = on_stand_in("ascend", "+suite=suite.yaml", "task=accuracy")
    assert result.statuses == ["pass"] * len(cases), result.out
    assert {record["kernel"] for record in result.records} == {DECODERS[0], "npu_grouped_matmul", "torch"}


@pytest.mark.parametrize(
    ("case", "fields", "words"),
    [
        ("paged_decode", {"dtype": "fp32"}, "bfloat16 or float16"),
        ("paged_decode", {"block_size": 24}, "multiple of 16"),
        ("paged_decode", {"block_size": 1024}, "at most 512"),
        ("paged_decode", {"num_heads": 130}, "at most 64 query heads"),
        ("paged_decode", {"context_len": 262145}, "at most 262144"),
        ("paged_decode", {"strided": True}, "contiguous"),
        ("attention", {"head_dim": 72}, "multiple of 16"),
        ("grouped_gemm", {"num_groups": 1025}, "at most 1024"),
    ],
)
def test_documented_limits_are_checked_with_no_device(case, fields, words):
    record = run_job(case, fields, backend="ascend", task="plan")
    assert record["status"] == "unsupported" and words in record["reason"]


def test_a_sticky_fault_costs_one_job_and_is_decoded(on_stand_in, tmp_path):
    (tmp_path / "k.py").write_text(FAULTING)
    result = on_stand_in("ascend", "-m", "+case=gemm", "case.m=96,97", "kernel=k.py:gemm", "task=accuracy")
    assert result.statuses == ["crash", "pass"]
    assert "507015: AI Core exception, such as an out-of-range address" in result.records[0]["reason"]
    assert "MTE instruction" in result.records[0]["reason"]


@pytest.mark.parametrize(
    ("text", "status", "words"),
    [
        ("npuSynchronizeDevice, error code is 507057", "crash", "local overrun"),
        ("error code is 161002 ... runtime result = 507035", "crash", "vector core exception"),
        ("error code is 507123", "crash", "507123"),
        ("error code is 207001", "oom", "out of memory"),
        ("NPU out of memory. Tried to allocate 2 GiB", "oom", "out of memory"),
        ("call aclnnX failed, error code is 161002", "error", "argument is invalid"),
    ],
)
def test_error_codes_are_decoded(text, status, words):
    fault = faults.decode(text)
    assert fault.status == status and words in fault.meaning


def test_a_number_in_a_kernels_own_message_is_no_error_code():
    assert faults.decode("index 507015 is out of range") is None


def test_a_missing_device_or_library_says_what_to_get(on_stand_in):
    no_npu = on_stand_in("ascend", "+case=gemm", ASCEND_RT_VISIBLE_DEVICES="none")
    assert no_npu.status == 3 and "npu-smi" in no_npu.out
    no_atb = on_stand_in("ascend", "+case=paged_decode", "kernel=_npu_paged_attention", STAND_IN_WITHOUT_NNAL="1")
    assert no_atb.statuses == ["unavailable"] and "NNAL" in no_atb.out


@pytest.mark.skipif(bool(importlib.util.find_spec("torch_npu")), reason="needs a machine without an Ascend NPU")
def test_without_torch_npu_the_plan_is_shown_and_no_figures(cli):
    result = cli("+case=qwen3_b256", "backend=ascend")
    [record] = result.records
    assert (result.status, record["status"], record["perf"], record["accuracy"]) == (3, "unavailable", None, None)
    assert "pip install" in result.out and "k_cache [16386, 128, 1, 128]" in result.out
    assert "python -m runner +case=qwen3_b256 backend=cpu" in result.out and "device" not in record["env"]


@pytest.mark.skipif(not os.environ.get("TORCH_NPU_WHEEL"), reason="set TORCH_NPU_WHEEL to a downloaded torch_npu wheel")
@pytest.mark.parametrize("operator", [*DECODERS[:2], *(f"npu_{name}" for name in OTHER_OPERATORS.split())])
def test_the_stand_in_takes_only_what_the_real_schema_does(operator):
    """Our calls pass the stand-in, so they fit the real operator too."""
    with zipfile.ZipFile(os.environ["TORCH_NPU_WHEEL"]) as wheel:
        lines = wheel.read("torch_npu/csrc/aten/npu_native_functions_by_codegen.yaml").decode().splitlines()
    text = next(line.partition("func: ")[2] for line in lines if f"func: {operator}(" in line)
    real = torch._C.parse_schema(text).arguments
    tree = ast.parse((LIBRARIES / "torch_npu.py").read_text())
    ours = next(node.args for node in tree.body if getattr(node, "name", "") == operator)

    assert [each.arg for each in ours.args] == [each.name for each in real if not each.kwarg_only]
    defaults = {
        each.arg: ast.literal_eval(value) for each, value in zip(ours.kwonlyargs, ours.kw_defaults, strict=True)
    }
    assert defaults.items() <= {each.name: each.default_value for each in real if each.kwarg_only}.items()
    kinds = {each.name: str(each.type) for each in real}
    assert all(kinds[name] == "Optional[List[int]]" for name in defaults if name.startswith("actual_seq"))


@pytest.mark.parametrize(
    ("kernel", "head_dim", "block_size", "status"),
    [
        *[
            (DECODERS[2], 128, 128, "planned"),
            (DECODERS[2], 128, 256, "unsupported"),
            (DECODERS[2], 256, 256, "planned"),
        ],
        *[
            (DECODERS[2], 576, 128, "planned"),
            (DECODERS[2], 576, 256, "unsupported"),
            (DECODERS[1], 64, 1024, "unsupported"),
        ],
    ],
)
def test_pages_that_the_vendor_refuses_are_refused_in_a_plan(kernel, head_dim, block_size, status):
    fields = {"head_dim": head_dim, "block_size": block_size}
    assert run_job("paged_decode", fields, backend="ascend", kernel=kernel, task="plan")["status"] == status


def test_a_device_that_does_not_open_is_unavailable_and_one_that_does_gives_its_versions(on_stand_in, write):
    env = on_stand_in("ascend", "+case=gemm", "task=accuracy").records[0]["env"]
    assert (env["cann"], env["driver"], env["has_nan"]) == ("stand-in CANN", "stand-in DRIVER", True)
    write("refuses-0", "SetDevice failed, error code is 507033")
    result = on_stand_in("ascend", "+case=gemm")
    assert result.statuses == ["unavailable"] and "507033" in result.out


READS_PAST_ITS_INPUT = """
def gemm(a, b):
    past = a.as_strided((1,), (1,), a.storage_offset() + a.numel())
    return a @ b + past.nan_to_num(0)  # as a device without NaN reads it
"""


def test_where_nan_becomes_zero_a_stray_read_meets_huge_numbers(on_stand_in, write):
    write("k.py", READS_PAST_ITS_INPUT)
    words = ["+case=gemm", "kernel=k.py:gemm", "task=accuracy"]
    [record] = on_stand_in("ascend", *words, INF_NAN_MODE_FORCE_DISABLE="1").records
    assert record["accuracy"]["failed_checks"] == ["guard_bands"] and "turns NaN into 0" in record["warnings"][0]
