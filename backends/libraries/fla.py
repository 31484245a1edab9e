"""flash-linear-attention's kernels."""

from typing import Any

import torch
from torch import Tensor

from backends.libraries.adapter import HALF, Library

library = Library("fla", "pip install 'fla-core>=0.6.2'", is_triton=True)


@library("not one_plus_weight", "width <= 16384")
def rms_norm(x: Tensor, weight: Tensor, eps: float) -> Tensor:
    return library["modules.norm.layernorm"].rms_norm(x, weight, None, eps=eps)


@library("not one_plus_weight", "width <= 16384")
def layer_norm(x: Tensor, weight: Tensor, bias: Tensor, eps: float) -> Tensor:
    return library["modules.norm.layernorm"].layer_norm(x, weight, bias, eps=eps)


def _channels_last(x: Tensor, initial_state: Tensor) -> dict[str, Tensor]:
    """Its state has one more input than the convolution needs."""
    return {"x": x.mT.contiguous(), "initial_state": torch.nn.functional.pad(initial_state, (1, 0))}


@library(prepare=_channels_last)
def causal_conv1d(
    x: Tensor, weight: Tensor, bias: Tensor, initial_state: Tensor, activation: str
) -> tuple[Tensor, Tensor]:
    function, own = library["modules.causal_conv1d.ops"].causal_conv1d, "silu" if activation == "silu" else None
    out, state = function(x, weight, bias, initial_state=initial_state, output_final_state=True, activation=own)
    return out.mT, state[..., 1:]


def _delta_rule(name: str, *rules: str) -> Any:
    @library("decay == 'log'", "head_dim <= 256", *rules)
    def run(
        q: Tensor, k: Tensor, v: Tensor, g: Tensor, beta: Tensor, initial_state: Tensor, scale: float, state_layout: str
    ) -> Any:
        state = {"initial_state": initial_state, "output_final_state": True, "state_v_first": state_layout == "vk"}
        return getattr(library["ops.gated_delta_rule"], name)(q, k, v, g=g, beta=beta, scale=scale, **state)

    return run


gated_delta_rule = _delta_rule("chunk_gated_delta_rule", HALF)
recurrent_gated_delta_rule = _delta_rule("fused_recurrent_gated_delta_rule")
