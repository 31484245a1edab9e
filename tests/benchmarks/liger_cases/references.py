import torch
import torch.nn.functional as F


def rms_norm(x, weight, eps):
    wide = x.float()
    return (wide * torch.rsqrt(wide.square().mean(-1, keepdim=True) + eps)).to(x.dtype) * weight


def layer_norm(x, weight, bias, eps):
    return F.layer_norm(x, x.shape[-1:], weight, bias, eps)


def softmax(x):
    return x.softmax(-1)


def swiglu(gate, up):
    return F.silu(gate) * up
