"""FlashInfer's kernels for the ops beside attention."""

from typing import Any

from torch import Tensor

from backends.common.limits import Rule, is_older
from backends.libraries.adapter import HALF, Library, whole_table
from backends.libraries.vllm import ACTIVATIONS
from runner.core.kernel import Facts
from runner.opspec.shape import Shape

library = Library("flashinfer", "pip install flashinfer-python")


@library("dtype == 'float32'")
def softmax(x: Tensor) -> Tensor:
    return library["sampling"].softmax(x)


@library(HALF)
def rms_norm(x: Tensor, weight: Tensor, eps: float, one_plus_weight: bool, out: Tensor) -> None:
    getattr(library["norm"], "gemma_rmsnorm" if one_plus_weight else "rmsnorm")(x, weight, eps, out=out)


@library(HALF)
def add_rms_norm(x: Tensor, residual: Tensor, weight: Tensor, eps: float, one_plus_weight: bool) -> None:
    getattr(library["norm"], f"{'gemma_' * one_plus_weight}fused_add_rmsnorm")(x, residual, weight, eps)


@library(
    "dtype == 'bfloat16'",
    "not one_plus_weight",
    prepare=lambda weight, bias: {"weight": weight.float(), "bias": bias.float()},
)
def layer_norm(x: Tensor, weight: Tensor, bias: Tensor, eps: float) -> Tensor:
    return library["norm"].layernorm(x, weight, bias, eps)


def _activation_limits(shape: Shape, device_facts: Facts) -> list[Rule]:
    is_old = is_older(device_facts, "flashinfer-python", (0, 7, 8))
    return [(shape.width % 8 == 0 or not is_old, "a width that is a multiple of 8, or release 0.7.8")]


@library(HALF, "activation != 'gpt_oss' and gate == 'first'", on_device=_activation_limits)
def gated_activation(x: Tensor, activation: str, out: Tensor) -> None:
    getattr(library["activation"], ACTIVATIONS[activation])(x, out=out)


@library()
def top_k(x: Tensor, k: int, sorted: bool) -> Any:
    return library["topk"].top_k(x, k, sorted=sorted)


@library(HALF, "head_dim in [64, 128, 256, 512]", prepare=whole_table)
def rope(q: Tensor, k: Tensor, positions: Tensor, table: Tensor, style: str) -> None:
    rotate = library["rope"].apply_rope_with_cos_sin_cache_inplace
    rotate(positions, q.flatten(1), k.flatten(1), q.shape[-1], table, style == "neox")


# One block of at most 1,024 threads takes all heads, with a thread for 8 channels and at most 32 for a head.
@library(HALF, "lse_base == '2'", "head_dim in [64, 128, 256, 512]", "num_heads * min(head_dim // 8, 32) <= 1024")
def merge_attention(a: Tensor, a_lse: Tensor, b: Tensor, b_lse: Tensor) -> Any:
    return library["cascade"].merge_state(a, a_lse, b, b_lse)
