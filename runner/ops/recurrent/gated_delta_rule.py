"""For each token: S ← S × e^g, then S ← S + k ⊗ beta × (v − kᵀS), and out = scale × qᵀS"""

import torch
from torch import Tensor


def reference(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    g: Tensor,
    beta: Tensor,
    initial_state: Tensor,
    scale: float,
    state_layout: str,
    decay: str,
) -> tuple[Tensor, Tensor]:
    state, outs = initial_state if state_layout == "kv" else initial_state.mT, []
    steps = (
        each.float().unsqueeze(-2).unbind(1)
        for each in (q, k, v, beta[..., None], (g.exp() if decay == "log" else g)[..., None])
    )
    for query, key, value, rate, kept in zip(*steps, strict=True):
        state = state * kept
        state = state + key.mT @ (rate * (value - key @ state))
        outs.append(query @ state)
    return (torch.stack(outs, 1).squeeze(-2) * scale).to(v.dtype), state if state_layout == "kv" else state.mT


def make(batch: int, seq_len: int, num_heads: int, head_dim: int, decay: str, probe: str | None) -> dict[str, Tensor]:
    """Draws unit keys, a beta below 1 and a decay, without which the state could grow without end."""
    k, noise = torch.randn(batch, seq_len, num_heads, head_dim), torch.randn(2, batch, seq_len, num_heads)
    g = torch.nn.functional.logsigmoid(noise[0] + 2) * {None: 1, "forgets": 100, "remembers": 0}[probe]
    return {"k": k / k.norm(dim=-1, keepdim=True), "g": g if decay == "log" else g.exp(), "beta": noise[1].sigmoid()}
