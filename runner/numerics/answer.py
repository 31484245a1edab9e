"""The expected results of one set of inputs, which judge a kernel's."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Protocol

import torch
from torch import Tensor

from runner.numerics.bits import bits
from runner.numerics.budget import Direction, Expected
from runner.numerics.derived import Derived
from runner.numerics.derived.directions import tested_directions
from runner.numerics.derived.wide_tensor import is_continuous
from runner.numerics.derived.wrong_knob import wrong_knob
from runner.numerics.judge import OverallFault, Verdict, judge, overall_fault

Tensors = dict[str, Tensor]
# An answer does not keep its inputs. To run its reference again, it borrows them for the length of a `with` block.
BorrowInputs = Callable[[], AbstractContextManager[Tensors]]


class DistributionTest(Protocol):
    def wants_more(self) -> bool: ...

    def add(self, results: Tensors) -> None: ...

    def fault(self) -> tuple[str, str] | None:
        """Says what is wrong with the draws so far, and by how much."""


class Answer:
    """Values with fixed budgets."""

    can_be_scripted = True  # whether `expected` alone can judge, as it must in a repro script

    def __init__(self, expected: dict[str, Expected]) -> None:
        self.expected = expected

    def judge(self, results: Tensors, inputs: BorrowInputs) -> Verdict:
        return judge(results, self.expected)

    def overall_faults(self, results: Tensors, inputs: BorrowInputs) -> dict[str, OverallFault]:
        """Finds errors of whole results that are too small to show in any one element."""
        return {name: fault for name in results if (fault := overall_fault(results[name], self.expected[name]))}

    def values_near(self, results: Tensors, inputs: Tensors) -> Tensors:
        """Gives the right values. Where several are right, it takes those in `results`."""
        return {name: each.value for name, each in self.expected.items()}

    def widen_for_any_kernel(self, inputs: Tensors) -> bool:
        """Makes the budgets hold for every right kernel with no further look. Tells whether they may have changed."""
        return False

    def take_results_as_written(self, inputs: BorrowInputs, checks_repeat: bool) -> Tensors:
        """Hands over, once, what the reference gives in its own dtypes, if that is known."""
        return {}

    def settle(self, inputs: BorrowInputs) -> None:
        """Replaces any budget that is only a lower bound by an estimate."""

    def directions(self, results: Tensors, inputs: BorrowInputs) -> list[Direction]:
        """Lists the ways in which these results could be systematically wrong, as far as the reference's steps tell."""
        return []

    def cause(self, name: str, results: Tensors, inputs: BorrowInputs) -> str | None:
        """Says which change to the reference would give this wrong result."""
        return None

    def ignores(self, precision: str, known: tuple[str, ...]) -> str | None:
        """Says why declaring this precision would change no budget. `known` are those that the op lists."""
        return None if precision in known else "this op's budget has no term for it"

    def distribution_test(self) -> DistributionTest | None:
        """Starts a test over many calls, if a right kernel draws its results."""
        return None


class DerivedAnswer(Answer):
    """Its budgets come from noisy runs of a reference. It draws more of those before it fails a kernel."""

    def __init__(self, derived: Derived, fixed: dict[str, Expected] | None = None) -> None:
        """`fixed` has further results, whose budgets stay as they are."""
        super().__init__(derived.expected | (fixed or {}))
        self.derived = derived
        self._refined_for: Tensors | None = None

    def judge(self, results: Tensors, inputs: BorrowInputs) -> Verdict:
        verdict = super().judge(results, inputs)
        is_open = not verdict.right or self.derived.large_errors(self._own(results))
        return super().judge(results, inputs) if is_open and self._refine(results, inputs) else verdict

    def overall_faults(self, results: Tensors, inputs: BorrowInputs) -> dict[str, OverallFault]:
        faults = super().overall_faults(results, inputs)
        return super().overall_faults(results, inputs) if faults and self._refine(results, inputs) else faults

    def values_near(self, results: Tensors, inputs: Tensors) -> Tensors:
        has_indices = any(each.dtype in (torch.int32, torch.int64) for each in results.values())
        sizes = {name: each.value.shape for name, each in self.expected.items()}
        if has_indices and sizes == {name: each.shape for name, each in results.items()}:
            self.expected.update(self.derived.reconsider(results, inputs))
        return super().values_near(results, inputs)

    def widen_for_any_kernel(self, inputs: Tensors) -> bool:
        self.expected.update(self.derived.for_any_kernel(inputs))
        return True

    def take_results_as_written(self, inputs: BorrowInputs, checks_repeat: bool) -> Tensors:
        as_written = self.derived.as_written
        self.derived.release()
        if checks_repeat:
            with inputs() as tensors:
                self.derived.check_repeatable(as_written, tensors)
        return as_written

    def settle(self, inputs: BorrowInputs) -> None:
        with inputs() as tensors:
            self.derived.settle(tensors)
        self.expected.update(self.derived.expected)
        self._refined_for = None

    def directions(self, results: Tensors, inputs: BorrowInputs) -> list[Direction]:
        """A result that is as near as its own rounding lets it be needs none."""
        if not (names := self.derived.beyond_one_rounding(self._own(results))):
            return []
        block = self.derived.first_block
        with inputs() as tensors:
            expected = {name: self.expected[name].mapped(block.of) for name in names if name not in block.summed}
            found = tested_directions(self.derived.spread(tensors, block), expected, expected)
        return [each._replace(values=block.within(each.values, results[each.result].shape)) for each in found]

    def cause(self, name: str, results: Tensors, inputs: BorrowInputs) -> str | None:
        block = self.derived.first_block
        if name not in self.derived.expected or name in block.summed or not is_continuous(results[name].dtype):
            return None
        with inputs() as tensors:
            spread = self.derived.spread(tensors, block)
            return wrong_knob(spread, name, block.of(results[name]), self.expected[name].mapped(block.of))

    def ignores(self, precision: str, known: tuple[str, ...]) -> str | None:
        return self.derived.ignores(precision)

    def _own(self, results: Tensors) -> Tensors:
        return {name: each for name, each in results.items() if name in self.derived.expected}

    def _refine(self, results: Tensors, inputs: BorrowInputs) -> bool:
        """Refines the budgets for these results. False if the last refinement was for the very same."""
        own = self._own(results)
        if self._refined_for is not None and _are_identical(own, self._refined_for):
            return False
        with inputs() as tensors:
            self.expected.update(self.derived.reconsider(own, tensors))
        self._refined_for = own
        return True


def _are_identical(one: Tensors, other: Tensors) -> bool:
    return one.keys() == other.keys() and all(torch.equal(bits(one[name]), bits(other[name])) for name in one)
