"""lse = log(e^a_lse + e^b_lse), and out = a × e^(a_lse − lse) + b × e^(b_lse − lse)"""

import math

import torch
from torch import Tensor


def reference(a: Tensor, a_lse: Tensor, b: Tensor, b_lse: Tensor, lse_base: str) -> tuple[Tensor, Tensor]:
    unit = math.log(2) if lse_base == "2" else 1.0
    logs = torch.stack([a_lse, b_lse], -1) * unit
    shares = logs.softmax(-1)
    return (a.float() * shares[..., :1] + b.float() * shares[..., 1:]).to(a.dtype), logs.logsumexp(-1) / unit


def make(tokens: int, num_heads: int, probe: str | None) -> dict[str, Tensor]:
    logs = 2 * torch.randn(2, tokens * num_heads)
    if probe == "empty":
        logs[0, 0::3], logs[1, 1::3] = -torch.inf, -torch.inf
    elif probe:
        logs += 300 * torch.randn(1 if probe == "large" else 2, tokens * num_heads)
    return dict(zip(("a_lse", "b_lse"), logs.view(2, tokens, num_heads), strict=True))
