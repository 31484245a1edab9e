"""A reference, and kernels for it. They import nothing from the runner."""

import torch


def rms_norm(x, weight, eps):
    wide = x.float()
    return (wide * torch.rsqrt(wide.square().mean(-1, keepdim=True) + eps) * weight).to(x.dtype)


def kernel(x, weight, eps):
    """Wrong: eps is added outside the square root."""
    wide = x.float()
    return (wide / (wide.square().mean(-1, keepdim=True).sqrt() + eps) * weight).to(x.dtype)


def fused(x, weight, eps):
    return torch.nn.functional.rms_norm(x, x.shape[1:], weight, eps)
