"""The float64 result of a reference, and how far noisy replays fall from it."""

import contextlib
import itertools
import math
import statistics
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, partial

import torch
from torch import Tensor

from runner.numerics.budget import REACH, TRUNCATION_STEPS, Expected
from runner.numerics.derived.decisions import Choices, Decisions, Follow
from runner.numerics.derived.noise import ONE_ROUNDING, Rule, format_of
from runner.numerics.derived.noisy_replay import NoisyReplay
from runner.numerics.derived.operators import ARITHMETIC
from runner.numerics.derived.recorded import Recorded
from runner.numerics.derived.replay import OtherSteps
from runner.numerics.derived.tape import Leeway, Tape, origins
from runner.numerics.derived.wide_tensor import is_continuous
from runner.numerics.formats import EXACT, FLOAT32, FORMATS, Arithmetic, Format, coarsest
from runner.numerics.judge import overall_figures
from runner.standalone.tensor_trees import Tensors

# The root mean square of error over standard deviation. A kernel that makes every rounding that it may has about 1.
RMS_ALLOWED = 1.5
# What truncating adds to the standard deviation of one rounding, in quadrature.
TRUNCATION_DEVIATION = 0.74
# A step may flush to zero below 2**-126, and later steps may scale that error up.
UNDERFLOW = 2.0**-100
# Hand-written backward passes start from rounded results, so they are less well conditioned than autograd's.
GRADIENT_FACTOR = 2
# In float32 roundings: what constants and approximate functions may have in common over a whole result.
COMMON_ROUNDINGS = 16
# The noise of the replays that look for jumps, and the factor on a jump that they find. Under twice the noise a kernel
# may still jump further. Four times the noise reaches as far as a budget does, and so across any kink within it.
JUMP_NOISES = {2: 2.0, 4: 1.0}
# This prime keeps the seeds of one block's replays apart from those of the next.
SEED_STRIDE = 1009


@dataclass(frozen=True)
class Result:
    """What is settled about one result before any value is known."""

    dtype: torch.dtype
    rule: Rule
    is_gradient: bool

    @property
    def stored(self) -> Format:
        return coarsest(self.rule.base, format_of(self.dtype))

    @property
    def factor(self) -> int:
        return GRADIENT_FACTOR if self.is_gradient else 1


def results_of(tape: Tape, arithmetic: Arithmetic, gradients: Mapping[str, str]) -> dict[str, Result]:
    """Gives each result its rule, from its dtype."""
    dtypes, inputs = tape.dtypes, {step.dtype for step in tape.steps if step.kind == "input" and step.varies}
    floats = set(filter(is_continuous, dtypes.values()))
    base = FORMATS["float64"] if inputs | floats == {torch.float64} else FLOAT32
    half = arithmetic.storage
    if half == FLOAT32:  # 8-bit inputs are usually widened to the result's dtype
        sources = inputs if all(map(is_continuous, inputs)) and inputs else inputs | floats
        half = coarsest(EXACT, *(format_of(dtype) for dtype in sources if dtype.itemsize == 2))

    def rule(dtype: torch.dtype) -> Rule:
        # A discrete result follows the finest of the float results.
        own = [dtype] if is_continuous(dtype) else floats
        # To run such a recurrence on tensor cores, a kernel goes through several products, and rounds between them.
        is_half = half.unit_roundoff > 0 and ({each.itemsize for each in own} == {2} or tape.has_feedback)
        is_unfused = is_half and "as_written" not in arithmetic.declared
        return Rule(arithmetic, base, half, Leeway.UNFUSED if is_unfused else Leeway.DOT_PRODUCTS)

    return {name: Result(dtype, rule(dtype), name in gradients.values()) for name, dtype in dtypes.items()}


