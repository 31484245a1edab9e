"""The float64 result of a reference, and how far noisy runs fall from it."""

import itertools
import math
import statistics
from collections import defaultdict

import torch
from torch import Tensor

from runner.numerics.budget import REACH, TRUNCATION_STEPS, Expected
from runner.numerics.derived.decisions import Decisions, Follow
from runner.numerics.derived.noise import ONE_ROUNDING, Noise, Rule, format_of
from runner.numerics.derived.wide_run import WideRun
from runner.numerics.derived.wide_tensor import Call, Tensors, is_continuous
from runner.numerics.formats import EXACT, FLOAT32, FORMATS, Arithmetic, coarsest
from runner.numerics.judge import overall_figures

# The root mean square of error over deviation. A kernel that makes every rounding that it may has about 1.
RMS_ALLOWED = 1.5
# What truncating adds to the deviation of one rounding, in quadrature.
TRUNCATION_DEVIATION = 0.74
# A step may flush to zero below 2**-126, and later steps may scale that error up.
UNDERFLOW = 2.0**-100


def rules_for(dtypes: dict[str, torch.dtype], tensors: Tensors, arithmetic: Arithmetic) -> dict[str, Rule]:
    """The rule for each result, from its dtype."""
    inputs = {tensor.dtype for tensor in tensors.values() if tensor.is_floating_point()}
    floats = set(filter(is_continuous, dtypes.values()))
    base = FORMATS["float64"] if inputs | floats == {torch.float64} else FLOAT32
    half = arithmetic.storage
    if half is FLOAT32:  # 8-bit inputs are usually widened to the result's dtype
        sources = inputs if all(map(is_continuous, inputs)) and inputs else inputs | floats
        half = coarsest(EXACT, *(format_of(dtype) for dtype in sources if dtype.itemsize == 2))

    def rule(dtype: torch.dtype) -> Rule:
        # A discrete result follows the finest of the float results.
        own = [dtype] if is_continuous(dtype) else floats
        is_half = half.unit_roundoff > 0 and {each.itemsize for each in own} == {2}
        return Rule(arithmetic, base, half, is_half and "as_written" not in arithmetic.declared)

    return {name: rule(dtype) for name, dtype in dtypes.items()}


