"""A layer, and a version of it with a backward pass of its own."""

import torch
from torch import nn


def _gated_norm(x, gate):
    return nn.functional.rms_norm(x.float(), x.shape[-1:], eps=1e-6) * gate.float().sigmoid()


class GatedNorm(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.weight = nn.Parameter(torch.ones(width))

    def forward(self, x, gate):
        return (_gated_norm(x, gate) * self.weight).to(x.dtype)


class _Scale(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, weight):
        ctx.save_for_backward(x, weight)
        return x * weight

    @staticmethod
    def backward(ctx, grad):
        x, weight = ctx.saved_tensors
        return grad * weight, (grad * x)[:4].sum(0)  # wrong: only the first program's rows


class FusedGatedNorm(GatedNorm):
    def forward(self, x, gate):
        return _Scale.apply(_gated_norm(x, gate), self.weight).to(x.dtype)


def mlp(x, both):
    gate, up = (x @ both.T).chunk(2, -1)
    return torch.nn.functional.silu(gate) * up


mlp.prepare = lambda gate_proj_weight, up_proj_weight: {"both": torch.cat([gate_proj_weight, up_proj_weight])}
