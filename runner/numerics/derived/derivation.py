"""The budgets for one set of inputs. They start at a lower bound, and get noisy replays only as a kernel needs them."""

import random
from collections.abc import Mapping
from dataclasses import replace

import numpy
import torch

from runner.numerics.budget import Expected
from runner.numerics.derived.block_sum import BlockSum
from runner.numerics.derived.blocks import Block, blocks_for, run_as_written
from runner.numerics.derived.decisions import Choices
from runner.numerics.derived.directions import with_any_constants, with_fitted_constants
from runner.numerics.derived.recorded import Recorded
from runner.numerics.derived.recording import RandomReference
from runner.numerics.derived.spread import Spread, results_of
from runner.numerics.derived.tape import Leeway
from runner.numerics.derived.ties import Ties, kernel_choices, traced
from runner.numerics.derived.wide_tensor import Tensors, is_continuous
from runner.numerics.formats import TF32, Arithmetic
from runner.numerics.judge import LARGE_ERROR, judge, overall_fault, relative_error, shares

# A kernel passes after so few replays only within this share of their spread, which few replays may overstate.
QUICK_STAGES = ((2, 0.45), (5, 0.65))
# The replays behind a budget that is shown, or that a guess is held against.
SETTLED_RUNS = 4
# Noisy replays, replays that look for ties, and the share of the budget above which more cannot save a kernel.
# One pair of replays in two swaps a given tie, so 32 miss it once in 65,000 times.
STAGES = ((8, 2, torch.inf), (16, 32, 4.0), (32, 32, 2.0), (64, 32, 1.0))
# The replays that it takes to know how far the operand of a decision can move.
RUNS_FOR_TIES = 16
# The replays that it takes to know the gain and the RMS error that a right kernel can have.
RUNS_FOR_SUMS = 32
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
        """`gradients` names each input's gradient.

        `undefined` masks what is not judged, over a result's leading axes.
        """
        self._reference, self._seed, self._undefined = reference, seed, undefined
        before = _random_state()
        self.as_written = run_as_written(reference.call, tensors)
        if _random_state() != before:
            raise RandomReference("it draws random numbers")
        self._shapes = {name: result.shape for name, result in self.as_written.items()}
        dtypes = {name: result.dtype for name, result in self.as_written.items()}
        self._results = results_of(dtypes, tensors, arithmetic, gradients)
        self._blocks = [Block()] if undefined else blocks_for(reference.call, tensors, self.as_written, gradients)
        self.expected: dict[str, Expected] = {}
        self._remarks: dict[str, str] = {}
        self._runs, self._is_widened = 0, False
        self._derive_all(tensors, 0)

    def settle(self, tensors: Tensors) -> None:
        """Replaces lower bounds by estimates."""
        if self._runs < SETTLED_RUNS and len(self._blocks) == 1:
            self._derive_all(tensors, SETTLED_RUNS)

    def check_repeatable(self, first: Tensors, tensors: Tensors) -> None:
        """State that a reference keeps between calls would pass for rounding error, and widen the budget."""
        for name, again in run_as_written(self._reference.call, tensors).items():
            if again.shape != first[name].shape or not torch.equal(again, first[name]):
                informative = self.expected[name].informative()
                close = again.shape == first[name].shape and torch.isclose(again.float(), first[name].float(), 1e-2, 0)
                if close is False or (informative & ~close).sum() > informative.sum() / 2:
                    raise RandomReference(f"a second call on the same inputs gives another {name}")

    def release(self) -> None:
        """Frees what judging does not need."""
        self.as_written = {}

    def large_errors(self, results: Tensors) -> dict[str, float]:
        """Finds the results that are far off, and whose budgets still admit more than the reference's roundings."""
        names = [name for name in results if name not in self._remarks and is_continuous(self._results[name].dtype)]
        errors = {name: relative_error(results[name], self.expected[name]) for name in names if self._is_widened}
        return {name: error for name, error in errors.items() if error > LARGE_ERROR}

    def beyond_one_rounding(self, results: Tensors) -> list[str]:
        """Lists the results whose budgets admit half-precision noise, and whose errors exceed one such rounding."""
        found = []
        for name, actual in results.items():
            rule = self._results[name].rule
            unit = max(rule.half.unit_roundoff, rule.arithmetic.is_wide * TF32.unit_roundoff)
            if unit and is_continuous(actual.dtype) and relative_error(actual, self.expected[name]) > unit / 2:
                found.append(name)
        return found

    def ignores(self, precision: str) -> str | None:
        """Says why declaring this precision would change no budget."""
        if precision == "as_written":
            is_half = any(each.rule.half.unit_roundoff and each.dtype.itemsize == 2 for each in self._results.values())
            return None if is_half else "no result is in half precision"
        if precision == "half_accumulate":
            return None if self._has_sums else "the reference has no sum, and carries no state"
        return None if self._has_products else "the reference has no matmul or other sum of products"

    def reconsider(self, results: Tensors, tensors: Tensors) -> dict[str, Expected]:
        """Updates `expected` where `results` fail it, with noisy replays and with the ties as the kernel chose."""
        self._widen_for(results, tensors)
        if judge(results, self.expected).right and (large := self.large_errors(results)):
            self._admit_less(large)
            self._derive_all(tensors, 0)
            self._widen_for(results, tensors)
        for name, remark in self._remarks.items():
            self.expected[name].remark = remark
        return self.expected

    def for_any_kernel(self, tensors: Tensors) -> dict[str, Expected]:
        """Updates `expected` so that it needs no further look: with all replays, and with every tie left open."""
        self._is_widened = True
        for block in self._blocks:
            spread, smooth = self.spread(tensors, block, {}), None
            spread.sample_jumps(RUNS_FOR_JUMPS)
            for runs, _, _ in STAGES:
                spread.sample(runs, against=smooth)
                smooth = spread.expected()
            (ties := Ties(spread)).sample(STAGES[-1][1])
            self._store(block, with_any_constants(spread, ties.allow_all(spread.expected(), None)))
        return self.expected

    def spread(self, tensors: Tensors, block: Block, choices: Choices | None = None) -> Spread:
        return Spread(
            self._reference, block.inputs(tensors), self._results, self._seed + block.start, choices, self._undefined
        )

    @property
    def first_block(self) -> Block:
        return self._blocks[0]

    def _derive_all(self, tensors: Tensors, runs: int) -> None:
        sums: dict[str, BlockSum] = {}
        for block in self._blocks:
            spread = self.spread(tensors, block)
            self._has_sums, self._has_products = spread.tape.has_sums, spread.tape.has_products
            spread.sample(runs)
            self._store(block, parts := spread.expected())
            for name in block.summed:
                sums.setdefault(name, BlockSum(self._results[name].dtype)).add(parts[name], block.rows)
        self.expected |= {name: total.expected() for name, total in sums.items()}
        self._runs, self._is_widened = runs, runs > 0

    def _admit_less(self, errors: Mapping[str, float]) -> None:
        """An allowed rounding is no excuse for a large error. Only what tensor cores need is still admitted."""
        has_half_results = any(each.dtype.itemsize == 2 and not each.is_gradient for each in self._results.values())
        for name, error in errors.items():
            result = self._results[name]
            # A backward pass multiplies the results as they were stored.
            leeway = Leeway.DOT_PRODUCTS if result.is_gradient and has_half_results else Leeway.TENSOR_CORES
            self._results[name] = replace(result, rule=replace(result.rule, leeway=leeway))
            self._remarks[name] = f"all of {name} is off by {error:.0%}, which no rounding of an intermediate excuses"

    def _widen_for(self, results: Tensors, tensors: Tensors) -> None:
        summed = {name: results[name] for name in self._blocks[0].summed if name in results}
        if self._runs < SETTLED_RUNS and not _passes(summed, self.expected):
            self._derive_all(tensors, SETTLED_RUNS)
        for block in self._blocks:
            part = block.results(results)
            if not judge(part, self._part(block)).right and not self._refine(block, part, tensors):
                return  # one wrong block settles it
        # A sum over many blocks has had many noisy replays already, so only a tie could save one that is just wrong.
        if 1 < judge(summed, self.expected).share <= STAGES[2][2]:
            self._blocks = [Block()]
            self._widen_for(results, tensors)
            return
        if self._has_overall_fault(results, summed) and len(self._blocks) > 1 and self._runs < SETTLED_RUNS:
            self._derive_all(tensors, SETTLED_RUNS)
            self._widen_for(results, tensors)
        elif self._has_overall_fault(results, summed):
            least_runs = RUNS_FOR_SUMS if len(self._blocks) > 1 else 0
            self._refine(self._blocks[0], self._blocks[0].results(results), tensors, least_runs)

    def _has_overall_fault(self, results: Tensors, summed: Tensors) -> bool:
        return any(overall_fault(results[name], self.expected[name]) for name in results.keys() - summed.keys())

    def _refine(self, block: Block, results: Tensors, tensors: Tensors, least_runs: int = 0) -> bool:
        """Tells whether each of the block's elements is right in the end."""
        self._is_widened, spread = True, self.spread(tensors, block)
        if not least_runs:
            for runs, trust in QUICK_STAGES:
                spread.sample(runs)
                if _passes(results, expected := spread.expected(trust)):
                    self._store(block, expected)
                    return True
        if not all(tensor.is_floating_point() for tensor in tensors.values()):
            self._reference.forget()  # compiled code may have read an integer where no recording can see it
        expected = self._with_all_replays(block, results, tensors, least_runs)
        self._store(block, expected)
        self._runs = max(self._runs, SETTLED_RUNS * (len(self._blocks) == 1))
        return judge(results, expected).right

    def _with_all_replays(
        self, block: Block, results: Tensors, tensors: Tensors, least_runs: int
    ) -> dict[str, Expected]:
        spread = self.spread(tensors, block, {})
        if any(traced(spread)):
            spread.sample(RUNS_FOR_TIES)
            spread = self.spread(tensors, block, kernel_choices(spread, results))
        smooth, ties = None, Ties(spread)
        for runs, tie_runs, hopeless in STAGES:
            if runs == RUNS_FOR_JUMPS:
                spread.sample_jumps(runs)
            spread.sample(runs, against=smooth)
            expected = smooth = spread.expected()
            if not judge(results, smooth).right:
                ties.sample(tie_runs)
                expected = ties.allow_all(smooth, results)
            if runs >= RUNS_FOR_JUMPS and not _passes(results, expected):
                fitted = with_fitted_constants(spread, results, expected)
                expected = fitted if _passes(results, fitted) else expected
            if (_passes(results, expected) and runs >= least_runs) or judge(results, expected).share > hopeless:
                break
        if spread.tape.has_sums and spread.runs == STAGES[-1][0]:
            return {name: _with_tail(results.get(name), each, spread, name) for name, each in expected.items()}
        return expected

    def _part(self, block: Block) -> dict[str, Expected]:
        return {name: whole.mapped(block.of) for name, whole in self.expected.items() if name not in block.summed}

    def _store(self, block: Block, parts: dict[str, Expected]) -> None:
        if not block.split:
            self.expected.update(parts)
            return
        for name in parts.keys() - block.summed:
            part, device = parts[name], parts[name].value.device
            if name not in self.expected:
                # Float32 is exact enough for a half-precision result, and saves a third of the memory.
                is_narrow = part.value.is_floating_point() and self._results[name].dtype.itemsize <= 2
                value = part.value.new_empty(self._shapes[name], dtype=torch.float32 if is_narrow else None)
                self.expected[name] = replace(part, value=value, budget=part.budget.new_empty(value.shape), judged=None)
            whole = self.expected[name]
            block.of(whole.value).copy_(part.value)
            block.of(whole.budget).copy_(part.budget)
            if part.judged is not None and whole.judged is None:
                whole.judged = torch.ones(whole.value.shape, dtype=torch.bool, device=device)
            if whole.judged is not None:
                block.of(whole.judged).copy_(torch.tensor(True) if part.judged is None else part.judged)
            if whole.gain and whole.rms and part.gain and part.rms:
                whole.gain, whole.rms = max(whole.gain, part.gain), max(whole.rms, part.rms)
        self.expected.update({name: self.expected.pop(name) for name in self._shapes if name in self.expected})


def _passes(results: Tensors, expected: dict[str, Expected]) -> bool:
    return judge(results, expected).right and not any(overall_fault(results[name], expected[name]) for name in results)


def _with_tail(actual: torch.Tensor | None, expected: Expected, spread: Spread, name: str) -> Expected:
    if actual is None or spread.results[name].rule.leeway is not Leeway.UNFUSED:
        return expected
    over = shares(actual, expected) > 1
    if over.count_nonzero() > 1 + TAIL_SHARE * over.numel():
        return expected
    return replace(expected, budget=torch.where(over, expected.budget * TAIL_BUDGETS, expected.budget))


def _random_state() -> object:
    return random.getstate(), numpy.random.get_state(legacy=False)["state"]["pos"]
