"""out[t] = activation(Σ weight[j] × x[t − taps + 1 + j] + bias), where the state holds the inputs before the first."""

import torch
from torch import Tensor


def reference(x: Tensor, weight: Tensor, bias: Tensor, initial_state: Tensor, activation: str) -> tuple[Tensor, Tensor]:
    history, length = torch.cat([initial_state, x], -1), x.shape[-1]
    taps = torch.stack([history[..., tap : tap + length] for tap in range(weight.shape[1])], -1)
    out = (taps.float() * weight.float()[:, None]).sum(-1) + bias.float()[:, None]
    return (torch.nn.functional.silu(out) if activation == "silu" else out).to(x.dtype), history[..., length:]
