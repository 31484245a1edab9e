"""out = a @ b + bias"""

import math
from functools import partial

import torch
from torch import Tensor

from runner.numerics.budget import Expected, common_gain
from runner.numerics.formats import Arithmetic
from runner.ops.builders.hand_derived import HandDefinition
from runner.ops.builders.shared import other_conventions
from runner.ops.draw import Draw, Probe, Tensors
from runner.ops.matmul.probes import fill_operands, matmul_probes
from runner.ops.matmul.reference import multiply
from runner.opspec.shape import Shape


def probes(shape: Shape, arithmetic: Arithmetic, blended: bool) -> list[Probe]:
    return matmul_probes(shape.m, shape.n, shape.k, arithmetic, blended)


def fill(shape: Shape, tensors: Tensors, draw: Draw) -> None:
    for a, b in zip(*_operands(shape, tensors), strict=True):
        fill_operands(a, dense := b.contiguous(), draw)
        if dense is not b:
            b.copy_(dense)
    if shape.bias:  # about as large as each column's smaller results, so that neither hides the other
        sizes = a.abs().float().mean(1).median() * b.abs().float().mean(0) * math.sqrt(shape.k) / 2
        limit = draw.arithmetic.largest / 16
        tensors["bias"].copy_((draw.randn(shape.n) * sizes).clamp(-limit, limit))


def expected(shape: Shape, tensors: Tensors, arithmetic: Arithmetic, device: str) -> dict[str, Expected]:
    lefts, rights = _operands(shape, tensors)
    if shape.bias:  # one more term of each sum
        lefts = torch.nn.functional.pad(lefts, (0, 1), value=1)
        rights = torch.cat([rights, tensors["bias"].expand(len(rights), 1, -1)], 1)
    return {
        "out": _matmuls(lefts, rights, arithmetic, device).mapped(lambda each: each.view(shape.outputs()["out"].dims))
    }


def gradients(
    shape: Shape, tensors: Tensors, results: object, upstream: Tensors, arithmetic: Arithmetic, device: str
) -> dict[str, Expected]:
    own, grad = arithmetic.for_gradient(shape.dtype, shape.result_dtype), upstream["out"].view(-1, shape.m, shape.n)
    a, b = _operands(shape, tensors)
    factors = {"a": (grad, b.mT), "b": (grad.mT, a) if shape.transpose_b else (a.mT, grad)}
    if shape.bias:
        factors["bias"] = grad.new_ones(1, 1, grad.numel() // shape.n), grad.view(1, -1, shape.n)
    return {
        name: _matmuls(*pair, own, device).mapped(partial(torch.reshape, shape=tensors[name].shape))
        for name, pair in factors.items()
    }


def _operands(shape: Shape, tensors: Tensors) -> tuple[Tensor, Tensor]:
    """Views [B, M, K] and [B, K, N]."""
    a, b = (tensors[name] if shape.batch_count else tensors[name][None] for name in "ab")
    return a, b.mT if shape.transpose_b else b


def _matmuls(a: Tensor, b: Tensor, arithmetic: Arithmetic, device: str) -> Expected:
    out = Expected.unjudged((*a.shape[:2], b.shape[2]), 0.0, common_gain(arithmetic, b.shape[1]))
    for matrices in zip(a, b, out.value, out.budget, strict=True):
        multiply(*matrices, arithmetic, device)
    return out


DEFINITION = HandDefinition(
    probes=probes,
    fill=fill,
    expected=expected,
    mistakes=other_conventions,
    gradients=gradients,
)
