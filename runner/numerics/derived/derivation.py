"""Derives the budgets from few noisy runs, and draws more before a kernel is failed."""

import random
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy
import torch

from runner.numerics.budget import Expected
from runner.numerics.derived.block_sum import BlockSum
from runner.numerics.derived.blocks import Block, blocks_for, run_as_written
from runner.numerics.derived.decisions import Decisions
from runner.numerics.derived.spread import Spread, rules_for
from runner.numerics.derived.ties import Ties, kernel_choices, traced
from runner.numerics.derived.wide_mode import RandomReference
from runner.numerics.derived.wide_tensor import Call, Tensors
from runner.numerics.formats import Arithmetic
from runner.numerics.judge import judge, overall_fault

FIRST_RUNS = 4
# Noisy runs, runs that look for ties, and the share of the budget above which more runs cannot save a kernel.
# One pair of runs in two swaps a given tie, so 32 runs miss it once in 65,000 times.
STAGES = ((8, 2, torch.inf), (16, 32, 4.0), (32, 32, 2.0), (64, 32, 1.0))
# The runs that it takes to know how far the operand of a decision can move.
RUNS_FOR_TIES = 16
# The runs that it takes to know the gain and the RMS error that a right kernel can have.
RUNS_FOR_SUMS = 32
# The stage of this size also looks for rare, large errors, before any kernel is given up.
RUNS_FOR_JUMPS = 16


@dataclass
class LowerBound:
    """Counts how often a budget's lower bound has sufficed in one job. It takes one run, but spoils `budget_share`."""

    tried: int = 0
    failed: int = 0

    def is_worth_trying(self) -> bool:
        """It is given up once it has failed on more than a third of the inputs, and twice."""
        return 3 * (self.failed - 1) <= self.tried