class Spread:
    def __init__(
        self, call: Call, tensors: Tensors, dtypes: dict[str, torch.dtype], rules: dict[str, Rule], record: Decisions
    ) -> None:
        self.call, self.tensors, self.dtypes, self.rules, self.record = call, tensors, dtypes, rules, record
        run = WideRun(record)
        self.truth = {name: _comparable(value) for name, value in run.results(call, tensors).items()}
        self._computes, self._products = run.computes, run.products
        # Noisy runs are twice as fast in float32, but a reference that asks for float64 may need its range.
        self._dtype = torch.float64 if run.has_float64 else torch.float32
        self.runs = 0
        self._squares = {name: torch.zeros(value.shape, dtype=torch.float64) for name, value in self.truth.items()}
        self._undefined: Tensors = {}
        self._jumps: Tensors = {}
        self._overflows: Tensors = {}  # how many runs were not finite where the float64 result is
        self._figures: dict[str, list[tuple[float, float]]] = {}

    def sample(self, runs: int, seed: int, against: dict[str, Expected] | None = None) -> None:
        """Draw noisy runs until there are so many. With `against`, also measure their gain and RMS error."""
        self._figures = defaultdict(list)
        for number in range(self.runs, runs):
            for rule in dict.fromkeys(self.rules.values()):
                for name, result in self._noisy(rule, seed * 1009 + number).items():
                    if self.rules[name] == rule and result.shape == self.truth[name].shape:
                        self._add(name, _comparable(result))
                        if against and against[name].rms is not None:
                            figures = overall_figures(result, against[name])
                            self._figures[name].append((figures.gain - 1, figures.rms))
        self.runs = runs

    def sample_jumps(self, runs: int, seed: int) -> None:
        """Finds errors that are large but rare, as when the winner of a sharp softmax changes.

        These runs have twice the noise. Where errors grow in proportion, they stay inside six deviations.
        """
        for number, rule in itertools.product(range(runs), dict.fromkeys(self.rules.values())):
            for name, result in self._noisy(rule, -seed * 1009 - number - 1, coarser=2).items():
                truth = self.truth[name]
                if self.rules[name] == rule and is_continuous(self.dtypes[name]) and result.shape == truth.shape:
                    error = (result.double() - truth).abs_().nan_to_num_(0, 0, 0).float()
                    self._jumps[name] = torch.maximum(error, self._jumps.get(name, error))

    def expected(self, least: bool = False) -> dict[str, Expected]:
        """`least` gives what no number of runs can go below. The runs then show only which elements are pure copies."""
        if least:
            self._undefined, self._overflows = {}, {}
        return {name: self._expected(name, least) for name in self.truth}

    def _noisy(self, rule: Rule, seed: int, coarser: int = 1) -> Tensors:
        def run(numbers_too: bool) -> Tensors:
            noise = Noise(rule, seed, self._products, self._dtype, coarser)
            return WideRun(Follow(self.record, rule, numbers_too), noise).results(self.call, self.tensors)

        try:
            return run(numbers_too=False)
        except Exception:  # noise can trip an assert on a Python number
            return run(numbers_too=True)

    def _add(self, name: str, result: Tensor) -> None:
        truth = self.truth[name]
        if not is_continuous(self.dtypes[name]):
            differs = (result != truth) & ~(result.isnan() & truth.isnan())
            self._undefined[name] = differs | self._undefined.get(name, False)
            return
        error = result - truth
        if not math.isfinite(error.sum()):
            self._undefined[name] = (truth.isnan() & ~result.isnan()) | self._undefined.get(name, False)
            self._overflows[name] = (truth.isfinite() & ~result.isfinite()).short() + self._overflows.get(name, 0)
            error.nan_to_num_(0, 0, 0)
        self._squares[name].addcmul_(error, error)

    def _expected(self, name: str, least: bool) -> Expected:
        value, undefined = self.truth[name], self._undefined.get(name)
        judged = ~undefined if undefined is not None and undefined.any() else None
        if not is_continuous(self.dtypes[name]):
            return Expected(value, torch.zeros(value.shape), judged=judged)
        rule, stored = self.rules[name], coarsest(self.rules[name].base, format_of(self.dtypes[name]))
        deviation = (self._squares[name] / self.runs).sqrt_()
        size = value.float().abs_()
        computed = deviation.sign().float()  # 0 for a pure copy
        if self._computes:  # every run gives zero where a step underflows
            computed = torch.maximum(computed, (UNDERFLOW - size).nan_to_num_(0).sign_())
        last_place = size.nan_to_num_(0, 0).mul_(stored.unit_roundoff)
        # A few runs can all fall close by chance, but the result is always rounded once.
        budget = last_place * ONE_ROUNDING if least else torch.maximum(deviation.float(), last_place * ONE_ROUNDING)
        # Hand-written backward passes start from rounded results, so they are less well conditioned than autograd's.
        factor = 2 if name.startswith("grad_") else 1
        budget.mul_(REACH * factor).add_(last_place).add_(max(UNDERFLOW, 4 * stored.underflow_error)).mul_(computed)
        if name in self._jumps:
            # A weight that jumps in some runs may jump further in a kernel.
            budget = torch.where(self._jumps[name] > 2 * budget, 2 * self._jumps[name], budget)
        if name in self._overflows:
            budget.masked_fill_(self._overflows[name] * 2 > self.runs, torch.inf)

        gain = TRUNCATION_STEPS * stored.unit_roundoff + 16 * rule.base.unit_roundoff
        # The fewer elements there are, the nearer the RMS test comes to the one for an element.
        rms, chance = RMS_ALLOWED, (REACH - RMS_ALLOWED) / math.sqrt(max(1, value.numel()))
        if figures := self._figures.get(name):
            gains, sizes = zip(*figures, strict=True)
            gain += REACH * math.sqrt(statistics.fmean(each**2 for each in gains))
            chance = max(chance, REACH * statistics.pstdev(sizes))
            # The runs show how much of the budget is deviation. A kernel may also truncate its result.
            truncation = TRUNCATION_DEVIATION * REACH * (last_place / budget).nan_to_num_(0, 0).square_().mean().sqrt()
            rms = math.hypot(RMS_ALLOWED * statistics.fmean(sizes), truncation)
        return Expected(value, budget, gain * factor, judged, max(1.0, rms) + chance)


def _comparable(result: Tensor) -> Tensor:
    return result.double() if result.is_floating_point() else result
