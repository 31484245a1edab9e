"""The roundings that a right kernel may make, drawn at random."""

import math
import random
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache

import torch
from torch import Tensor

from runner.numerics.formats import E4M3, EXACT, FLOAT32, FORMATS, TF32, Arithmetic, Format, coarsest

# The deviation of one rounding, as a share of the largest error that it can make.
ONE_ROUNDING = 0.43
# Beyond this many terms, kernels split a sum, so its roundings no longer pull one way.
LONGEST_RUNNING_SUM = 2**14
PIECE = 2**18
EXPONENTIALS, LOGARITHMS = ("exp", "exp2", "expm1", "sigmoid", "tanh"), ("log", "log2", "log10", "log1p")


@cache
def format_of(dtype: torch.dtype) -> Format:
    return FORMATS.get(str(dtype.to_real()).removeprefix("torch."), EXACT)


@dataclass(frozen=True)
class Rule:
    """How a kernel may compute one result."""

    arithmetic: Arithmetic
    base: Format  # float32, or float64 in a float64 case
    half: Format  # the case's half-precision format, or EXACT if it has none
    every_step: bool  # whether each step may round to `half`, or only the operands of a product


@dataclass
class Products:
    """What the float64 run learns of the reference's matrix products, which are numbered from 0."""

    count: int = 0
    scaled: int = 0  # how many of them a multiplication has followed
    scores: set[int] = field(default_factory=set)  # those that were the last before an exponential


