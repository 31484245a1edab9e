from collections.abc import Iterator
from dataclasses import replace

import torch
from torch import Tensor

from runner.inputs.draw import BLEND, Draw, Inputs, Mistake, Probe, Tensors
from runner.numerics.formats import Arithmetic
from runner.ops.attention.shape import Attention
from runner.ops.common.softmax_probes import Recipe, softmax_probes, without_scale


def heads_first(shape: Attention, tensor: Tensor) -> Tensor:
    return tensor.transpose(1, 2) if shape.layout == "NHD" else tensor


def probes(shape: Attention, arithmetic: Arithmetic, blended: bool) -> list[Probe]:
    found = softmax_probes(shape, shape.kv_len, arithmetic, blended)
    if (shape.causal or shape.window) and not blended:
        found.append(Probe("masked_keys", note="when masked keys have overwhelming logits"))
    return found


def fill(shape: Attention, tensors: Tensors, draw: Draw) -> None:
    for tensor in tensors.values():
        draw.fill_normal(tensor)
    if not shape.kv_len:
        return
    recipe = Recipe(shape, shape.batch * shape.num_heads * shape.q_len, shape.kv_len, draw)
    if draw.probe.check in ("masked_keys", BLEND):
        positions = torch.arange(shape.kv_len - shape.q_len, shape.kv_len).repeat(shape.batch * shape.num_heads)
        recipe.make_masked_keys_loud(positions, shape.causal, shape.window)
    recipe.q.apply(heads_first(shape, tensors["q"]), shape.batch, shape.num_heads, shape.q_len)
    recipe.k.apply(heads_first(shape, tensors["k"]), shape.kv_len)
    recipe.v.apply(heads_first(shape, tensors["v"]), shape.kv_len)
    if shape.bias:
        tensors["bias"].mul_(recipe.bias_gain)


def mistakes(shape: Attention, tensors: Tensors) -> Iterator[Mistake]:
    if shape.bias:
        yield "bias added before scaling", shape, tensors | {"bias": tensors["bias"].double() * shape.softmax_scale}
        yield "no bias", replace(shape, bias=False), tensors
    if shape.causal and shape.q_len < shape.kv_len:
        front = {name: heads_first(shape, heads_first(shape, tensors[name])[:, :, : shape.q_len]) for name in "kv"}
        yield "a causal mask aligned to the top left", replace(shape, kv_len=shape.q_len), tensors | front
    if shape.window:
        yield "a window one key too wide", replace(shape, window=shape.window + 1), tensors
    yield from without_scale(shape, tensors)


INPUTS = Inputs(probes, fill, mirrored=("q", "k", "v"), mistakes=mistakes)
