"""Steps with a discrete outcome: roundings to a few bits, comparisons and selections.

The float64 run records each outcome. Noisy runs follow the record, so that their spread is smooth. Runs that look for
ties push each operand as far as rounding could have moved it.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from runner.numerics.budget import REACH
from runner.numerics.formats import FLOAT32

# Gives the outcome for an operand that is changed in the given way.
Choose = Callable[[Callable[[Tensor], Tensor]], Tensor]


@dataclass(frozen=True)
class Selection:
    """A top-k, sort or argmax. Its operand and its indices have the axis `dim` moved to the end."""

    dim: int
    ordered: bool
    stable: bool


@dataclass
class Decision:
    outcome: Tensor
    operand: Tensor | None  # kept only to resolve ties
    selection: Selection | None
    squares: dict[object, Tensor] = field(default_factory=dict)  # for each rule, the sum of squared noise

    def reach(self, rule: object, runs: int) -> Tensor:
        """How far rounding can move each element of the operand."""
        return (self.squares.get(rule, torch.zeros(())) / runs).sqrt() * REACH


class Decisions:
    def __init__(self, keep_operands: bool, choices: dict[int, tuple[Tensor, Tensor]]) -> None:
        """`choices` has, for some selections by number, the kernel's indices and the rows where they are valid."""
        self.keep_operands, self.choices = keep_operands, choices
        self.decisions: list[Decision] = []
        self.answers: list[Any] = []

    def decide(self, operand: Callable[[], Tensor], choose: Choose, selection: Selection | None = None) -> Tensor:
        outcome = self.chosen(len(self.decisions), choose(lambda values: values))
        kept = operand().to(torch.float64, copy=True) if self.keep_operands else None
        self.decisions.append(Decision(outcome.clone(), kept, selection))
        return outcome

    def answer(self, value: Any) -> Any:
        """A value that leaves torch for Python."""
        self.answers.append(value)
        return value

    def chosen(self, number: int, own: Tensor) -> Tensor:
        if number not in self.choices:
            return own
        indices, valid = self.choices[number]
        return torch.where(valid, indices, own)


class Follow:
    def __init__(self, record: Decisions, rule: object, numbers_too: bool = False) -> None:
        """With `numbers_too`, `.item()` also gives what it gave in float64."""
        self.rule, self.numbers_too = rule, numbers_too
        self.decisions, self.answers = iter(record.decisions), iter(record.answers)
        self._operand: Tensor | None = None  # of the last decision, in float64

    def decide(self, operand: Callable[[], Tensor], choose: Choose, selection: Selection | None = None) -> Tensor:
        own, decision = choose(lambda values: values), next(self.decisions, None)
        self._operand = None
        if decision is None or decision.outcome.shape != own.shape:  # a Python branch went the other way
            return own
        self._operand = decision.operand
        if decision.operand is not None:
            error = (operand() - decision.operand).nan_to_num_(0, 0, 0)
            # The square of an error far below float32's range would vanish.
            squares = error.add(error.sign(), alpha=FLOAT32.underflow_error).square_()
            decision.squares[self.rule] = squares + decision.squares.get(self.rule, 0)
        return decision.outcome.to(own.dtype, copy=True)

    def worse(self, indices: Tensor, followed: Tensor, own: Callable[[], Tensor]) -> Tensor:
        """Of the last selection's values. Near a tie a loser can be chosen, whose error may be far larger."""
        if self._operand is None:
            return followed
        exact, selected = self._operand.gather(-1, indices), own()
        return torch.where((selected - exact).abs() > (followed - exact).abs(), selected, followed)

    def answer(self, value: Any) -> Any:
        recorded = next(self.answers, value)
        return recorded if isinstance(value, bool) or self.numbers_too else value


class Push:
    def __init__(self, record: Decisions, rule: object, runs: int, selections: bool, number: int) -> None:
        """Pushes either the selections or the other decisions. Runs 2n and 2n + 1 push opposite ways."""
        self.record, self.rule, self.runs, self.selections = record, rule, runs, selections
        self.decisions = enumerate(record.decisions)
        self.generator = torch.Generator().manual_seed(number // 2)
        self.sign = (-1) ** number

    def decide(self, operand: Callable[[], Tensor], choose: Choose, selection: Selection | None = None) -> Tensor:
        number, decision = next(self.decisions, (-1, None))
        if decision is None or decision.operand is None or decision.operand.shape != operand().shape:
            return choose(lambda values: values)
        if number in self.record.choices or self.selections != (selection is not None):
            return self.record.chosen(number, choose(lambda values: values))
        draw = torch.rand(decision.operand.shape, generator=self.generator, dtype=torch.float64).sub_(0.5) * self.sign
        push = draw.sign() * decision.reach(self.rule, self.runs)
        if selection is None or selection.stable:
            return choose(lambda values: values + push)
        # Exactly equal values, zeros and infinities among them, must also come in every order.
        return choose(lambda values: (values.double().clamp(-1e300, 1e300) + push) * (1 + draw * 1e-12) + draw * 1e-300)

    def answer(self, value: Any) -> Any:
        return value
