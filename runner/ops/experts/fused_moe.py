"""out[t] = Σ weights[t, j] × w2[e] @ gated_activation(w1[e] @ x[t]), with e = ids[t, j]"""

import torch
from torch import Tensor

from runner.ops.rowwise import gated_activation


def reference(x: Tensor, w1: Tensor, w2: Tensor, weights: Tensor, ids: Tensor, activation: str, gate: str) -> Tensor:
    out = torch.zeros_like(x, dtype=torch.float32)
    for expert in ids.unique().tolist():
        tokens, places = (ids == expert).nonzero(as_tuple=True)
        inner = gated_activation.reference(x[tokens].float() @ w1[expert].float().T, activation, gate)
        out = out.index_add(0, tokens, inner @ w2[expert].float().T * weights[tokens, places, None])
    return out.to(x.dtype)


def make(tokens: int, num_experts: int, top_k: int, probe: str | None) -> dict[str, Tensor]:
    liking = torch.rand(tokens, num_experts)
    if probe == "empty":
        liking[:, ::2] -= 1
    elif probe:
        liking = liking + torch.arange(num_experts)
    return {"ids": liking.topk(top_k).indices}
