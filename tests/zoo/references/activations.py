import math

import torch
import torch.nn.functional as F

from tests.zoo.references.parts import serial_sum, through, tiled_sum
from tests.zoo.references.registry import case, right, wrong

SIZES = {"rows": 24, "width": 500}
LOG2E = math.log2(math.e)


@case({"x": ["rows", "2*width"]}, **SIZES)
def silu_and_mul(x):
    half = x.shape[-1] // 2
    return F.silu(x[..., :half]) * x[..., half:]


@right(silu_and_mul)
@right(silu_and_mul, dtype="float32")
def silu_by_division(x):
    gate, up = x.float().chunk(2, -1)
    return (gate / (1 + torch.exp2(-gate * LOG2E)) * up).to(x.dtype)


@right(silu_and_mul, dtype="float16")
def silu_in_half(x):
    gate, up = x.chunk(2, -1)
    return gate * torch.sigmoid(gate) * up


@wrong(silu_and_mul)
def gate_and_up_swapped(x):
    up, gate = x.chunk(2, -1)
    return F.silu(gate) * up


@wrong(silu_and_mul)
def sigmoid_overflows(x):
    gate, up = x.float().chunk(2, -1)
    return (gate * gate.exp() / (1 + gate.exp()) * up).to(x.dtype)


@wrong(silu_and_mul)
def gate_clamped(x):
    gate, up = x.chunk(2, -1)
    return F.silu(gate.clamp(max=7)) * up


@wrong(silu_and_mul)
def silu_through_float16(x):
    gate, up = x.half().chunk(2, -1)
    return (F.silu(gate).float() * up).to(x.dtype)


@case({"x": ["rows", "width"]}, **SIZES)
def gelu(x):
    return F.gelu(x)


@right(gelu)
@right(gelu, dtype="float32")
def gelu_by_erf(x):
    return (0.5 * x.float() * (1 + torch.erf(x.float() / math.sqrt(2)))).to(x.dtype)


@right(gelu, dtype="float32")
def gelu_by_erfc(x):
    return 0.5 * x * torch.erfc(-x * math.sqrt(0.5))


@wrong(gelu, dtype="float32")
def tanh_form_for_erf(x):
    return F.gelu(x, approximate="tanh")


@wrong(gelu)
def sigmoid_form_for_erf(x):
    return (x.float() * torch.sigmoid(1.702 * x.float())).to(x.dtype)


@wrong(gelu, dtype="float32")
def short_constant(x):
    return 0.5 * x * (1 + torch.erf(x * 0.707))


@case({"x": ["rows", "2*width"]}, limit=7.0, **SIZES)
def clamped_swiglu(x, limit):
    gate, up = x[..., ::2].clamp(max=limit), x[..., 1::2].clamp(-limit, limit)
    return (up + 1) * (gate * torch.sigmoid(1.702 * gate))


@right(clamped_swiglu)
def swiglu_in_float32(x, limit):
    return clamped_swiglu(x.float(), limit).to(x.dtype)


@wrong(clamped_swiglu)
def gate_clamped_on_both_sides(x, limit):
    return clamped_swiglu(x.clamp(min=-limit), limit)


@wrong(clamped_swiglu)
def up_clamped_after_the_add(x, limit):
    gate = x[..., ::2].clamp(max=limit)
    return (x[..., 1::2] + 1).clamp(-limit, limit) * (gate * torch.sigmoid(1.702 * gate))


@case({"x": ["rows", "width"]}, **SIZES)
def softmax(x):
    return torch.softmax(x, -1)


@right(softmax)
@right(softmax, dtype="float32")
def online_softmax(x, lowest=-3e38):
    top, total = torch.full((len(x), 1), lowest), 0
    for part in x.float().split(64, -1):
        new_top = torch.maximum(top, part.amax(-1, keepdim=True))
        total, top = total * (top - new_top).exp() + (part - new_top).exp().sum(-1, keepdim=True), new_top
    return ((x.float() - top).exp() / total).to(x.dtype)


@wrong(softmax)
def nan_after_a_masked_tile(x):
    return online_softmax(x, -torch.inf)


@right(softmax, dtype="float32")
def base_two_softmax(x):
    terms = torch.exp2(x * LOG2E - x.amax(-1, keepdim=True) * LOG2E)
    return terms * (1 / serial_sum(terms))


@right(softmax)
@right(softmax, dtype="float16")
def softmax_in_half(x):
    terms = (x - x.amax(-1, keepdim=True)).exp()
    return terms / terms.sum(-1, keepdim=True)


@wrong(softmax)
def no_maximum(x):
    return (x.float().exp() / x.float().exp().sum(-1, keepdim=True)).to(x.dtype)


@wrong(softmax)
def maximum_starts_at_zero(x):
    terms = (x.float() - x.amax(-1, keepdim=True).clamp(min=0)).exp()
    return (terms / terms.sum(-1, keepdim=True)).to(x.dtype)


@wrong(softmax)
def padded_with_zeros(x):
    return F.pad(x, (0, 12)).softmax(-1)[:, :-12]


@wrong(softmax)
def maximum_of_the_first_tile(x):
    terms = (x.float() - x[:, :256].amax(-1, keepdim=True)).exp()
    return (terms / terms.sum(-1, keepdim=True)).to(x.dtype)


@wrong(softmax)
def half_denominator_sum(x):
    terms = (x.float() - x.amax(-1, keepdim=True)).exp()
    return (terms / tiled_sum(terms, 1, x.dtype)).to(x.dtype)


@wrong(softmax, dtype="float32")
def exponentials_through_half(x):
    terms = through((x - x.amax(-1, keepdim=True)).exp(), torch.float16)
    return terms / terms.sum(-1, keepdim=True)


@case({"x": ["rows", "width"]}, dtype="float32", **SIZES)
def softplus(x):
    return F.softplus(x)


@right(softplus)
def softplus_without_a_branch(x):
    return x.clamp(min=0) + torch.log1p((-x.abs()).exp())


@wrong(softplus)
def softplus_without_a_threshold(x):
    return torch.log1p(x.exp())


@wrong(softplus)
def low_threshold(x):
    return F.softplus(x, threshold=8)
