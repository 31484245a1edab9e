"""The expected results of one set of inputs, which judge a kernel's."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor

from runner.numerics.budget import Direction, Expected
from runner.numerics.judge import ErrorSums, OverallFault, Verdict, error_sums, judge, overall_fault

Tensors = dict[str, Tensor]
# An answer does not own its inputs. To run its reference again, it borrows them for the length of a `with` block.
BorrowInputs = Callable[[], AbstractContextManager[Tensors]]
# Gives what another job has computed under this key, or else computes it and leaves it for the others.
Share = Callable[[object, Callable[[], dict[str, Expected]]], dict[str, Expected]]


class DistributionTest(Protocol):
    remark: str | None  # on what the job cannot see

    def wants_more(self) -> bool: ...

    def add(self, results: Tensors) -> None: ...

    def are_alike(self, one: Tensors, other: Tensors) -> bool:
        """Tells whether two results come from the same draws."""

    def fault(self) -> str | None:
        """Says what is wrong with the draws so far."""


@dataclass(frozen=True)
class Rows:
    """A range of indices along one axis, in the tensors that have these names. By default it stands for everything."""

    names: frozenset[str] = frozenset()
    axis: int = 0
    start: int = 0
    count: int = 0

    def of(self, name: str, tensor: Tensor) -> Tensor:
        return tensor.narrow(self.axis, self.start, self.count) if name in self.names else tensor

    def of_all(self, tensors: Tensors) -> Tensors:
        return {name: self.of(name, tensor) for name, tensor in tensors.items()}

    def among_zeros(self, name: str, part: Tensor, shape: torch.Size) -> Tensor:
        whole = part.new_zeros(shape)
        self.of(name, whole).copy_(part)
        return whole


@dataclass(frozen=True)
class Part:
    """What is expected of some rows. A large answer is never held whole unless a kernel has failed it."""

    rows: Rows
    expected: dict[str, Expected]


class Answer:
    """Values with fixed budgets."""

    can_be_scripted = True  # whether `expected` alone can judge, as it must in a repro script
    is_random = False  # whether a right kernel's results change from call to call

    def __init__(self, expected: dict[str, Expected]) -> None:
        self.expected = expected

    def connect(self, inputs: BorrowInputs, share: Share | None, progress: Callable[[str], None]) -> None:
        """Tells it where its inputs are from now on, how to share work with other jobs, and how to show progress."""

    def widen_to(self, rtol_for: Callable[[str], float]) -> None:
        """Applies `rtol=` to the budgets that are fixed. A derived budget has it from its arithmetic."""
        self.expected = {name: each.widened(rtol_for(name)) for name, each in self.expected.items()}

    def judge(self, results: Tensors) -> Verdict:
        return judge(results, self.expected)

    def overall_faults(self, results: Tensors) -> dict[str, OverallFault]:
        """Finds errors that are too small to show in any one element, in results that it has just judged."""
        return {name: fault for name in results if (fault := overall_fault(results[name], self.expected[name]))}

    def errors(self, results: Tensors) -> dict[str, ErrorSums]:
        """Measures results that it has just judged."""
        return {name: error_sums(result, self.expected[name]) for name, result in results.items()}

    def parts(self) -> Iterator[Part]:
        yield Part(Rows(), self.expected)

    @property
    def first_part(self) -> Part:
        return next(self.parts())

    def part_with_fault(self) -> Part:
        """Gives as much as a diagnosis can hold of the results that it has last failed."""
        return Part(Rows(), self.expected)

    def result_shapes(self) -> dict[str, torch.Size]:
        """Gives those that may depend on the values."""
        return {}

    def values_near(self, results: Tensors) -> Tensors:
        """Gives the right values. Where several are right, it takes those in `results`."""
        return {name: each.value for name, each in self.expected.items()}

    def widen_for_any_kernel(self) -> bool:
        """Makes the budgets hold for every right kernel with no further look. Tells whether they may have changed."""
        return False

    def own_faults(self, checks_repeat: bool) -> dict[str, str]:
        """Runs the reference as it is written. Gives "NaN", "infinity" or "inexact" for each result that fails."""
        return {}

    def settle(self) -> None:
        """Replaces any budget that is only a lower bound by an estimate."""

    def directions(self, results: Tensors) -> list[Direction]:
        """Lists the ways in which the first part could be systematically wrong, from the reference's steps."""
        return []

    def cause(self, name: str, results: Tensors) -> str | None:
        """Says which change to the reference would give this wrong result."""
        return None

    def ignores(self, precision: str, known: tuple[str, ...]) -> str | None:
        """Says why declaring this precision would change no budget. `known` are those that the op lists."""
        return None if precision in known else "this op's budget has no term for it"

    def distribution_test(self) -> DistributionTest | None:
        """Starts a test over many calls, if a right kernel draws its results."""
        return None
