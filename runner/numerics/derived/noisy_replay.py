"""A replay that errs as a right kernel may.

One table gives the noise for each kind of step, and the manual prints it.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple

import torch
from torch import Tensor

from runner.numerics.derived.decisions import Follow
from runner.numerics.derived.noise import SUM_DRIFT, Noise, Rule, format_of
from runner.numerics.derived.operators import terms_of
from runner.numerics.derived.replay import Replay
from runner.numerics.derived.tape import Leeway, Step, Tape
from runner.numerics.derived.wide_tensor import is_continuous
from runner.numerics.formats import E4M3, EXACT, FLOAT32, INT8_ROUNDOFF, TF32, Format, coarsest
from runner.standalone.tensor_trees import each, tensors_in

# A kernel may rearrange a formula, as in exp2(x * log2(e)). That moves an operand by this many roundings.
REARRANGED = 4
# The relative error of a GPU's tanh.approx, and half of it for the sigmoid that is made from that.
APPROXIMATE_TANH = 2**-11
# In roundings: the standard deviation of an error that is uniform within a whole ulp.
WHOLE_ULP = 2 / math.sqrt(3)
# No float32 sum of exponentials tells logits apart beyond this size.
LARGEST_SHIFT = 2**16
# For normal terms, their root sum of squares is this many times the sum of their sizes over the root of their number.
RSS_OVER_MASS = 1.25
# A sum that is so many times smaller than its terms is itself mostly rounding error.
MOST_CANCELLED = 2**12
# Fitted to NNPACK's Winograd and FFT convolutions: the factor on a plain sum's error, and the fewest terms it counts.
TRANSFORM_FACTOR, TRANSFORM_TERMS = 1.5, 16
EXP_LIKE, LOG_LIKE = ("exp", "exp2", "expm1", "sigmoid", "tanh"), ("log", "log2", "log10", "log1p")


class NoisyReplay(Replay):
    unwritten_float, unwritten_integer = 0.0, 0

    def __init__(
        self, tape: Tape, decisions: Follow, rule: Rule, seed: int, coarser: int = 1, is_cheap: bool = False
    ) -> None:
        """Sets up one replay. `is_cheap` spares each half-precision matmul a second one, for terms that cancel."""
        self._is_cheap = is_cheap
        super().__init__(decisions, decisions.dtype)
        self.rule, self.noise = rule, Noise(rule.base, seed, coarser)
        self._rearranged = replace(rule.base, unit_roundoff=REARRANGED * rule.base.unit_roundoff)
        self._drift = 1 + self.noise.random.uniform(-2, 2) * SUM_DRIFT * rule.base.unit_roundoff
        self._factor = self.noise.random.getrandbits(1)  # which of two exact factors this replay rounds
        self._kept: dict[Step, Tensor] = {}  # what a step leaves for its partner
        self._has_scores = tape.has_scores

    def _arithmetic(self, step: Step, args: list[Any], kwargs: dict[str, Any]) -> Any:
        if step.is_exact or not is_continuous(step.dtype):
            return self._move(step, args, kwargs)
        result = NOISE[step.kind].run(self, step, self._operands(step, args), kwargs)
        return each(lambda values: self._result(step, values), result) if step.kind != "scatter_sum" else result

    def _cast(self, step: Step, args: list[Any], kwargs: dict[str, Any]) -> Tensor:
        values, dtype = self._move(step, args, kwargs), step.dtype
        if not step.detail or not _narrows(step.detail, dtype):
            return values
        if self.rule.leeway is Leeway.UNFUSED and not values.is_complex():
            # The rounding error with its sign turned, since true rounding could undo the noise of earlier steps.
            return values.add_((values - values.to(dtype)).nan_to_num_(0, 0, 0))
        return torch.where(values.to(dtype) == values, values, self.noise.rounded(values, format_of(dtype)))

    def _half(self, leeway: Leeway) -> Format:
        return self.rule.half if leeway <= self.rule.leeway else EXACT

    def _operands(self, step: Step, args: list[Any]) -> list[Any]:
        is_rearranged = NOISE[step.kind].is_rearranged and not self._half(step.result_leeway).unit_roundoff
        for position, values in enumerate(args):
            if not isinstance(values, Tensor) or not is_continuous(values.dtype):
                continue
            to = self._half(step.operand_leeways.get(position, Leeway.NEVER))
            if position in step.factors:
                is_spared = step.rounds_one_factor and position != step.factors[self._factor]
                args[position] = self._factor_of(step, values, EXACT if is_spared else to)
            elif to.unit_roundoff or is_rearranged:
                args[position] = self.noise.rounded(values, to if to.unit_roundoff else self._rearranged)
        return args

    def _factor_of(self, step: Step, values: Tensor, to: Format) -> Tensor:
        arithmetic = self.rule.arithmetic
        if arithmetic.operands.unit_roundoff >= E4M3.unit_roundoff:
            return self.noise.quantised(values, E4M3.unit_roundoff, E4M3.underflow_error / E4M3.largest)
        if arithmetic.int8_qk and (step.gives_scores or not self._has_scores):
            return self.noise.quantised(values, to.unit_roundoff, INT8_ROUNDOFF)
        if not (to := _coarsest(to, arithmetic.operands)).unit_roundoff:
            return values
        truncates = arithmetic.operands.unit_roundoff == TF32.unit_roundoff  # as hardware may
        return self.noise.rounded(values, to, gain=1 - truncates * self.noise.random.random() * TF32.unit_roundoff / 2)

    def _result(self, step: Step, values: Tensor) -> Tensor:
        if not is_continuous(values.dtype):
            return values
        arithmetic = self.rule.arithmetic
        declared = arithmetic.sums if step.is_carried else EXACT
        if step.kind == "matmul" or (step.kind == "sum" and step.gives_scores):
            declared = arithmetic.scores
        to = _coarsest(self.rule.base, format_of(step.dtype), self._half(step.result_leeway), declared)
        if step.kind == "multiply" and to.unit_roundoff == self.rule.base.unit_roundoff:
            to = self._rearranged
        return self.noise.rounded(values, to, in_place=True, gain=self._drift if step.is_carried else 1.0)

    def add(self, step: Step, args: list[Any], kwargs: dict[str, Any]) -> Tensor:
        if step.has_partner:
            self._kept[step] = args[1].abs().clamp_(max=LARGEST_SHIFT)
        result, sums = self._move(step, args, kwargs), self.rule.arithmetic.sums
        if (
            step.later_terms
            and not step.has_partner
            and (sums.unit_roundoff or not self._half(step.result_leeway).unit_roundoff)
        ):
            return self.noise.summed(result, result.abs(), step.later_terms, sums)
        return result

    def multiply(self, step: Step, args: list[Any], kwargs: dict[str, Any]) -> Tensor:
        result = self._move(step, args, kwargs)
        if step.is_logistic and not result.is_complex():
            error = self._logistic_error(args[-1].reciprocal())
            result = result + (error * args[0] if step.name == "div" else error)
        return result

    def function(self, step: Step, args: list[Any], kwargs: dict[str, Any]) -> Any:
        result, arithmetic, name = self._move(step, args, kwargs), self.rule.arithmetic, step.name
        if not isinstance(result, Tensor) or not result.is_floating_point():
            return result
        if name == "sigmoid":
            result += self._logistic_error(result)
        elif name == "tanh":
            result += self._near_one() + self._approximation(
                result.abs().minimum((1 - result.abs()) / APPROXIMATE_TANH)
            )
        elif name == "erfc" or step.is_logistic or (step.is_fused and name in ("log1p", "expm1")):
            result += self._near_one()
        error = arithmetic.exp_error if name in EXP_LIKE else arithmetic.log_error if name in LOG_LIKE else 0
        if error and self.rule.base == FLOAT32:
            # A part is common to all, as nearby arguments are off in the same way.
            common = 1 + self.noise.random.uniform(-0.5, 0.5) * error
            result = result * common + self.noise.scattered(result.abs() * (error / math.sqrt(3)))
        return result

    def _near_one(self) -> float:
        """Draws the error of a value that a kernel has added to 1, or taken from it."""
        return self.noise.random.uniform(-2, 2) * self.rule.base.unit_roundoff

    def _approximation(self, sizes: Tensor) -> Tensor | float:
        """Draws the error of an approximate tanh, which only a half-precision case can afford."""
        if not self._half(Leeway.DOT_PRODUCTS).unit_roundoff:
            return 0.0
        return self.noise.scattered(sizes * (APPROXIMATE_TANH / math.sqrt(3)))

    def _logistic_error(self, logistic: Tensor) -> Tensor | float:
        """A kernel may write it as (1 + tanh(x / 2)) / 2. No approximation takes it out of [0, 1]."""
        to_nearer_end = logistic.minimum(1 - logistic).clamp_(min=0)
        return self._near_one() / 2 + self._approximation((to_nearer_end / APPROXIMATE_TANH).clamp_(max=0.5))

    def sum(self, step: Step, args: list[Any], kwargs: dict[str, Any]) -> Any:
        result, sums = step.func(*args, **kwargs), self.rule.arithmetic.sums
        if step.kind == "matmul" and self._hides_float32(step):
            return each(lambda total: self.noise.summed(total, total.abs(), terms_of(step.name, args, total)), result)
        masses = [mass.abs() for mass in tensors_in(step.func(*each(torch.abs, args), **kwargs))]
        if step.name == "convolution" and self.rule.arithmetic.transforms and args[1][0, 0].numel() > 1:
            # A transform mixes the whole image, so each element can have the error of the largest.
            largest = masses[0].nan_to_num(0, 0, 0).amax(tuple(range(2, result.dim())), keepdim=True).expand_as(result)
            terms = max(TRANSFORM_TERMS, terms_of(step.name, args, result))
            return self.noise.summed(result, TRANSFORM_FACTOR * largest, terms, sums)
        if step.has_partner:
            term_sizes = masses[0] * (RSS_OVER_MASS / math.sqrt(max(1, step.terms)))
            self._kept[step] = (term_sizes / result.abs()).nan_to_num_(1, 1).clamp_(1, MOST_CANCELLED)
        if step.partner:
            result += self._softmax_error(step, args, kwargs, masses[0])
        left = iter(masses)
        return each(lambda total: self.noise.summed(total, next(left), terms_of(step.name, args, total), sums), result)

    def _hides_float32(self, step: Step) -> bool:
        """Tells whether a factor has been rounded to half precision. That hides the error of terms that cancel."""
        is_rounded = any(
            self._half(step.operand_leeways.get(each, Leeway.NEVER)).unit_roundoff for each in step.factors
        )
        is_rounded |= self._is_cheap and step.dtype.itemsize == 2
        return is_rounded and not (step.has_partner or self.rule.arithmetic.sums.unit_roundoff)

    def _softmax_error(self, step: Step, args: list[Any], kwargs: dict[str, Any], mass: Tensor) -> Tensor | float:
        assert step.partner is not None
        kept, (terms, *rest) = self._kept[step.partner], args
        if kept.numel() != (terms if step.is_backward else mass).numel():
            return 0.0
        if not step.is_backward:
            # Kernels also write a softmax as exp(x - lse), where the rounding of lse moves a whole row.
            return self.noise.scattered(mass * kept.reshape(mass.shape) * (WHOLE_ULP * self.rule.base.unit_roundoff))
        # Flash attention takes this sum from its rounded output. The error follows the terms of the matmul before it,
        # even where they cancel there.
        unit = _coarsest(self.rule.base, self.rule.half).unit_roundoff
        return self.noise.scattered(step.func(terms.abs() * kept.reshape(terms.shape), *rest, **kwargs) * (unit / 2))

    def scatter_sum(self, step: Step, args: list[Any], kwargs: dict[str, Any]) -> Tensor:
        total = step.func(*args, **kwargs)
        mass = step.func(*each(lambda x: x.abs() if x.is_floating_point() else x, args), **kwargs).abs()
        terms = step.func(*each(lambda x: torch.ones_like(x) if x.is_floating_point() else x, args))
        atomics = format_of(step.dtype) if step.dtype.itemsize == 2 else EXACT
        noisy = self.noise.summed(total.clone(), mass, terms, _coarsest(atomics, self.rule.arithmetic.sums))
        return torch.where(terms > 1, self._result(step, noisy), total)


class KindOfStep(NamedTuple):
    steps: str  # for the manual
    error: str
    run: Callable[[NoisyReplay, Step, list[Any], dict[str, Any]], Any]
    is_rearranged: bool = False  # whether an error in its operands can matter more than one in its result


NOISE = {
    "add": KindOfStep(
        "Addition and subtraction",
        "Each operand may be off by two float32 ulps. Eight or more in a chain are a sum, as is any loop over them",
        NoisyReplay.add,
        is_rearranged=True,
    ),
    "multiply": KindOfStep(
        "Multiplication, division and roots",
        "Two float32 ulps. `1 / (1 + exp(x))` is a sigmoid, and a multiplication that is then summed is a matmul",
        NoisyReplay.multiply,
    ),
    "function": KindOfStep(
        "Other functions, and any operator that torch cannot decompose",
        "Two float32 ulps in the operand, and one in the result. Sigmoid, tanh, erfc and softplus may be off by an ulp "
        "of 1, and in a half-precision case the first two by what `tanh.approx` is",
        NoisyReplay.function,
        is_rearranged=True,
    ),
    "sum": KindOfStep(
        "Sums, means and running sums",
        "A float32 sum in any order. A softmax may go through its log-sum-exp, and its backward pass may take each "
        "row's sum from the rounded output",
        NoisyReplay.sum,
    ),
    "matmul": KindOfStep(
        "Matmuls and convolutions",
        "The same sum, which may start from a bias. In a half-precision case, each factor may first "
        "be scaled and rounded to that dtype",
        NoisyReplay.sum,
    ),
    "scatter_sum": KindOfStep(
        "`index_add` and `scatter_add`",
        "Atomic additions in any order, in the dtype that the reference adds in",
        NoisyReplay.scatter_sum,
    ),
}


def manual_table() -> str:
    """Writes the table in docs/budget.md."""
    rows = [("Kind of step", "How far a right kernel may err there"), ("---", "---")]
    return "".join(f"| {row[0]} | {row[1]} |\n" for row in [*rows, *NOISE.values()])


_coarsest = cache(coarsest)


def _narrows(source: torch.dtype, target: torch.dtype) -> bool:
    overflows = source == torch.bfloat16 and target == torch.float16
    return overflows or format_of(target).unit_roundoff > format_of(source).unit_roundoff