class Noise:
    """Rounds to grids that are scaled at random. So equal values get equal errors, as they do in a kernel."""

    def __init__(self, rule: Rule, seed: int, products: Products, dtype: torch.dtype, coarser: int = 1) -> None:
        """`coarser`, a power of two, multiplies the spacing of every grid."""
        self.rule, self.products, self.dtype, self._coarser = rule, products, dtype, coarser
        self.random = random.Random(seed)
        self.generator = torch.Generator().manual_seed(self.random.getrandbits(32))

    def rounded(self, values: Tensor, to: Format, steps: int = 1) -> Tensor:
        """Zeros and infinities stay as they are, and nothing overflows the format."""
        if values.is_complex():
            return torch.view_as_complex(self.rounded(torch.view_as_real(values.resolve_conj()), to, steps))
        unit = torch.finfo(values.dtype).eps / 2
        scale = 2 ** -self.random.random()
        scaled = values * scale
        # Functions such as exp are good to a whole last place of float32, and not to half of one.
        spacing = round(max(steps * to.unit_roundoff, 2 * self.rule.base.unit_roundoff) / unit) * self._coarser
        bits = scaled.view(torch.int32 if values.dtype == torch.float32 else torch.int64)
        if to.unit_roundoff > FLOAT32.unit_roundoff and self.random.getrandbits(1):
            # Nearly equal values can lie on both sides of a true grid's boundary, so may get unrelated errors.
            width = torch.iinfo(bits.dtype).bits
            hashed = (bits * (self.random.getrandbits(width - 1) | 1)).to(values.dtype)
            scaled.mul_(
                hashed.mul_(2.0 ** (1 - width) * 3**0.5 * ONE_ROUNDING * to.unit_roundoff * self._coarser).add_(1)
            )
        else:
            bits.add_(spacing // 2 - self.random.getrandbits(1)).bitwise_and_(-spacing)
        if to.underflow_error > FLOAT32.underflow_error:
            offset = 1.5 * to.underflow_error / unit
            scaled.add_(offset).sub_(offset)
        return scaled.div_(scale)

    def operand(self, values: Tensor, varying: bool) -> Tensor:
        """A kernel may rearrange a formula, as in exp2(x * log2(e)). Half precision hides that."""
        return values if self.rule.every_step and varying else self.rounded(values, self.rule.base, steps=4)

    def result(self, values: Tensor, dtype: torch.dtype, varying: bool) -> Tensor:
        """What depends on no float input, such as a table of angles, is held to the reference's own dtype."""
        to = coarsest(self.rule.base, format_of(dtype), self.rule.half if self.rule.every_step and varying else EXACT)
        return self.rounded(values, to)

    def of_function(self, name: str, values: Tensor) -> Tensor:
        """On a device whose exp and log are less exact than float32."""
        arithmetic = self.rule.arithmetic
        error = arithmetic.exp_error if name in EXPONENTIALS else arithmetic.log_error if name in LOGARITHMS else 0
        if not error or self.rule.base != FLOAT32:
            return values
        # A part is common to all, as nearby arguments are off in the same way.
        return values * (1 + self.random.uniform(-0.5, 0.5) * error) + self.scattered(values.abs() * (error / 3**0.5))

    def absolute(self) -> float:
        """The error of a value that has been added to 1."""
        return self.random.uniform(-2, 2) * self.rule.base.unit_roundoff

    def cast(self, values: Tensor, dtype: torch.dtype) -> Tensor:
        """Values that the dtype holds stay exact."""
        if self.rule.every_step and not values.is_complex():
            # The rounding error with its sign turned, since true rounding could undo the noise of earlier steps.
            return values + (values - values.to(dtype)).nan_to_num_(0, 0, 0)
        return torch.where(values.to(dtype) == values, values, self.rounded(values, format_of(dtype)))

    def factors(self, factors: list[Tensor], number: int) -> list[Tensor]:
        """The operands of the reference's product with this number."""
        rule, arithmetic = self.rule, self.rule.arithmetic
        int8 = arithmetic.int8_qk and (number in self.products.scores or not self.products.scores)
        changed = []
        for position, factor in enumerate(factors):
            to = coarsest(rule.base, rule.half)
            # One rounding of an input whose values vary covers a folded scale, or partial sums in half precision.
            if rule.every_step and position == 0 and _fits(factors[1], to) and _has_both_signs(factors[1]):
                to = rule.base
            # Rounding a half-precision input changes nothing, unless a later scale is first folded into it.
            if not rule.every_step and number >= self.products.scaled and _fits(factor, to):
                to = rule.base
            if arithmetic.operands.unit_roundoff >= E4M3.unit_roundoff:
                to = Format(E4M3.unit_roundoff, _largest(factor) * E4M3.underflow_error / E4M3.largest, math.inf)
            else:
                to = coarsest(to, arithmetic.operands)
            if int8:
                to = coarsest(to, Format(0.0, _largest(factor) / 254, math.inf))
            factor = self.rounded(factor, to)
            if arithmetic.operands == coarsest(TF32):  # hardware may truncate
                factor *= 1 - self.random.random() * TF32.unit_roundoff / 2
            changed.append(factor)
        return changed

    def summed(self, total: Tensor, mass: Tensor, terms: float | Tensor, running: Format = EXACT) -> Tensor:
        """A sum in any order. `mass` is the sum of the terms' sizes, and `running` the format of the running sum."""
        count = torch.as_tensor(terms, dtype=mass.dtype).clamp(min=1)
        unit = self.rule.base.unit_roundoff
        deviation = mass * (0.35 * unit * count.sqrt())
        if half_unit := max(running.unit_roundoff, self.rule.arithmetic.sums.unit_roundoff):
            # Both terms are capped, since a sum that has lost half of its value is not right in any format.
            deviation += (total.abs() + mass / count.sqrt()) * (0.35 * half_unit * count.sqrt()).clamp(max=0.06)
            # Terms of one sign make the sum grow, until it drops the small ones.
            one_sign = (total.abs() / mass).nan_to_num_(0, 0, 0).square_()
            total = total * (1 - one_sign * self.random.random() * (half_unit * count / 24).clamp(max=0.08))
        # Equal terms all round the same way, and tiny ones are all lost.
        drift = self.random.uniform(-1, 1) * unit * count.clamp(max=LONGEST_RUNNING_SUM) / 12
        return total * (1 + drift) + self.scattered(deviation)

    def scattered(self, deviation: Tensor) -> Tensor:
        """Independent errors with these deviations."""
        draw = torch.rand(deviation.shape, generator=self.generator, dtype=deviation.dtype)
        return draw.sub_(0.5).mul_(12**0.5).mul_(deviation.nan_to_num(0, 0, 0))


def _largest(values: Tensor) -> float:
    return float(values.abs().nan_to_num_(0, 0, 0).max()) if values.numel() else 0.0


def _pieces(values: Tensor) -> Sequence[Tensor]:
    """Each fits the processor's cache, and the first mostly settles a question about a large weight."""
    if values.numel() <= PIECE:
        return [values]
    axis = max(range(values.dim()), key=lambda axis: (values.shape[axis] > 1, values.stride(axis)))
    return values.split(max(1, PIECE * values.shape[axis] // values.numel()), axis)


def _has_both_signs(values: Tensor) -> bool:
    return any(each.numel() and each.min() < 0 < each.max() for each in (_pieces(values)[0], values))


def _fits(values: Tensor, to: Format) -> bool:
    dtype = torch.float16 if to.unit_roundoff == FORMATS["float16"].unit_roundoff else torch.bfloat16
    return not values.is_complex() and all(torch.equal(each.to(dtype).to(each.dtype), each) for each in _pieces(values))
