"""torch's own fused operators."""

import torch
from torch import Tensor
from torch.nn import functional

from backends.common.limits import Rule, at_least, sm
from backends.libraries.adapter import Library, fp8_sums
from runner.core.kernel import Facts
from runner.opspec.shape import Shape

library = Library("torch", "pip install torch")


@library()
def softmax(x: Tensor) -> Tensor:
    return x.softmax(-1)


@library("not one_plus_weight")
def rms_norm(x: Tensor, weight: Tensor, eps: float) -> Tensor:
    return functional.rms_norm(x, weight.shape, weight, eps)


@library("not one_plus_weight")
def add_rms_norm(x: Tensor, residual: Tensor, weight: Tensor, eps: float) -> tuple[Tensor, Tensor]:
    return rms_norm(total := x + residual, weight, eps), total


@library("not one_plus_weight")
def layer_norm(x: Tensor, weight: Tensor, bias: Tensor, eps: float) -> Tensor:
    return functional.layer_norm(x, weight.shape, weight, bias, eps)


@library()
def cross_entropy(logits: Tensor, target: Tensor, ignore_index: int, label_smoothing: float) -> Tensor:
    return functional.cross_entropy(
        logits.float(), target, ignore_index=ignore_index, reduction="none", label_smoothing=label_smoothing
    )


@library()
def causal_conv1d(
    x: Tensor, weight: Tensor, bias: Tensor, initial_state: Tensor, activation: str
) -> tuple[Tensor, Tensor]:
    history = torch.cat([initial_state, x], -1)
    out = functional.conv1d(history, weight[:, None], bias, groups=len(weight))
    return functional.silu(out) if activation == "silu" else out, history[..., x.shape[-1] :]


def _scaled_mm_limits(shape: Shape, device_facts: Facts) -> list[Rule]:
    facts = device_facts or {}
    if not sm(facts) and "hip" not in facts:
        return []
    own_codes = facts.get("fp8", "float8_e4m3fn")
    return [
        at_least(facts, 89),
        (not facts.get("architecture", "").startswith(("gfx90", "gfx10", "gfx11")), "a GPU that has FP8"),
        (shape["codes"] == own_codes, f"{own_codes} on this GPU"),
        (not shape.values["bias"] or shape.result_dtype != "float32", "a half-precision result if there is a bias"),
    ]


@library(
    "format in ['fp8', 'fp8_fnuz']",
    "granularity != 'block'",
    "k % 16 == 0 and n % 16 == 0",
    on_device=_scaled_mm_limits,
    precision=fp8_sums,
)
def scaled_gemm(
    a: Tensor, b: Tensor, a_scale: Tensor, b_scale: Tensor, bias: Tensor | None, out_dtype: torch.dtype
) -> Tensor:
    return torch._scaled_mm(a, b.T, a_scale, b_scale.view(1, -1), bias, out_dtype=out_dtype)