class Derived:
    """What a reference gives for one set of inputs. It does not keep the inputs."""

    def __init__(
        self,
        call: Call,
        tensors: Tensors,
        arithmetic: Arithmetic,
        seed: int,
        gradients: Mapping[str, str] = {},
        lower_bound: LowerBound | None = None,
    ) -> None:
        """`call` runs the reference on the tensors that it is given, and returns every result by name."""
        self._call, self._seed = call, seed
        before = _random_state()
        self.as_written = run_as_written(call, tensors)
        if _random_state() != before:
            raise RandomReference("it draws random numbers")
        self._dtypes = {name: result.dtype for name, result in self.as_written.items()}
        self._rules = rules_for(self._dtypes, tensors, arithmetic)
        self._blocks = blocks_for(call, tensors, self.as_written, gradients)
        self.expected: dict[str, Expected] = {}
        self._lower_bound = lower_bound or LowerBound()
        self._is_least = lower_bound is not None and len(self._blocks) == 1 and lower_bound.is_worth_trying()
        self._lower_bound.tried += self._is_least
        self._first_runs(tensors)

    def _first_runs(self, tensors: Tensors) -> None:
        sums: dict[str, BlockSum] = {}
        for block in self._blocks:
            spread = self._spread(block, tensors, Decisions(keep_operands=False, choices={}))
            spread.sample(1 if self._is_least else FIRST_RUNS, self._seed + block.start)
            self._store(block, parts := spread.expected(self._is_least))
            for name in block.summed:
                sums.setdefault(name, BlockSum(self._dtypes[name])).add(parts[name], block.rows)
        self.expected |= {name: total.expected() for name, total in sums.items()}

    def check_repeatable(self, first: Tensors, tensors: Tensors) -> None:
        """State that a reference keeps between calls would pass for rounding error, and widen the budget."""
        for name, again in run_as_written(self._call, tensors).items():
            if again.shape != first[name].shape or not torch.equal(again, first[name]):
                informative = self.expected[name].informative()
                close = again.shape == first[name].shape and torch.isclose(again.float(), first[name].float(), 1e-2, 0)
                if close is False or (informative & ~close).sum() > informative.sum() / 2:
                    raise RandomReference(f"a second call on the same inputs gives another {name}")

    def release(self) -> None:
        """Free what judging does not need."""
        self.as_written = {}

    def reconsider(self, results: Tensors, tensors: Tensors) -> dict[str, Expected]:
        """Update `expected` where `results` fail it, with more noisy runs and with the ties as the kernel chose."""
        if self._is_least:
            self._is_least = False
            self._lower_bound.failed += 1
            self._first_runs(tensors)
        for block in self._blocks:
            part = block.results(results)
            if not judge(part, self._part(block)).right and not self._refine(block, part, tensors):
                return self.expected  # one wrong block settles it
        faulty = {name for name, result in results.items() if overall_fault(result, self.expected[name])}
        summed = {name: results[name] for name in self._blocks[0].summed if name in results}
        # A sum over many blocks has had many noisy runs already, so only a tie could still save one that is just wrong.
        if 1 < judge(summed, self.expected).share <= STAGES[2][2]:
            self._blocks = [Block()]
            return self.reconsider(results, tensors)
        if faulty - summed.keys():
            self._refine(self._blocks[0], self._blocks[0].results(results), tensors, RUNS_FOR_SUMS)
        return self.expected

    def for_any_kernel(self, tensors: Tensors) -> dict[str, Expected]:
        """Update `expected` so that it needs no further look: with all noisy runs, and with every tie left open."""
        self._is_least = False
        for block in self._blocks:
            spread, smooth = self._spread(block, tensors, Decisions(keep_operands=True, choices={})), None
            spread.sample_jumps(RUNS_FOR_JUMPS, self._seed + block.start)
            for runs, _, _ in STAGES:
                spread.sample(runs, self._seed + block.start, against=smooth)
                smooth = spread.expected()
            (ties := Ties(spread)).sample(STAGES[-1][1])
            self._store(block, ties.allow_all(spread.expected(), None))
        return self.expected

    def _spread(self, block: Block, tensors: Tensors, record: Decisions) -> Spread:
        return Spread(self._call, block.inputs(tensors), self._dtypes, self._rules, record)

    def _refine(self, block: Block, results: Tensors, tensors: Tensors, least_runs: int = 0) -> bool:
        """Whether each of the block's elements is right in the end."""
        seed = self._seed + block.start
        spread = self._spread(block, tensors, Decisions(keep_operands=True, choices={}))
        if any(traced(spread)):
            spread.sample(RUNS_FOR_TIES, seed)
            spread = self._spread(
                block, tensors, Decisions(keep_operands=True, choices=kernel_choices(spread, results))
            )
        smooth, ties = None, Ties(spread)
        for runs, tie_runs, hopeless in STAGES:
            if runs == RUNS_FOR_JUMPS:
                spread.sample_jumps(runs, seed)
            spread.sample(runs, seed, against=smooth)
            expected = smooth = spread.expected()
            if not judge(results, smooth).right:
                ties.sample(tie_runs)
                expected = ties.allow_all(smooth, results)
            share = judge(results, expected).share
            passes = share <= 1 and not any(overall_fault(results[name], expected[name]) for name in results)
            if (passes and runs >= least_runs) or share > hopeless:
                break
        self._store(block, expected)
        return share <= 1

    def _part(self, block: Block) -> dict[str, Expected]:
        return {name: whole.mapped(block.of) for name, whole in self.expected.items() if name not in block.summed}

    def _store(self, block: Block, parts: dict[str, Expected]) -> None:
        if not block.split:
            self.expected.update(parts)
            return
        for name, part in ((name, part) for name, part in parts.items() if name not in block.summed):
            if name not in self.expected:
                shape = self.as_written[name].shape
                # Float32 is exact enough for a half-precision result, and saves a third of the memory.
                is_narrow = part.value.is_floating_point() and self._dtypes[name].itemsize <= 2
                value = torch.empty(shape, dtype=torch.float32 if is_narrow else part.value.dtype)
                self.expected[name] = replace(part, value=value, budget=torch.empty(shape), judged=None)
            whole = self.expected[name]
            block.of(whole.value).copy_(part.value)
            block.of(whole.budget).copy_(part.budget)
            if part.judged is not None and whole.judged is None:
                whole.judged = torch.ones(whole.value.shape, dtype=torch.bool)
            if whole.judged is not None:
                block.of(whole.judged).copy_(torch.tensor(True) if part.judged is None else part.judged)
            if whole.gain and whole.rms and part.gain and part.rms:
                whole.gain, whole.rms = max(whole.gain, part.gain), max(whole.rms, part.rms)


def _random_state() -> object:
    return random.getstate(), numpy.random.get_state(legacy=False)["state"]["pos"]
