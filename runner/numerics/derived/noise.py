"""Roundings, drawn at random."""

import math
import random
from dataclasses import dataclass
from functools import cache

import torch
from torch import Tensor

from runner.numerics.derived.tape import Leeway
from runner.numerics.formats import EXACT, FLOAT32, FORMATS, Arithmetic, Format

# The standard deviation of one rounding, as a share of the largest error that it can make.
ONE_ROUNDING = 0.43
# That of a float32 sum, for each unit of its terms' sizes and each root of their number. It bounds the worst order.
SUM_DEVIATION = 0.35
# Equal terms all round the same way, and tiny ones are all lost. That moves a sum by up to this many roundings a term.
SUM_DRIFT = 1 / 12
# Beyond this many terms, kernels split a sum, so its roundings no longer pull one way.
LONGEST_RUNNING_SUM = 2**14
# A half-precision running sum of one sign loses this many roundings for each term, as it drops the small ones.
HALF_SUM_LOSS = 1 / 24
# Its noise and its loss are capped, since a sum that has lost half of its value is not right in any format.
MOST_HALF_SUM_DEVIATION, MOST_HALF_SUM_LOSS = 0.06, 0.08
POOL = 2**19


@cache
def format_of(dtype: torch.dtype) -> Format:
    return FORMATS.get(str(dtype.to_real()).removeprefix("torch."), EXACT)


@dataclass(frozen=True)
class Rule:
    """How a kernel may compute one result."""

    arithmetic: Arithmetic
    base: Format  # float32, or float64 in a float64 case
    half: Format  # the case's half-precision format, or EXACT if it has none
    leeway: Leeway


class Noise:
    """Rounds to grids that are scaled at random. So equal values get equal errors, as they do in a kernel."""

    def __init__(self, base: Format, seed: int, coarser: int = 1) -> None:
        """`coarser`, a power of two, multiplies the spacing of every grid."""
        self.base, self._coarser = base, coarser
        self.random = random.Random(seed)

    def rounded(self, values: Tensor, to: Format, in_place: bool = False, gain: float = 1.0) -> Tensor:
        """Zeros and infinities stay as they are, and nothing overflows the format. `gain` multiplies the result."""
        if values.is_complex():
            return torch.view_as_complex(self.rounded(torch.view_as_real(values.resolve_conj()), to))
        is_float32, scale = values.dtype == torch.float32, 2 ** -self.random.random()
        unit = FLOAT32.unit_roundoff if is_float32 else FORMATS["float64"].unit_roundoff
        scaled = values.mul_(scale) if in_place else values * scale
        bits = scaled.view(torch.int32 if is_float32 else torch.int64)
        if to.unit_roundoff > 2**-16 and self.random.getrandbits(1):
            # Nearly equal values can lie on both sides of a true grid's boundary, so may get unrelated errors.
            width = 32 if is_float32 else 64
            hashed = (bits * (self.random.getrandbits(width - 1) | 1)).to(values.dtype)
            spread = 2.0 ** (1 - width) * math.sqrt(3) * ONE_ROUNDING * to.unit_roundoff * self._coarser
            scaled.mul_(hashed.mul_(spread).add_(1))
        else:
            # Functions such as exp are good to a whole ulp of float32, and not to half of one.
            spacing = round(max(to.unit_roundoff, 2 * self.base.unit_roundoff) / unit) * self._coarser
            bits.add_(spacing // 2 - self.random.getrandbits(1)).bitwise_and_(-spacing)
        if to.underflow_error > FLOAT32.underflow_error:
            offset = 1.5 * to.underflow_error / unit
            scaled.add_(offset).sub_(offset)
        return scaled.div_(scale / gain)

    def quantised(self, values: Tensor, unit_roundoff: float, smallest_share: float) -> Tensor:
        """Rounds to a format with one scale, whose absolute error is that share of the tensor's largest value."""
        if not values.numel():
            return values
        largest = values.abs().nan_to_num_(0, 0, 0).max().clamp_(min=FLOAT32.underflow_error)
        return self.rounded(values / largest, Format(unit_roundoff, smallest_share, math.inf), True).mul_(largest)

    def summed(self, total: Tensor, mass: Tensor, terms: float | Tensor, running: Format = EXACT) -> Tensor:
        """Adds the error of a sum in any order. `mass` sums the terms' sizes; `running` is the running sum's format."""
        count = terms.clamp(min=1) if isinstance(terms, Tensor) else mass.new_full((), max(1, terms))
        unit, root = self.base.unit_roundoff, count.sqrt()
        deviation = mass * (SUM_DEVIATION * unit * root)
        if half_unit := running.unit_roundoff:
            deviation += (total.abs() + mass / root) * (SUM_DEVIATION * half_unit * root).clamp(
                max=MOST_HALF_SUM_DEVIATION
            )
            one_sign = (total.abs() / mass).nan_to_num_(0, 0, 0).square_()
            loss = self.random.random() * (half_unit * HALF_SUM_LOSS * count).clamp(max=MOST_HALF_SUM_LOSS)
            total = total * (1 - one_sign * loss)
        drift = self.random.uniform(-1, 1) * unit * SUM_DRIFT * count.clamp(max=LONGEST_RUNNING_SUM)
        return total.mul_(drift + 1).add_(self.scattered(deviation))

    def scattered(self, deviation: Tensor) -> Tensor:
        """Draws independent errors with these standard deviations."""
        pool, errors = _pool(deviation.device), deviation.nan_to_num(0, 0, 0).contiguous()
        for piece in errors.view(-1).split(POOL // 2):
            piece.mul_(pool.narrow(0, self.random.randrange(POOL - len(piece)), len(piece)))
        return errors


@cache
def _pool(device: torch.device) -> Tensor:
    """Holds uniform noise of variance 1. A window into it costs nothing, and is the same on every device."""
    noise = torch.rand(POOL, generator=torch.Generator().manual_seed(0), dtype=torch.float32, device="cpu")
    return noise.sub_(0.5).mul_(math.sqrt(12)).to(device)
