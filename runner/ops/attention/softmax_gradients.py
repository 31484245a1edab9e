"""The gradients of softmax attention in float64, with their error budgets, for one tile of query rows.

With weights P, upstream gradient G and result O:  dP = G Vᵀ,  δ = Σ G O,  dS = P (dP − δ),
and then  dQ = scale dS K,  dK = scale dSᵀ Q  and  dV = Pᵀ G.

A kernel may make P again from the scores and a float32 LSE, and round P, dP, dS and partial sums to the case's dtype.
It may take δ from the rounded O, as flash attention does, so δ may be off by what the budget of O allows. These errors
add in quadrature over the keys or the rows.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from runner.numerics.budget import REACH, Expected, accumulation, common_gain, with_result_rounding
from runner.numerics.formats import FLOAT32, INT8_ROUNDOFF, Arithmetic
from runner.ops.attention.softmax_reference import LEAST_LOG_WEIGHT, Softmax, weight_drift

# Errors are squared in float32. These keep the squares out of its slow subnormal range.
LEAST_ERROR, LEAST_ROW = 1e-13, 1e-5


class Gradient(NamedTuple):
    """Each part can be summed over tiles."""

    value: Tensor
    squares: Tensor  # of the errors that are independent of each other
    bound: Tensor  # the errors that may all have one sign

    @classmethod
    def zeros(cls, dims: torch.Size) -> "Gradient":
        return cls(*(torch.zeros(dims, dtype=torch.float64) for _ in range(3)))

    def expected(self, arithmetic: Arithmetic, terms: int) -> Expected:
        total, one = self.value.abs(), torch.ones(())
        # The weights, their gradients, partial sums and an operand are each rounded.
        relative = 4 * _unit(arithmetic) + accumulation(arithmetic, one * terms, one, 0 * one)
        budget = with_result_rounding(arithmetic, total, self.squares.sqrt() + self.bound + relative * total)
        gain = common_gain(arithmetic, terms)
        return Expected(self.value, budget.float(), gain and 2 * gain)


def attention_gradients(
    softmax: Softmax,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    visible: Tensor | None,
    bias: Tensor | None,
    out: Expected,
    upstream: Tensor,
    terms: int,
) -> dict[str, Gradient]:
    """The arguments are those of `Softmax.attend`, and its result. No sum has more than `terms` terms."""
    arithmetic, one = softmax.arithmetic, torch.ones(())
    unit, least = _unit(arithmetic), max(arithmetic.storage.underflow_error, arithmetic.operands.underflow_error)
    weights, weight_errors = _weights(softmax, q, k, visible, bias)
    summing = float(accumulation(arithmetic, one * terms, one, 0 * one))
    p, grad = weights.float(), upstream.double()
    highest = p + weight_errors
    weight_errors.add_(p, alpha=math.hypot(REACH * unit * 3**0.5, summing))

    # Errors are in units of each row's size, as upstream gradients may be tiny or large.
    v_squared = v.float().square()
    size = (grad.square() @ v_squared.amax(-2, keepdim=True).double().mT).sqrt_().clamp_(min=1e-100)
    slopes, delta = grad @ v.double().mT, (grad * out.value).sum(-1, keepdim=True)
    largest = v_squared.amax(-2, keepdim=True).double().clamp_(min=1e-100)
    terms_squared = (grad.square() * largest / size.square()).float() @ (v_squared / largest).float().mT
    rounding = REACH * math.hypot(unit, FLOAT32.unit_roundoff * math.sqrt(v.shape[-1] + 4))
    slope_errors = (slopes / size).float().square_().add_(terms_squared).mul_(rounding**2)
    # Flash attention takes δ from the rounded result, so the error of δ does not cancel with that of dP.
    delta_error = (grad * out.budget.nan_to_num(posinf=0)).square_().sum(-1, keepdim=True).sqrt_()
    delta_error += (3 * unit + FLOAT32.unit_roundoff * (v.shape[-1] + 8)) * delta.abs()

    slopes -= delta
    errors = (slopes / size).float().mul_(weight_errors).square_().add_(slope_errors.mul_(highest.square()))
    # If a kernel's autograd tracks the row's maximum, that score gets what is left of all errors of its row.
    errors.scatter_add_(-1, p.argmax(-1, keepdim=True), slope_errors.sum(-1, keepdim=True)).clamp_(min=LEAST_ERROR**2)
    with_delta = highest.square().mul_((delta_error / size).float().square_()).add_(errors)
    slopes *= weights

    scale, floor = softmax.scale, least * max(1.0, abs(softmax.scale))
    q_wide, k_wide = q.double(), k.double()
    of_q = Gradient(
        slopes @ k_wide * scale,
        (errors @ k.float().square()).double() * (size * scale).square(),
        delta_error * abs(scale) * ((p @ k.float()).abs() + (weight_errors.square() @ k.float().square()).sqrt())
        + floor * _flushed(k_wide),
    )
    of_k = Gradient(slopes.mT @ q_wide * scale, _squares(with_delta, q_wide * size * scale), floor * _flushed(q_wide))
    of_v = Gradient(weights.mT @ grad, _squares(weight_errors.square_(), grad), least * _flushed(grad))
    found = {"q": of_q, "k": of_k, "v": of_v}
    if bias is not None:
        seen = 1 if visible is None else visible
        found["bias"] = Gradient(slopes, with_delta.double() * size.square() * seen, torch.zeros_like(size))
    return found


def _weights(
    softmax: Softmax, q: Tensor, k: Tensor, visible: Tensor | None, bias: Tensor | None
) -> tuple[Tensor, Tensor]:
    """The weights, and how far each may be off when it is made again from its score and the row's LSE."""
    scores, reach, _ = softmax.scores(q, k, bias)
    if visible is not None:  # a row that sees nothing has no upstream gradient
        scores.masked_fill_(~visible & visible.any(-1, keepdim=True), -math.inf)
    log_weights = scores.log_softmax(-1)
    lse = scores.amax(-1, keepdim=True) - log_weights.amax(-1, keepdim=True)
    logs = log_weights.float()
    common = (logs.clamp(min=LEAST_LOG_WEIGHT).exp_() * reach).square_().sum(-1, keepdim=True).sqrt_()
    reach += common + weight_drift(softmax.arithmetic, lse.float())
    return log_weights.exp_(), logs.add_(reach).clamp_(LEAST_LOG_WEIGHT, 0).exp_().mul_(reach.clamp_(max=1))


def _squares(errors: Tensor, rows: Tensor) -> Tensor:
    """Σ over rows of errors × rows², where the rows may be of any size."""
    largest = rows.abs().amax(-2, keepdim=True).clamp_(min=1e-100)
    return (errors.mT @ (rows / largest).float().square_().clamp_(min=LEAST_ROW**2)).double() * largest.square()


def _flushed(rows: Tensor) -> Tensor:
    """What one unit of underflow in each factor of these rows adds to their sum."""
    return rows.sum(-2, keepdim=True).abs() + REACH * rows.square().sum(-2, keepdim=True).sqrt()


def _unit(arithmetic: Arithmetic) -> float:
    return max(arithmetic.storage.unit_roundoff, arithmetic.operands.unit_roundoff, arithmetic.int8_qk * INT8_ROUNDOFF)
