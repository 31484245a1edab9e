"""Row-wise kernels whose forward pass is right, each with a backward pass of its own."""

import torch
import torch.nn.functional as F

from tests.zoo.references.activations import gelu, silu_and_mul, softmax
from tests.zoo.references.losses import cross_entropy
from tests.zoo.references.norms import add_rms_norm, layer_norm, rms_norm
from tests.zoo.references.parts import tiled_sum
from tests.zoo.references.positions import _angles, _rotated, rope
from tests.zoo.references.registry import case, right, wrong
from tests.zoo.registry import fresh_memory


class WithBackward(torch.autograd.Function):
    """`backward` takes the upstream gradient, the result and the inputs, as they are."""

    @staticmethod
    def forward(ctx, forward, backward, *inputs):
        out = forward(*inputs)
        ctx.gradients = backward
        ctx.save_for_backward(out, *inputs)
        return out

    @staticmethod
    def backward(ctx, grad):
        return None, None, *ctx.gradients(grad, *ctx.saved_tensors)


def in_float32(forward, backward, *inputs):
    return WithBackward.apply(forward, lambda *saved: backward(*(each.float() for each in saved)), *inputs)


def _norm_gradients(grad, x, weight, eps, projection=1.0, over_rows=lambda terms: terms.sum(0), rstd=None):
    grad, x, weight = grad.float(), x.float(), weight.float()
    rstd = (x.square().mean(-1, keepdim=True) + eps).rsqrt() if rstd is None else rstd
    unit, weighted = x * rstd, grad * weight
    along = (weighted * unit).mean(-1, keepdim=True) * projection
    return rstd * (weighted - unit * along), over_rows(grad * unit)


def _norm(x, weight, eps, backward=None, **changes):
    def usual(grad, out, x, weight):
        return _norm_gradients(grad, x, weight, eps, **changes)

    return WithBackward.apply(lambda x, weight: rms_norm(x, weight, eps), backward or usual, x, weight)


@right(rms_norm, grad=True)
@right(rms_norm, grad=True, dtype="float32")
def norm_backward(x, weight, eps):
    return _norm(x, weight, eps)


@right(rms_norm, grad=True, dtype="float32", rows=200, width=64)
def weight_gradient_by_atomics(x, weight, eps):
    return _norm(x, weight, eps, over_rows=lambda terms: tiled_sum(terms[torch.randperm(len(terms))].T, 1)[:, 0])


def _into_upstream(x, weight, eps):
    def backward(grad, out, x, weight):
        of_x, of_weight = _norm_gradients(grad, x, weight, eps)
        return grad.contiguous().copy_(of_x), of_weight

    return _norm(x, weight, eps, backward)


@right(rms_norm, grad=True, clobbers=["grad"])
def declares_that_it_reuses_the_upstream_gradient(x, weight, eps):
    return _into_upstream(x, weight, eps)


@wrong(rms_norm, grad=True)
def overwrites_the_upstream_gradient(x, weight, eps):
    return _into_upstream(x, weight, eps)


@wrong(rms_norm, grad=True)
def rstd_taken_as_constant(x, weight, eps):
    return _norm(x, weight, eps, projection=0.0)


@wrong(rms_norm, grad=True)
def other_eps_in_backward(x, weight, eps):
    return _norm(x, weight, eps, lambda grad, out, x, weight: _norm_gradients(grad, x, weight, 1e-5))


@wrong(rms_norm, grad=True)
def last_row_missing_from_grad_weight(x, weight, eps):
    return _norm(x, weight, eps, over_rows=lambda terms: terms[:-1].sum(0))


@wrong(rms_norm, grad=True, rows=70, width=64)
def grad_weight_from_the_first_block(x, weight, eps):
    return _norm(x, weight, eps, over_rows=lambda terms: terms[:32].sum(0))


@wrong(rms_norm, grad=True, rows=1024, width=32)
def grad_weight_summed_in_half(x, weight, eps):
    return _norm(x, weight, eps, over_rows=lambda terms: tiled_sum(terms.T, 1, x.dtype)[:, 0])


@wrong(rms_norm, grad=True)
def no_gradient_for_the_weight(x, weight, eps):
    return _norm(x, weight, eps, over_rows=lambda terms: None)


@wrong(rms_norm, grad=True, dtype="float32")
def grad_weight_in_bfloat16(x, weight, eps):
    return _norm(x, weight, eps, over_rows=lambda terms: terms.sum(0).bfloat16())


@wrong(rms_norm, grad=True)
def adds_into_empty_memory(x, weight, eps):
    return _norm(x, weight, eps, over_rows=lambda terms: fresh_memory(len(weight)).add_(terms.sum(0)))


