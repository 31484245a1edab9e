"""For each token: dt = softplus(delta + delta_bias), h ← e^(dt × A) × h + dt × B × u, out = (C·h + D × u) × silu(z)"""

import torch
from torch import Tensor
from torch.nn.functional import silu, softplus


def reference(
    u: Tensor,
    delta: Tensor,
    A: Tensor,
    B: Tensor,
    C: Tensor,
    D: Tensor,
    z: Tensor,
    delta_bias: Tensor,
    initial_state: Tensor,
) -> tuple[Tensor, Tensor]:
    dt = softplus(delta.float() + delta_bias[:, None])
    kept, added = (dt[:, :, None] * A[..., None]).exp(), (dt * u.float())[:, :, None] * B.float()[:, None]
    states = [initial_state]
    for factor, term in zip(kept.unbind(-1), added.unbind(-1), strict=True):
        states.append(states[-1] * factor + term)
    read = (torch.stack(states[1:], -1) * C.float()[:, None]).sum(2)
    return ((read + D[:, None] * u.float()) * silu(z.float())).to(u.dtype), states[-1]


def make(batch: int, channels: int, seq_len: int, probe: str | None) -> dict[str, Tensor]:
    return {"delta": torch.randn(batch, channels, seq_len) * (60 if probe else 1)}
