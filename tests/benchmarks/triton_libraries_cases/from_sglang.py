"""SGLang's own kernels and launch code, without the rest of SGLang."""

from importlib import import_module

from stand_ins import bare

OPS = "sglang.kernels.ops"
bare("sglang", "sglang.kernels", OPS, f"{OPS}.layernorm", f"{OPS}.attention", f"{OPS}.attention.linear", "sglang.srt")
bare("sglang.srt.rocm_muse_spark")


def rms_norm(x, weight, eps):
    return import_module(f"{OPS}.layernorm.rmsnorm_fp32").rmsnorm_fp32(x, weight, eps)


def row_sums(x):
    return import_module("sglang.srt.rocm_muse_spark.triton_sum").triton_sum(x)


def delta_rule_gates(log_rate, a, b, bias):
    decay, beta = import_module(f"{OPS}.attention.linear.fused_gdn_gating").fused_gdn_gating(log_rate, a, b, bias)
    return decay[0], beta[0].to(b.dtype)