class Spread:
    def __init__(
        self,
        reference: Recorded,
        tensors: Tensors,
        results_of: Callable[[Tape], dict[str, Result]],
        seed: int,
        choices: Choices | None = None,
        undefined: Mapping[str, Tensor] = {},
    ) -> None:
        """Sets up the replays. With `choices`, even none, it keeps what it takes to resolve ties."""
        self.reference, self.tensors, self._seed = reference, tensors, seed * SEED_STRIDE
        self.tape, truth, self.decisions = reference.exact(tensors, partial(Decisions, choices))
        self.results = results_of(self.tape)
        self.truth = {name: _comparable(value) for name, value in truth.items()}
        # Noisy replays are twice as fast in float32, but a reference that asks for float64 may need its range.
        self._dtype = torch.float64 if self.tape.has_float64 else torch.float32
        self.runs = 0
        self._squares: Tensors = {}
        self._undefined = {name: _over(mask, self.truth[name]) for name, mask in undefined.items() if name in truth}
        self._jumps: dict[str, dict[int, Tensor]] = defaultdict(dict)  # the largest error under each noise
        self._overflows: Tensors = {}  # how many runs were not finite where the float64 result is
        self._figures: dict[str, list[tuple[float, float]]] = {}

    @cached_property
    def rules(self) -> list[Rule]:
        return list(dict.fromkeys(result.rule for result in self.results.values()))

    def noisy(self, number: int, coarser: int = 1) -> Iterator[tuple[str, Tensor]]:
        """Yields each result of one noisy replay under its own rule."""
        for rule in self.rules:
            replay = NoisyReplay(
                self.tape, Follow(self.decisions, rule, self._dtype), rule, self._seed + number, coarser
            )
            # Noise can change how many values are distinct, or are not zero. Such a replay adds nothing to the budget.
            with contextlib.suppress(OtherSteps):
                names = [name for name, result in self.results.items() if result.rule == rule]
                yield from replay.run(self.tape, self.tensors, names=names).items()

    def sample_cheaply(self) -> None:
        """Draws one replay for all results, under the strictest rule. That understates the spread of the others."""
        rule = min(self.rules, key=lambda rule: rule.leeway)
        replay = NoisyReplay(self.tape, Follow(self.decisions, None, self._dtype), rule, self._seed, is_cheap=True)
        with contextlib.suppress(OtherSteps):
            for name, result in replay.run(self.tape, self.tensors).items():
                self._add(name, result)
        self.runs += 1

    def sample(self, runs: int, against: dict[str, Expected] | None = None) -> None:
        """Draws noisy replays until there are so many. With `against`, it also measures their gain and RMS error."""
        self._figures = defaultdict(list)
        for number in range(self.runs, runs):
            for name, result in self.noisy(number):
                self._add(name, result)
                if against and against[name].rms is not None:
                    figures = overall_figures(result, against[name])
                    self._figures[name].append((figures.gain - 1, figures.rms))
        self.runs = max(runs, self.runs)

    def sample_jumps(self, runs: int) -> None:
        """Finds errors that are large but rare, as when the winner of a sharp softmax changes.

        These replays have several times the noise. Where errors grow in proportion, they stay within as many budgets.
        """
        for coarser, number in itertools.product(JUMP_NOISES, range(runs)):
            for name, result in self.noisy(-number - 1, coarser):
                if is_continuous(self.results[name].dtype):
                    error = (result.double() - self.truth[name]).abs_().nan_to_num_(0, 0, 0).float()
                    jumps = self._jumps[name]
                    jumps[coarser] = torch.maximum(error, jumps.get(coarser, error))

    def expected(self, trust: float = 1.0) -> dict[str, Expected]:
        """Gives the budgets, from so much of the standard deviation. Before any replay, they are lower bounds."""
        rtol_for = self.rules[0].arithmetic.rtol_for
        return {name: self._expected(name, trust).widened(rtol_for(name)) for name in self.truth}

    def _add(self, name: str, result: Tensor) -> None:
        truth = self.truth[name]
        if not is_continuous(self.results[name].dtype):
            result = _comparable(result)
            differs = (result != truth) & ~(result.isnan() & truth.isnan())
            self._undefined[name] = differs | self._undefined.get(name, False)
            return
        error = result - truth
        if not math.isfinite(error.sum()):
            self._undefined[name] = (truth.isnan() & ~result.isnan()) | self._undefined.get(name, False)
            self._overflows[name] = (truth.isfinite() & ~result.isfinite()).short() + self._overflows.get(name, 0)
            error.nan_to_num_(0, 0, 0)
        self._squares[name] = self._squares[name].addcmul_(error, error) if name in self._squares else error.square_()

    def _is_computed(self, name: str, size: Tensor, deviation: Tensor | None) -> Tensor | None:
        """Gives 0 for each element that may be a pure copy, and 1 for any other. None stands for all ones."""
        if all(step.kind in ARITHMETIC and step.varies for step in origins(self.tape.sources[name])):
            return None
        value = self.truth[name]
        computed = (value.to(self.results[name].dtype) != value) if deviation is None else deviation > 0
        # Every replay gives zero where a step underflows.
        return computed | (size < UNDERFLOW) if self.tape.computes else computed

    def _expected(self, name: str, trust: float) -> Expected:
        value, undefined, result = self.truth[name], self._undefined.get(name), self.results[name]
        judged = ~undefined if undefined is not None and undefined.any() else None
        if not is_continuous(result.dtype):
            return Expected(value, torch.zeros(value.shape, device=value.device), judged=judged)
        stored, size = result.stored, value.float().abs_()
        deviation = (self._squares[name] / self.runs).sqrt_() if name in self._squares else None
        computed = self._is_computed(name, size, deviation)
        # A few replays can all fall close by chance, but the result is always rounded once.
        reach, unit = REACH * result.factor, stored.unit_roundoff
        budget = size.nan_to_num_(0, 0) * (unit * (1 + reach * ONE_ROUNDING))
        if deviation is not None:
            budget = deviation.float().mul_(reach * trust).add_(size, alpha=unit).clamp_(min=budget)
        budget.add_(max(UNDERFLOW, 4 * stored.underflow_error))
        if computed is not None:
            budget.mul_(computed)
        smooth = budget
        for coarser, jump in self._jumps[name].items():
            budget = torch.where(jump > coarser * smooth, budget.maximum(JUMP_NOISES[coarser] * jump), budget)
        if name in self._overflows:
            budget.masked_fill_(self._overflows[name] * 2 > self.runs, torch.inf)
        gain = TRUNCATION_STEPS * stored.unit_roundoff + COMMON_ROUNDINGS * result.rule.base.unit_roundoff
        # The fewer elements there are, the nearer the RMS test comes to the one for an element.
        rms, chance = RMS_ALLOWED, (REACH - RMS_ALLOWED) / math.sqrt(max(1, value.numel()))
        if figures := self._figures.get(name):
            gains, sizes = zip(*figures, strict=True)
            gain += REACH * math.sqrt(statistics.fmean(each**2 for each in gains))
            chance = max(chance, REACH * statistics.pstdev(sizes))
            # The replays show how much of the budget is deviation. A kernel may also truncate its result.
            truncation = TRUNCATION_DEVIATION * REACH * (unit * size / budget).nan_to_num_(0, 0).square_().mean().sqrt()
            rms = math.hypot(RMS_ALLOWED * statistics.fmean(sizes), truncation)
        return Expected(value, budget, gain * result.factor, judged, max(1.0, rms) + chance)


def _over(mask: Tensor, values: Tensor) -> Tensor:
    return mask.reshape(*mask.shape, *[1] * (values.dim() - mask.dim())).expand(values.shape)


def _comparable(result: Tensor) -> Tensor:
    return result.double() if result.is_floating_point() else result
