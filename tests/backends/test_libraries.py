"""The adapters of the ops that have a plain reference: Liger's and fla's real kernels, and the others' stand-ins."""

import pytest
import yaml

from tests.jobs import make_job, run_job

pytestmark = pytest.mark.slow

DEEPSEEK = {"scoring": "sigmoid", "bias": True, "expert_groups": 4, "top_groups": 2, "routed_scale": 2.5}
GEMMA, INT8 = {"one_plus_weight": True}, {"format": "int8"}
ON_STAND_INS = {
    ("cuda", "vllm"): [
        *("rms_norm", "add_rms_norm", "rope", "merge_attention", "moe_routing", "fused_moe"),
        ("gated_activation", {"activation": "gelu_tanh"}),
        ("rope", {"style": "interleaved", "rotary_dim": 32}),
        *[("kv_cache_write", fields) for fields in ({}, {"kv_dtype": "fp8"})],
        ("moe_routing", DEEPSEEK),
        ("quantize", {"least_amax": 1 / 512}),
        ("quantize", {"granularity": "block", "scale_rounding": "up"}),
        *[("quantize", {"least_amax": 0} | fields) for fields in (INT8, {"granularity": "tensor"})],
        ("scaled_gemm", {"bias": True}),
        ("w4a16_gemm", {"n": 128}),
    ],
    ("cuda", "flashinfer"): [
        *("rms_norm", "layer_norm", "gated_activation", "top_k", "rope"),
        *[("rms_norm", GEMMA), ("add_rms_norm", GEMMA), ("softmax", {"dtype": "fp32"})],
        ("merge_attention", {"lse_base": "2"}),
    ],
    ("cuda", "flash_attn"): [
        ("varlen_attention", {"causal": True, "window": 7, "softcap": 2.0, "past_tokens": 9}),
        ("attention", {"q_len": 9, "softcap": 2.0, "alibi": True}),
        ("paged_decode", {"block_size": 256, "softcap": 2.0}),
    ],
    ("ascend", "torch_npu"): [
        *("rms_norm", "add_rms_norm", "gated_activation", "cross_entropy", "kv_cache_write"),
        *[("rms_norm", GEMMA), ("gated_activation", {"activation": "gelu"}), ("rope", {"style": "interleaved"})],
        *[("moe_routing", DEEPSEEK), ("quantize", INT8 | {"least_amax": 0}), ("scaled_gemm", INT8)],
    ],
}
INTERPRETED = [
    *(("liger", op, {}) for op in ("softmax", "rms_norm", "layer_norm", "gated_activation", "rope")),
    ("liger", "add_rms_norm", GEMMA),
    ("liger", "cross_entropy", {"label_smoothing": 0.1, "softcap": 3.0}),
    *(("fla", op, {"rows": 2, "width": 40}) for op in ("rms_norm", "layer_norm")),
    ("fla", "causal_conv1d", {"batch": 1, "channels": 4, "seq_len": 5}),
    ("fla_recurrent", "gated_delta_rule", {"batch": 1, "num_heads": 1, "seq_len": 3, "state_layout": "vk"}),
]


@pytest.mark.parametrize(("backend", "kernel"), ON_STAND_INS)
def test_each_adapter_passes_over_its_stand_in(on_stand_in, write, backend, kernel):
    pairs = [(each, {}) if isinstance(each, str) else each for each in ON_STAND_INS[backend, kernel]]
    write("suite.yaml", yaml.safe_dump([{"case": op, **fields} for op, fields in pairs]))
    # Names and layouts show in a few calls.
    result = on_stand_in(backend, "+suite=suite.yaml", f"kernel={kernel}", "task=perf", "perf.seconds=0.001")
    assert result.statuses == ["pass"] * len(pairs), result.out


@pytest.mark.extra("liger_kernel", "fla", "triton")
def test_the_real_triton_libraries_agree_with_the_references(isolated):
    # This makes torch import Triton in the worker, before any job asks for the interpreter.
    assert isolated(make_job("cross_entropy", kernel="torch"))["status"] == "pass"
    for kernel, op, fields in INTERPRETED:
        record = isolated(make_job(op, fields, kernel=kernel))
        assert record["status"] == "pass", (kernel, op, record["reason"])


@pytest.mark.parametrize(
    "op", ["softmax", "rms_norm", "add_rms_norm", "layer_norm", "cross_entropy", "causal_conv1d", "scaled_gemm"]
)
def test_torchs_fused_operator_agrees_with_the_reference(op):
    record = run_job(op, kernel="torch")
    assert record["status"] == "pass", record["reason"]


def test_a_convention_that_a_library_lacks_is_refused_in_a_plan():
    record = run_job("merge_attention", backend="cuda", kernel="flashinfer", task="plan")
    assert record["status"] == "unsupported" and "lse_base == '2'" in record["reason"]