_KEPT = {}


@wrong(rms_norm, grad=True)
def workspace_zeroed_only_once(x, weight, eps):
    total = _KEPT.setdefault(("workspace", len(weight)), torch.zeros(len(weight)))
    return _norm(x, weight, eps, over_rows=lambda terms: total.add_(terms.sum(0)).clone())


@wrong(rms_norm, grad=True)
def rstd_kept_in_a_global(x, weight, eps):
    _KEPT["rstd"] = (x.detach().float().square().mean(-1, keepdim=True) + eps).rsqrt()
    return _norm(x, weight, eps, lambda grad, out, x, weight: _norm_gradients(grad, x, weight, eps, rstd=_KEPT["rstd"]))


@wrong(rms_norm, grad=True)
def overwrites_the_saved_rstd(x, weight, eps):
    rstd = (x.detach().float().square().mean(-1, keepdim=True) + eps).rsqrt()

    def backward(grad, out, x, weight):
        gradients = _norm_gradients(grad, x, weight, eps, rstd=rstd)
        rstd.pow_(3)
        return gradients

    return _norm(x, weight, eps, backward)


@wrong(rms_norm, grad=True)
def upstream_taken_for_contiguous(x, weight, eps):
    def backward(grad, out, x, weight):
        return _norm_gradients(grad.as_strided(x.shape, (x.shape[1], 1)), x, weight, eps)

    return _norm(x, weight, eps, backward)


@wrong(rms_norm, grad=True)
def stride_of_zero_taken_for_contiguous(x, weight, eps):
    def backward(grad, out, x, weight):
        strides = grad.stride(0) or x.shape[1], grad.stride(1) or 1
        return _norm_gradients(grad.as_strided(x.shape, strides), x, weight, eps)

    return _norm(x, weight, eps, backward)


@wrong(rms_norm, grad=True)
def upstream_through_float16(x, weight, eps):
    return _norm(x, weight, eps, lambda grad, out, x, weight: _norm_gradients(grad.half(), x, weight, eps))


@wrong(rms_norm, grad=True)
def wrong_only_for_inference(x, weight, eps):
    return _norm(x, weight, eps) if x.requires_grad else rms_norm(x, weight, eps) * 1.05


def _layer_norm(x, weight, bias, eps, centred=1.0):
    def backward(grad, out, x, weight, bias):
        shifted = x - x.mean(-1, keepdim=True)
        of_x, of_weight = _norm_gradients(grad, shifted, weight, eps)
        return of_x - centred * of_x.mean(-1, keepdim=True), of_weight, grad.sum(0)

    return in_float32(lambda *inputs: layer_norm(*inputs, eps), backward, x, weight, bias)


@right(layer_norm, grad=True)
@right(layer_norm, grad=True, dtype="float16")
def layer_norm_backward(x, weight, bias, eps):
    return _layer_norm(x, weight, bias, eps)


@wrong(layer_norm, grad=True)
def mean_taken_as_constant(x, weight, bias, eps):
    return _layer_norm(x, weight, bias, eps, centred=0.0)


@right(add_rms_norm, grad=True)
def updates_in_place_under_autograd(x, residual, weight, eps):
    total = x.float() + residual.float()
    residual.copy_(total)
    x.copy_(_norm(total, weight.float(), eps))


@case({"x": ["rows", "width"], "residual": ["rows", "width"], "weight": ["width"]}, rows=12, width=96, eps=1e-6)
def add_then_norm(x, residual, weight, eps):
    total = x + residual
    return rms_norm(total, weight, eps), total


class AddThenNorm(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, residual, weight, eps, combine):
        ctx.set_materialize_grads(False)
        out, total = add_then_norm(x, residual, weight, eps)
        ctx.save_for_backward(total, weight)
        ctx.eps, ctx.combine = eps, combine
        return out, total

    @staticmethod
    def backward(ctx, grad, of_total):
        total, weight = ctx.saved_tensors
        of_x, of_weight = _norm_gradients(torch.zeros_like(total) if grad is None else grad, total, weight, ctx.eps)
        both = ctx.combine(of_x, of_total)
        return both, both, of_weight, None, None


@right(add_then_norm, grad=True)
def either_result_may_be_unused(x, residual, weight, eps):
    return AddThenNorm.apply(x, residual, weight, eps, lambda own, other: own if other is None else own + other)


@wrong(add_then_norm, grad=True)
def gradient_of_the_sum_dropped(x, residual, weight, eps):
    return AddThenNorm.apply(x, residual, weight, eps, lambda own, other: own)


