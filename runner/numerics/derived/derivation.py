"""The budgets for one set of inputs. They start at a lower bound, and get noisy replays only as a kernel needs them."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace

import torch

from runner.numerics.budget import Expected
from runner.numerics.derived.decisions import Choices
from runner.numerics.derived.directions import with_any_constants, with_fitted_constants
from runner.numerics.derived.recorded import Recorded
from runner.numerics.derived.spread import Result, Spread, results_of
from runner.numerics.derived.tape import Leeway, Tape
from runner.numerics.derived.ties import Ties, kernel_choices, traced
from runner.numerics.derived.wide_tensor import is_continuous
from runner.numerics.formats import TF32, Arithmetic
from runner.numerics.judge import LARGE_ERROR, judge, overall_fault, relative_error, shares
from runner.standalone.tensor_trees import Tensors

# A kernel passes after so few replays only within this share of their spread, which few replays may overstate.
QUICK_STAGES = {1: 0.25, 2: 0.45, 5: 0.65}
# The replays behind a budget that is shown, or that a guess is held against.
SETTLED_RUNS = 4
# Noisy replays, replays that look for ties, and the share of the budget above which more cannot save a kernel.
# One pair of replays in two swaps a given tie, so 32 miss it once in 65,000 times.
STAGES = ((8, 2, torch.inf), (16, 32, 4.0), (32, 32, 2.0), (64, 32, 1.0))
# The replays that it takes to know how far the operand of a decision can move.
RUNS_FOR_TIES = 16
# The stage of this size also looks for rare, large errors, before any kernel is given up.
RUNS_FOR_JUMPS = 16
# The parts of a split sum are now and then far larger than usual, and so is their rounding. So one element, and this
# share of all, may use this many budgets.
TAIL_SHARE, TAIL_BUDGETS = 1e-4, 2.0


class Derived:
    """What a reference gives for one set of inputs. It does not keep the inputs."""

    def __init__(
        self,
        reference: Recorded,
        tensors: Tensors,
        arithmetic: Arithmetic,
        seed: int,
        gradients: Mapping[str, str] = {},
        undefined: Mapping[str, torch.Tensor] = {},
    ) -> None:
        """`gradients` names each input's gradient. `undefined` masks a result's leading axes where it is not judged."""
        self._reference, self._arithmetic, self._seed = reference, arithmetic, seed
        self._gradients, self._undefined = gradients, undefined
        self._results: dict[str, Result] = {}
        self._remarks: dict[str, str] = {}
        self._start(tensors)

    @property
    def dtypes(self) -> dict[str, torch.dtype]:
        return self._quick.tape.dtypes

    @property
    def runs(self) -> int:
        return self._quick.runs

    def settle(self, tensors: Tensors, runs: int = SETTLED_RUNS) -> None:
        """Replaces lower bounds by estimates."""
        if self._quick.runs < runs:
            with self._quick_on(tensors) as spread:
                if runs == 1:
                    spread.sample_cheaply()
                spread.sample(runs)
                self.expected, self._is_widened = spread.expected(QUICK_STAGES.get(runs, 1.0)), True

    def large_errors(self, results: Tensors) -> dict[str, float]:
        """Finds the results that are far off, and whose budgets still admit more than the reference's roundings."""
        names = [name for name in results if name not in self._remarks and is_continuous(self._results[name].dtype)]
        errors = {name: relative_error(results[name], self.expected[name]) for name in names if self._is_widened}
        return {name: error for name, error in errors.items() if error > LARGE_ERROR}

    def ignores(self, precision: str) -> str | None:
        """Says why declaring this precision would change no budget."""
        tape = self._quick.tape
        if precision == "as_written":
            is_half = any(each.rule.half.unit_roundoff and each.dtype.itemsize == 2 for each in self._results.values())
            return None if is_half else "no result is in half precision"
        if precision in ("half_accumulate", "fp8_accumulate"):
            return None if tape.has_sums else "the reference has no sum, and carries no state"
        return None if tape.has_products else "the reference has no matmul or other sum of products"

    def beyond_one_rounding(self, results: Tensors) -> list[str]:
        """Lists the results whose budgets admit half-precision noise, and whose errors exceed one such rounding."""
        found = []
        for name, actual in results.items():
            rule = self._results[name].rule
            unit = max(rule.half.unit_roundoff, rule.arithmetic.is_wide * TF32.unit_roundoff)
            if unit and is_continuous(actual.dtype) and relative_error(actual, self.expected[name]) > unit / 2:
                found.append(name)
        return found

    def reconsider(self, results: Tensors, tensors: Tensors) -> dict[str, Expected]:
        """Updates `expected` where `results` fail it, with noisy replays and with the ties as the kernel chose."""
        if self._widen_for(results, tensors) and (large := self.large_errors(results)):
            self._admit_less(large)
            self._start(tensors)
            self._widen_for(results, tensors)
        for name, remark in self._remarks.items():
            self.expected[name].remark = remark
        return self.expected

    def for_any_kernel(self, tensors: Tensors) -> dict[str, Expected]:
        """Updates `expected` so that it needs no further look: with all replays, and with every tie left open."""
        spread, smooth = self.spread(tensors, {}), None
        spread.sample_jumps(RUNS_FOR_JUMPS)
        for runs, _, _ in STAGES:
            spread.sample(runs, against=smooth)
            smooth = spread.expected()
        (ties := Ties(spread)).sample(STAGES[-1][1])
        self.expected, self._is_widened = with_any_constants(spread, ties.allow_all(spread.expected(), None)), True
        return self.expected

    def spread(self, tensors: Tensors, choices: Choices | None = None) -> Spread:
        return Spread(self._reference, tensors, self._results_of, self._seed, choices, self._undefined)

    def _results_of(self, tape: Tape) -> dict[str, Result]:
        self._results = self._results or results_of(tape, self._arithmetic, self._gradients)
        return self._results

    def _start(self, tensors: Tensors) -> None:
        self._quick = self.spread(tensors)
        self._quick.tensors = {}
        self.expected, self._is_widened = self._quick.expected(), False

    @contextmanager
    def _quick_on(self, tensors: Tensors) -> Iterator[Spread]:
        """Gives the spread that keeps nothing for ties. It goes on from the replays that it has had."""
        self._quick.tensors = tensors
        try:
            yield self._quick
        finally:
            self._quick.tensors = {}

    def _admit_less(self, errors: Mapping[str, float]) -> None:
        """An allowed rounding is no excuse for a large error. Only what tensor cores need is still admitted."""
        has_half_results = any(each.dtype.itemsize == 2 and not each.is_gradient for each in self._results.values())
        for name, error in errors.items():
            result = self._results[name]
            # A backward pass multiplies the results as they were stored.
            leeway = Leeway.DOT_PRODUCTS if result.is_gradient and has_half_results else Leeway.TENSOR_CORES
            self._results[name] = replace(result, rule=replace(result.rule, leeway=leeway))
            self._remarks[name] = f"all of {name} is off by {error:.0%}, which no rounding of an intermediate excuses"

    def _widen_for(self, results: Tensors, tensors: Tensors) -> bool:
        """Tells whether each element is right in the end."""
        if _passes(results, self.expected):
            return True
        for runs in QUICK_STAGES:
            if runs > self._quick.runs:
                self.settle(tensors, runs)
                if _passes(results, self.expected):
                    return True
        if not all(tensor.is_floating_point() for tensor in tensors.values()):
            self._reference.forget()  # compiled code may have read an integer where no recording can see it
        self.expected = self._with_all_replays(results, tensors)
        return judge(results, self.expected).right

    def _with_all_replays(self, results: Tensors, tensors: Tensors) -> dict[str, Expected]:
        spread = self.spread(tensors, {})
        if any(traced(spread)):
            spread.sample(RUNS_FOR_TIES)
            spread = self.spread(tensors, kernel_choices(spread, results))
        smooth, ties = None, Ties(spread)
        for runs, tie_runs, hopeless in STAGES:
            if runs == RUNS_FOR_JUMPS:
                spread.sample_jumps(runs)
            spread.sample(runs, against=smooth)
            expected = smooth = spread.expected()
            if not judge(results, smooth).right:
                ties.sample(tie_runs)
                expected = ties.allow_all(smooth, results)
            if _passes(results, expected):
                return expected
            if runs >= RUNS_FOR_JUMPS and _passes(results, fitted := with_fitted_constants(spread, results, expected)):
                return fitted
            if judge(results, expected).share > hopeless:
                break
        if spread.tape.has_sums and spread.runs == STAGES[-1][0]:
            return {name: _with_tail(results.get(name), each, self._results[name]) for name, each in expected.items()}
        return expected


def _passes(results: Tensors, expected: dict[str, Expected]) -> bool:
    return judge(results, expected).right and not any(overall_fault(results[name], expected[name]) for name in results)


def _with_tail(actual: torch.Tensor | None, expected: Expected, result: Result) -> Expected:
    if actual is None or result.rule.leeway is not Leeway.UNFUSED:
        return expected
    over = shares(actual, expected) > 1
    if over.count_nonzero() > 1 + TAIL_SHARE * over.numel():
        return expected
    return replace(expected, budget=torch.where(over, expected.budget * TAIL_BUDGETS, expected.budget))
