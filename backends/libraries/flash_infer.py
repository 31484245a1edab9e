"""FlashInfer's kernels for the ops beside attention."""

from typing import Any

from torch import Tensor

from backends.libraries.adapter import HALF, Library, whole_table
from backends.libraries.vllm import ACTIVATIONS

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


@library(HALF, "activation != 'gpt_oss' and gate == 'first'", "width % 8 == 0")
def gated_activation(x: Tensor, activation: str, out: Tensor) -> None:
    getattr(library["activation"], ACTIVATIONS[activation])(x, out=out)


@library()
def top_k(x: Tensor, k: int, sorted: bool) -> Any:
    return library["topk"].top_k(x, k, sorted=sorted)


@library(HALF, "head_dim in [64, 128, 256, 512]", prepare=whole_table)
def rope(q: Tensor, k: Tensor, positions: Tensor, table: Tensor, style: str) -> None:
    rotate = library["rope"].apply_rope_with_cos_sin_cache_inplace
    rotate(positions, q.flatten(1), k.flatten(1), q.shape[-1], table, style == "neox")


@library(HALF, "lse_base == '2'", "head_dim in [64, 128, 256, 512]")
def merge_attention(a: Tensor, a_lse: Tensor, b: Tensor, b_lse: Tensor) -> Any:
    return library["cascade"].merge_state(a, a_lse, b, b_lse)
