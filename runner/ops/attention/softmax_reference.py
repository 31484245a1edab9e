"""Softmax attention in float64, with its error budget, for one tile of query rows."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import torch
from torch import Tensor

from runner.numerics.budget import REACH, Expected, accumulation, term_rounding, with_result_rounding
from runner.numerics.formats import FLOAT32, INT8_ROUNDOFF, Arithmetic
from runner.numerics.tiles import at_a_time
from runner.opspec.shape import Shape

# Elements of scores, and of keys or values, that are held in float64 at a time.
TILE = 2**20
# Keeps squared weights out of float32's slow subnormal range. It adds 1e-13 of a value to the budget.
LEAST_LOG_WEIGHT = -30.0
# Fast exponentials and logarithms are good to about 20 last places.
EXP_STEPS = 32
FAST_TANH_ERROR = 2.0**-11


class Attended(NamedTuple):
    out: Expected
    lse: Expected
    top: Expected  # the largest score
    total: Expected  # of the weights, when the largest is 1; its budget is that of its logarithm


class Widener:
    """Converts tiles into memory that it reuses: fresh pages for each would cost more than the arithmetic."""

    def __init__(self) -> None:
        self._memory: dict[torch.dtype, Tensor] = {}

    def __call__(self, tile: Tensor, dtype: torch.dtype) -> Tensor:
        if dtype not in self._memory or len(self._memory[dtype]) < tile.numel():
            self._memory[dtype] = torch.empty(tile.numel(), dtype=dtype, device=tile.device)
        return self._memory[dtype][: tile.numel()].view(tile.shape).copy_(tile)


@dataclass(frozen=True)
class Softmax:
    arithmetic: Arithmetic
    scale: float
    # Half of one INT8 step of Q and of K, with one scale for each whole tensor: the coarsest choice.
    int8_errors: tuple[float, float] = (0.0, 0.0)
    softcap: float | None = None
    shifts_bias: bool = False  # whether a kernel may add any constant of a row to its bias, as with ALiBi
    widen: Widener = field(default_factory=Widener)

    @classmethod
    def of(cls, arithmetic: Arithmetic, scale: float, q: Tensor, *keys: Tensor) -> "Softmax":
        if not arithmetic.int8_qk:
            return cls(arithmetic, scale)
        q_error, *k_errors = (
            max(abs(float(end)) for end in x.aminmax()) * INT8_ROUNDOFF if x.numel() else 0.0 for x in (q, *keys)
        )
        return cls(arithmetic, scale, (q_error, max(k_errors)))

    def attend(
        self,
        q: Tensor,
        k: Tensor,
        v: Tensor,
        visible: Tensor | None = None,
        bias: Tensor | None = None,
        sinks: Tensor | None = None,
    ) -> Attended:
        """q [..., R, D] over k and v [..., n, D]. `visible` and `bias` are [..., R, n], and `sinks` [..., R, 1]."""
        if sinks is not None:  # one more key, whose value is zero
            v = torch.nn.functional.pad(v, (0, 0, 0, 1))
            visible = None if visible is None else torch.cat([visible, visible.any(-1, keepdim=True)], -1)
        return (self._for_autograd if q.requires_grad else self._with_budgets)(q, k, v, visible, bias, sinks)

    def _for_autograd(
        self, q: Tensor, k: Tensor, v: Tensor, visible: Tensor | None, bias: Tensor | None, sinks: Tensor | None
    ) -> Attended:
        """The values alone, with the roundings that a kernel may make. The gradients' budgets are derived from it."""
        scores = (q.double() * self.scale).to(q.dtype).double() @ _rounded(k, q.dtype).mT
        scores = self.softcap * (scores / self.softcap).tanh() if self.softcap else scores
        scores = _with_column(scores if bias is None else scores + bias, sinks)
        blind = torch.tensor([False]) if visible is None else ~visible.any(-1, keepdim=True)
        scores = scores if visible is None else scores.masked_fill(~visible & ~blind, -math.inf)
        # If autograd tracks the maximum, that score gets the sum of its row's errors. Half stands for both ways.
        out = (scores - scores.amax(-1, keepdim=True) / 2).softmax(-1).to(q.dtype).double() @ _rounded(v, q.dtype)
        lse, top = scores.logsumexp(-1), scores.amax(-1)
        values = out.masked_fill(blind, 0), lse.masked_fill(blind[..., 0], math.nan), top, (lse - top).exp()
        return Attended(*(Expected(value, torch.zeros(value.shape)) for value in values))

    @torch.inference_mode()  # which takes a fifth off the cost of each small operation
    def _with_budgets(
        self, q: Tensor, k: Tensor, v: Tensor, visible: Tensor | None, bias: Tensor | None, sinks: Tensor | None
    ) -> Attended:
        scores, reach, common_reach = self.scores(q, k, bias)
        if sinks is not None:  # what moves all keys together moves them against the sink
            own = REACH * max(self.arithmetic.scores.unit_roundoff, FLOAT32.unit_roundoff) * 2 * (sinks.abs() + 1)
            scores, reach = _with_column(scores, sinks), _with_column(reach, common_reach + own)
        count = torch.full((1,), float(v.shape[-2]), device=q.device)
        if visible is not None:
            count = visible.sum(-1, keepdim=True).float()
            # A row that sees nothing stays unmasked, to keep NaN out; it is not judged.
            scores.masked_fill_(~visible & (count > 0), -math.inf)
        log_weights = scores.log_softmax(-1)
        top = scores.amax(-1, keepdim=True)
        top_weight = log_weights.amax(-1, keepdim=True)
        lse = top - top_weight
        top_reach = (log_weights.float() + reach).amax(-1, keepdim=True) - top_weight.float()
        # Weights made from a float32 LSE, as when splits are merged, share that LSE's rounding.
        drift = weight_drift(self.arithmetic, lse.float())
        out, budget, lse_reach = self._outputs(log_weights, reach, v, visible, count, drift)

        one = torch.ones_like(drift)
        denominator = 2 * self.arithmetic.storage.unit_roundoff + self.arithmetic.operands.unit_roundoff + drift
        denominator += accumulation(self.arithmetic, count, one, one) + count * self.arithmetic.storage.underflow_error
        denominator += self.arithmetic.log_error * top_weight.abs().float()
        blind = count == 0
        return Attended(
            Expected(out.masked_fill_(blind, 0), budget.masked_fill_(blind, math.inf)),
            Expected(lse.masked_fill_(blind, math.nan)[..., 0], (lse_reach + common_reach + denominator)[..., 0]),
            Expected(top[..., 0], (top_reach + common_reach + drift)[..., 0]),
            # What moves all of a row's scores together drops out of the total.
            Expected(top_weight.neg().exp()[..., 0], (lse_reach + top_reach + denominator)[..., 0]),
        )

    def scores(self, q: Tensor, k: Tensor, bias: Tensor | None) -> tuple[Tensor, Tensor, Tensor]:
        """The scores, how far each may move against the others, and how far all of a row may move together."""
        storage, operands = self.arithmetic.storage, self.arithmetic.operands
        scaled = q.double() * self.scale
        q_squared = scaled.float().square()
        q_sizes = q_squared + (storage.underflow_error / storage.unit_roundoff) ** 2
        centre = _common_part(k)
        common = q_sizes @ centre.square().mT

        scores = scaled.new_empty(*q.shape[:-1], k.shape[-2])
        spread = torch.empty_like(scores, dtype=torch.float32)
        lowered = torch.zeros_like(spread) if operands.unit_roundoff or self.arithmetic.int8_qk else None
        for keys in _key_tiles(k):
            tile = k[..., keys, :]
            scores[..., keys] = scaled @ self.widen(tile, torch.float64).mT
            if lowered is not None:
                lowered[..., keys] = self._operand_variance(q_squared, tile.float().square())
            spread[..., keys] = q_sizes @ self.widen(tile, torch.float32).sub_(centre).square_().mT

        sizes = scores.float().square_()
        if bias is not None:
            sizes += bias.float().square()
        # Half-precision scores are rounded as products, when scaled, when biased and when shifted.
        variance = (sizes + 1).mul_(4 * self.arithmetic.scores.unit_roundoff**2)
        half_sums = min(self.arithmetic.scores.unit_roundoff, self.arithmetic.sums.unit_roundoff) ** 2 * q.shape[-1] / 8
        summing = FLOAT32.unit_roundoff**2 * (q.shape[-1] + 4) + half_sums
        variance.add_(sizes.add_(common, alpha=2).add_(spread, alpha=2), alpha=summing)
        variance.add_(spread, alpha=storage.unit_roundoff**2)
        if lowered is not None:
            variance += lowered
        reach, common_reach = variance.sqrt_().mul_(REACH), REACH * storage.unit_roundoff * common.sqrt()
        if self.softcap:
            scores, reach, common_reach = *self._capped(scores, reach + common_reach, self.softcap), 0 * common_reach
        if bias is not None:
            scores += bias
        if bias is not None and (self.softcap or self.shifts_bias):
            size = bias.abs().amax(-1, keepdim=True) if self.shifts_bias else bias.abs()
            reach += 4 * max(self.arithmetic.scores.unit_roundoff, FLOAT32.unit_roundoff) * size.float()
        return scores, reach, common_reach

    def _capped(self, scores: Tensor, reach: Tensor, cap: float) -> tuple[Tensor, Tensor]:
        """The slope of tanh is largest at the end of the reach that is nearer to zero."""
        nearest = (scores.abs() - reach).clamp_(min=0).float() / cap
        capped = (scores / cap).tanh_().mul_(cap)
        # A half-precision kernel may use the hardware's tanh. Any may write it with exp, and so lose small results.
        relative = 4 * max(self.arithmetic.scores.unit_roundoff, FLOAT32.unit_roundoff) + self.arithmetic.exp_error
        relative += FAST_TANH_ERROR * (self.arithmetic.storage.unit_roundoff > FLOAT32.unit_roundoff)
        own = relative * capped.abs().float() + (4 * FLOAT32.unit_roundoff + self.arithmetic.exp_error) * cap
        return capped, reach / nearest.clamp_(max=40).cosh_().square_() + own

    def _operand_variance(self, q_squared: Tensor, k_squared: Tensor) -> Tensor:
        q_error, k_error = self.int8_errors
        variance = (q_error * self.scale) ** 2 * k_squared.sum(-1).unsqueeze(-2)
        variance = variance + k_error**2 * q_squared.sum(-1, keepdim=True)
        operands = self.arithmetic.operands
        if operands.unit_roundoff:
            least = (operands.underflow_error / operands.unit_roundoff) ** 2
            q_sizes = q_squared + least * max(1.0, self.scale**2)
            variance += 2 * operands.unit_roundoff**2 * q_sizes @ (k_squared + least).mT
        return variance

    def _outputs(
        self, log_weights: Tensor, reach: Tensor, v: Tensor, visible: Tensor | None, count: Tensor, drift: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        weights = log_weights.exp()
        logs = log_weights.float()
        p = logs.clamp(min=LEAST_LOG_WEIGHT).exp_()
        # A light key also gains when the heavy ones fall, so none counts as steadier than those.
        reach = torch.maximum(reach, (p * reach).sum(-1, keepdim=True))
        logs += reach
        lse_reach = logs.logsumexp(-1, keepdim=True).clamp_(min=0)
        # About p * (e^reach - 1): how much each weight may change.
        change = logs.clamp_(LEAST_LOG_WEIGHT, 0).exp_().mul_(reach.clamp_(1e-6, 1)).square_()

        seen = torch.ones_like(p[..., :1, :])
        if visible is not None and visible.shape[-2] == 1:  # padding that no row sees
            seen *= visible
        out, sums = _weighted_sums(weights, p, change, seen, v, self.widen)
        mean = out.float()
        total = mean.abs()
        moved = sums["change v²"] * (1 + 1e-5) - 2 * mean * sums["change v"]
        moved = moved.add_(mean.square() * change.sum(-1, keepdim=True)).clamp_(min=0).sqrt_()
        # Whatever the weights, the result lies between the values.
        error = torch.minimum(moved, torch.maximum(sums["highest"] - mean, mean - sums["lowest"]))

        storage, operands = self.arithmetic.storage, self.arithmetic.operands
        rss = sums["p² v²"].sqrt()
        # The weights, the partial sums, their denominators and the values.
        steps = [
            max(storage.unit_roundoff, operands.unit_roundoff),
            storage.unit_roundoff,
            storage.unit_roundoff,
            operands.unit_roundoff,
        ]
        error += term_rounding([*steps, drift], total, rss, sums["p |v|"])
        error += accumulation(self.arithmetic, count, total, rss)
        # Weights below a format's normal range. FP8 weights are taken relative to the row's largest.
        floor = storage.underflow_error + operands.underflow_error * p.amax(-1, keepdim=True)
        error += floor * (sums["v"].abs() + REACH * sums["v²"].sqrt() + count * total) + operands.underflow_error
        return out, with_result_rounding(self.arithmetic, total, error), lse_reach


def _with_column(table: Tensor, column: Tensor | None) -> Tensor:
    return table if column is None else torch.cat([table, column.to(table.dtype).expand(*table.shape[:-1], 1)], -1)


def _rounded(rows: Tensor, dtype: torch.dtype) -> Tensor:
    """Rounds dequantised rows, as a kernel may. Only those come in float64."""
    return (rows.to(dtype) if rows.dtype == torch.float64 else rows).double()


def weight_drift(arithmetic: Arithmetic, lse: Tensor) -> Tensor:
    """A weight's relative error from float32's roundings, and from the exp of its score and of a rescaling."""
    return FLOAT32.unit_roundoff * (4 * lse.abs() + EXP_STEPS) + 2 * arithmetic.exp_error


def _weighted_sums(
    weights: Tensor, p: Tensor, change: Tensor, seen: Tensor, v: Tensor, widen: Widener
) -> tuple[Tensor, dict[str, Tensor]]:
    """The output, and in float32 the sums over keys that its budget is made of."""
    on_values, on_squares = torch.cat([change, seen], -2), torch.cat([change, p.square(), seen], -2)
    parts = []
    for keys in _key_tiles(v):
        exact = weights[..., keys] @ widen(v[..., keys, :], torch.float64)
        tile = widen(v[..., keys, :], torch.float32)
        signed = tile.amin(-2, keepdim=True), tile.amax(-2, keepdim=True), on_values[..., keys] @ tile
        parts.append((exact, *signed, p[..., keys] @ tile.abs_(), on_squares[..., keys] @ tile.square_()))
    out, lowest, highest, first, mass, second = (torch.stack(column) for column in zip(*parts, strict=True))
    rows = p.shape[-2]
    sums = dict(zip(("change v", "v"), first.sum(0).split(rows, -2), strict=True))
    sums |= zip(("change v²", "p² v²", "v²"), second.sum(0).split(rows, -2), strict=True)
    return out.sum(0), sums | {"p |v|": mass.sum(0), "lowest": lowest.amin(0), "highest": highest.amax(0)}


def _common_part(k: Tensor) -> Tensor:
    """A vector that all keys share. Rounding the query against it moves a row's scores together."""
    count = k.shape[-2]
    sample = k[..., [*range(0, count, max(1, count // 32)), count - 1], :].float()
    return sample.amin(-2, keepdim=True).clamp(min=0) + sample.amax(-2, keepdim=True).clamp(max=0)


def _key_tiles(keys: Tensor) -> Iterator[slice]:
    count = keys.shape[-2]
    size = max(1, at_a_time(TILE, keys.device) * count // keys.numel())
    return (slice(start, start + size) for start in range(0, count, size))


def stalled_denominator(shape: Shape, arithmetic: Arithmetic) -> float:
    """Bounds the gain that comes of a denominator in half precision, which stops growing in a long row."""
    sizes = [max(value) if isinstance(value, list) else value for value in shape.fields().values()]
    longest = max(size for size in sizes if type(size) is int)
    return min(0.5, (longest * arithmetic.sums.unit_roundoff / 16) ** 2)