@wrong(add_then_norm, grad=True)
def unused_sum_counted_twice(x, residual, weight, eps):
    return AddThenNorm.apply(x, residual, weight, eps, lambda own, other: own + (own if other is None else other))


@right(softmax, grad=True)
def softmax_backward_from_the_output(x):
    return in_float32(softmax, lambda grad, out, x: [out * (grad - (grad * out).sum(-1, keepdim=True))], x)


@wrong(softmax, grad=True)
def diagonal_of_the_jacobian_only(x):
    return in_float32(softmax, lambda grad, out, x: [grad * out * (1 - out)], x)


@wrong(softmax, grad=True)
def gradient_written_over_the_result(x):
    def backward(grad, out, x):
        grad, wide = grad.float(), out.float()
        return [out.data.copy_(wide * (grad - (grad * wide).sum(-1, keepdim=True)))]

    return WithBackward.apply(softmax, backward, x)


def _gated(x, slope):
    def backward(grad, out, x):
        gate, up = x.chunk(2, -1)
        return [torch.cat([grad * up * slope(gate, gate.sigmoid()), grad * gate * gate.sigmoid()], -1)]

    return in_float32(silu_and_mul, backward, x)


@right(silu_and_mul, grad=True)
@right(silu_and_mul, grad=True, dtype="float32")
def silu_backward(x):
    return _gated(x, lambda gate, s: gate * s * (1 - s) + s)


@wrong(silu_and_mul, grad=True)
def slope_is_the_sigmoid(x):
    return _gated(x, lambda gate, s: s)


@wrong(silu_and_mul, grad=True)
def slope_overflows_for_negative_gates(x):
    return _gated(x, lambda gate, s: s + gate * (-gate).exp() / (1 + (-gate).exp()).square())


@right(gelu, grad=True, dtype="float32")
def gelu_by_its_density(x):
    return in_float32(
        gelu, lambda grad, out, x: [grad * (torch.special.ndtr(x) + x * (-x * x / 2).exp() * 0.3989422804)], x
    )


@wrong(gelu, grad=True, dtype="float32")
def gelu_with_the_slope_of_its_approximation(x):
    return in_float32(gelu, lambda grad, out, x: [torch.ops.aten.gelu_backward(grad, x, approximate="tanh")], x)


@case({"x": ["rows", "width"]}, rows=9, width=70)
def relu(x):
    return F.relu(x)


@right(relu, grad=True)
def slope_of_one_at_zero(x):
    return in_float32(relu, lambda grad, out, x: [grad * (x >= 0)], x)


@wrong(relu, grad=True)
def slope_from_the_result(x):
    return in_float32(relu, lambda grad, out, x: [grad * (out >= 0)], x)


def _loss(logits, target, rows=None, ignored=0.0, smoothing=0.1, scaled=True):
    def backward(grad, out, logits):
        live = (target >= 0)[:, None]
        wanted = F.one_hot(target.clamp(min=0), logits.shape[1]) * (1 - smoothing) + smoothing / logits.shape[1]
        slopes = (logits.softmax(-1) - wanted) * torch.where(live, 1.0, ignored) / (rows or live.sum())
        return [slopes * grad if scaled else slopes]

    return in_float32(lambda logits: cross_entropy(logits, target), backward, logits)


@right(cross_entropy, grad=True)
@right(cross_entropy, grad=True, dtype="float32")
def softmax_minus_one_hot(logits, target):
    return _loss(logits, target)


@wrong(cross_entropy, grad=True)
def gradient_in_ignored_rows(logits, target):
    return _loss(logits, target, ignored=1e-3)


@wrong(cross_entropy, grad=True)
def mean_over_all_rows_in_backward(logits, target):
    return _loss(logits, target, rows=len(logits))


@wrong(cross_entropy, grad=True)
def upstream_taken_to_be_one(logits, target):
    return _loss(logits, target, scaled=False)


@wrong(cross_entropy, grad=True)
def no_smoothing_in_backward(logits, target):
    return _loss(logits, target, smoothing=0.0)


def _rope(x, positions, sign=-1, angles_in=torch.float32):
    def backward(grad, out, x):
        angles = _angles(positions, x.shape[-1]).to(angles_in).float()
        return [_rotated(grad, angles.cos(), sign * angles.sin())]

    return in_float32(lambda x: rope(x, positions), backward, x)


@right(rope, grad=True)
@right(rope, grad=True, dtype="float32")
def rotates_back(x, positions):
    return _rope(x, positions)


@wrong(rope, grad=True)
def rotates_the_same_way_again(x, positions):
    return _rope(x, positions, sign=1)


@wrong(rope, grad=True)
def angles_in_half_in_backward(x, positions):
    return _rope(x, positions, angles_in=torch.float16)
