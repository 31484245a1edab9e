"""The arithmetic behind the stand-ins for vLLM's, FlashInfer's and torch_npu's ops beside attention."""

import os

import torch
from torch.nn import functional

from tests.standins.tensors import need


def norm(x, weight, eps, offset=0):
    need(x.is_contiguous() and weight.dtype == x.dtype, "bad layout or dtype")
    need(x.dtype != torch.bfloat16 or os.environ.get("STAND_IN_SM") != "75", "Feature '.bf16' requires .target sm_80")
    return (functional.rms_norm(x.float(), weight.shape, eps=eps) * (weight.float() + offset)).to(x.dtype)


def add_norm(x, residual, weight, eps, offset=0):
    x.copy_(norm(residual.add_(x), weight, eps, offset))


def gated(x, curve=None):
    gate, up = x.float().chunk(2, -1)
    return ((functional.gelu(gate, approximate=curve) if curve else functional.silu(gate)) * up).to(x.dtype)


def rotate(positions, flat, head_size, table, is_neox):
    """In place."""
    need(positions.dtype == torch.int64, "positions must be int64")
    cos, sin = table[positions][:, None].float().chunk(2, -1)
    turned = flat.view(len(positions), -1, head_size)[..., : table.shape[1]]
    a, b = turned.chunk(2, -1) if is_neox else (turned[..., 0::2], turned[..., 1::2])
    for target, values in ((a, a * cos - b * sin), (b, b * cos + a * sin)):
        target.copy_(values)
    return flat


def merge(a, a_lse, b, b_lse):
    share = (a_lse - b_lse).sigmoid()[..., None]
    return (a * share + b * (b_lse - a_lse).sigmoid()[..., None]).to(a.dtype), a_lse.logaddexp(b_lse)


def store(cache, slots, rows):
    cache.flatten(0, 1)[slots[slots >= 0]] = rows[slots >= 0].to(cache.dtype)


def route(scores, top_k, renormalize, groups, top_groups, scale, bias, by_two):
    choice = (scores if bias is None else scores + bias).unflatten(1, (groups, -1))
    worth = choice.topk(2).values.sum(-1) if by_two else choice.amax(-1)
    dropped = worth.argsort(descending=True).argsort() >= top_groups
    ids = choice.masked_fill(dropped[..., None], -torch.inf).flatten(1).topk(top_k).indices
    weights = scores.gather(1, ids)
    return scale * (weights / weights.sum(-1, keepdim=True) if renormalize else weights), ids.int()


def quantise(x, amax, dtype):
    """`amax` has one value for each block."""
    largest = 127 if dtype == torch.int8 else 448
    scale = amax.float() / largest
    values = (x.float().unflatten(1, (scale.shape[1], -1)) / scale[..., None]).nan_to_num(0).clamp(-largest, largest)
    return (values.round() if dtype == torch.int8 else values).flatten(1).to(dtype), scale
