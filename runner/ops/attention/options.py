"""What softcap, ALiBi, sinks and an FP8 cache add to the inputs of an attention op."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import torch
from torch import Tensor

from runner.numerics.formats import E4M3, Arithmetic, coarsest
from runner.ops.attention.softmax_reference import Softmax
from runner.ops.builders.shared import ShapeMistake
from runner.ops.draw import Draw, Probe, Tensors
from runner.opspec.shape import Shape

SINK_RISES = (12.0, -12.0, 3.0, 100.0)  # over the LSE of plain scores


def option_probes(shape: Shape, blended: bool) -> list[Probe]:
    return [Probe("sinks", "when sinks take all, much or none of the weight")] if shape.sinks and not blended else []


@contextmanager
def drawing(shape: Shape, tensors: Tensors, draw: Draw, names: tuple[str, str], keys: int) -> Iterator[Tensors]:
    """Gives the tensors to draw K and V into. Afterwards it quantises those, and fills the options' own inputs."""
    wide = {name: torch.empty_like(tensors[name], dtype=tensors["q"].dtype) for name in names if shape.kv_dtype}
    yield tensors | wide
    for name, values in wide.items():
        largest = max(abs(float(end)) for end in values.aminmax()) if values.numel() else 0.0
        # Never 1 or a power of two, and not the same for K and V.
        scale = tensors[f"{name[0]}_scale"].fill_((largest or 1.0) / E4M3.largest * (1.1 if name[0] == "k" else 1.7))
        for source, target in zip(values.split(1024), tensors[name].split(1024), strict=True):
            target.copy_(source.float() / scale)
    heads = torch.arange(shape.num_heads)
    if shape.alibi:  # the usual ones, in another order after the first draw
        slopes = 2.0 ** (-8 * (heads + 1) / shape.num_heads)
        tensors["alibi_slopes"].copy_(slopes[draw.randperm(len(heads))] if draw.number else slopes)
    if shape.sinks:  # about as much weight as all keys together
        rises = torch.tensor(SINK_RISES)[heads % len(SINK_RISES)] if draw.probe.check == "sinks" else 0
        tensors["sinks"].copy_(math.log(max(1, keys)) + draw.randn(len(heads)) + rises)


def dequantised(rows: Tensor, tensors: Tensors, name: str) -> Tensor:
    """Applies the scale of K or of V, as `name` says."""
    scale = tensors.get(f"{name[0]}_scale")
    return rows if scale is None else rows.double() * scale.to(rows.device).double()


def softmax_of(shape: Shape, tensors: Tensors, arithmetic: Arithmetic, keys: str) -> Softmax:
    if shape.kv_dtype:  # a kernel may round the dequantised values to the case's dtype
        arithmetic = replace(arithmetic, operands=coarsest(arithmetic.operands, arithmetic.storage))
    k = dequantised(tensors[keys], tensors, keys) if arithmetic.int8_qk else tensors[keys]
    softmax = Softmax.of(arithmetic, shape.softmax_scale, tensors["q"], k)
    return replace(softmax, softcap=shape.softcap, shifts_bias=bool(shape.alibi))


def option_mistakes(shape: Shape, tensors: Tensors) -> Iterator[ShapeMistake]:
    if shape.softcap:
        yield "no softcap", shape.changed(softcap=None), tensors
        yield "a softcap before the scale", shape.changed(softcap=shape.softcap * abs(shape.softmax_scale)), tensors
    if shape.sinks:
        yield "no sinks", shape, tensors | {"sinks": tensors["sinks"] - 1e4}
        yield "sinks times the scale", shape, tensors | {"sinks": tensors["sinks"] * shape.softmax_scale}
        for count in (2, 3, 4, 8):
            yield f"each sink counted {count} times", shape, tensors | {"sinks": tensors["sinks"] + math.log(count)}
    if shape.alibi:
        for words, factor in (
            ("no ALiBi", 0),
            ("ALiBi of the wrong sign", -1),
            ("ALiBi times the scale", shape.softmax_scale),
        ):
            yield words, shape, tensors | {"alibi_slopes": tensors["alibi_slopes"] * factor}
    if shape.kv_dtype:
        yield (
            "k_scale and v_scale swapped",
            shape,
            tensors | {"k_scale": tensors["v_scale"], "v_scale": tensors["k_scale"]},
        )
        yield "k_scale used for V too", shape, tensors | {"v_scale": tensors["k_scale"]}
        yield "no k_scale", shape, tensors | {"k_scale": torch.ones(1)}
    if shape.window:
        yield "a window one key too wide", shape.changed(window=shape.window + 1), tensors
