"""Kernels whose forward pass is right, each with a backward pass of its own."""

import torch

from tests.zoo.references.activations import silu_and_mul, softmax
from tests.zoo.references.attention import _masked, _scores, causal_attention
from tests.zoo.references.norms import rms_norm
from tests.zoo.references.parts import tiled_sum
from tests.zoo.references.registry import right, wrong


class WithBackward(torch.autograd.Function):
    @staticmethod
    def forward(ctx, forward, backward, *inputs):
        out = forward(*inputs)
        ctx.gradients = backward
        ctx.save_for_backward(out, *inputs)
        return out

    @staticmethod
    def backward(ctx, grad):
        gradients = ctx.gradients(*(each.float() for each in (grad, *ctx.saved_tensors)))
        return None, None, *(each.to(grad.dtype) for each in gradients)


def _norm(x, weight, eps, projection=1.0, backward_eps=None, over_rows=lambda terms: terms.sum(0)):
    def backward(grad, out, x, weight):
        rstd = (x.square().mean(-1, keepdim=True) + (backward_eps or eps)).rsqrt()
        unit, weighted = x * rstd, grad * weight
        along = (weighted * unit).mean(-1, keepdim=True) * projection
        return rstd * (weighted - unit * along), over_rows(grad * unit)

    return WithBackward.apply(lambda x, weight: rms_norm(x, weight, eps), backward, x, weight)


@right(rms_norm, grad=True)
@right(rms_norm, grad=True, dtype="float32")
def norm_backward(x, weight, eps):
    return _norm(x, weight, eps)


@wrong(rms_norm, grad=True)
def rstd_taken_as_constant(x, weight, eps):
    return _norm(x, weight, eps, projection=0.0)


@wrong(rms_norm, grad=True)
def other_eps_in_backward(x, weight, eps):
    return _norm(x, weight, eps, backward_eps=1e-5)


@wrong(rms_norm, grad=True)
def last_row_missing_from_grad_weight(x, weight, eps):
    return _norm(x, weight, eps, over_rows=lambda terms: terms[:-1].sum(0))


@wrong(rms_norm, grad=True, rows=1024, width=32)
def grad_weight_summed_in_half(x, weight, eps):
    return _norm(x, weight, eps, over_rows=lambda terms: tiled_sum(terms.T, 1, x.dtype)[:, 0])


@right(softmax, grad=True)
def softmax_backward_from_the_output(x):
    return WithBackward.apply(softmax, lambda grad, out, x: [out * (grad - (grad * out).sum(-1, keepdim=True))], x)


@wrong(softmax, grad=True)
def diagonal_of_the_jacobian_only(x):
    return WithBackward.apply(softmax, lambda grad, out, x: [grad * out * (1 - out)], x)


def _gated(x, slope):
    def backward(grad, out, x):
        gate, up = x.chunk(2, -1)
        return [torch.cat([grad * up * slope(gate, gate.sigmoid()), grad * gate * gate.sigmoid()], -1)]

    return WithBackward.apply(silu_and_mul, backward, x)


@right(silu_and_mul, grad=True)
@right(silu_and_mul, grad=True, dtype="float32")
def silu_backward(x):
    return _gated(x, lambda gate, s: gate * s * (1 - s) + s)


@wrong(silu_and_mul, grad=True)
def slope_is_the_sigmoid(x):
    return _gated(x, lambda gate, s: s)


def _attention(q, k, v, ahead=0, k_scale=1.0):
    dtype = q.dtype

    def backward(grad, out, q, k, v):
        weights = (_masked(_scores(q, k), ahead=ahead) - _masked(_scores(q, k)).logsumexp(-1, keepdim=True)).exp()
        slopes = (weights * (grad @ v.mT - (grad * out).sum(-1, keepdim=True))).to(dtype).float() * q.shape[-1] ** -0.5
        return slopes @ k, slopes.mT @ q * k_scale, weights.to(dtype).float().mT @ grad

    return WithBackward.apply(causal_attention, backward, q, k, v)


@right(causal_attention, grad=True)
def flash_backward(q, k, v):
    return _attention(q, k, v)


@wrong(causal_attention, grad=True)
def diagonal_masked_in_backward(q, k, v):
    return _attention(q, k, v, ahead=-1)


@wrong(causal_attention, grad=True)
def grad_k_slightly_scaled(q, k, v):
    return _attention(q, k, v, k_scale=1.03)
