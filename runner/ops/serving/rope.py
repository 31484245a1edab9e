"""Each pair (a, b) of the first rotary_dim channels turns by the angle position × theta^(−2i / rotary_dim)."""

import torch
from torch import Tensor

USUAL_POSITIONS = 4096


def reference(q: Tensor, k: Tensor, positions: Tensor, theta: float, rotary_dim: int, style: str) -> None:
    pairs = torch.arange(0, rotary_dim, 2, dtype=torch.float32, device=q.device)
    angles = positions.float()[:, None, None] * theta ** (-pairs / rotary_dim)
    cos, sin = angles.cos(), angles.sin()
    half, end = rotary_dim // 2, rotary_dim
    first, second = (slice(half), slice(half, end)) if style == "neox" else (slice(0, end, 2), slice(1, end, 2))
    for x in (q, k):
        a, b = (x[..., part].to(torch.float32, copy=True) for part in (first, second))
        x[..., first], x[..., second] = a * cos - b * sin, b * cos + a * sin


def make(tokens: int, max_position: int, probe: str | None) -> dict[str, Tensor]:
    positions = torch.randint(min(max_position, USUAL_POSITIONS), (tokens,))
    if probe == "far":
        positions = max_position - 1 - positions + positions.min()
    return {"positions": positions * (torch.arange(tokens) % 2) if probe == "start" else positions}
