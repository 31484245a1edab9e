"""Steps with a discrete outcome: roundings to a few bits, comparisons and selections.

The exact run notes each outcome. Noisy replays follow it, so that their spread is smooth. Replays that look for
ties push each operand as far as rounding could have moved it.
"""

from collections.abc import Callable
from dataclasses import dataclass, field

import torch
from torch import Tensor

from runner.numerics.budget import REACH
from runner.numerics.formats import FLOAT32

# Gives the outcome for an operand that is changed in the given way.
Choose = Callable[[Callable[[Tensor], Tensor]], Tensor]
# For some selections, by their number: the kernel's indices, and the rows where they are valid.
Choices = dict[int, tuple[Tensor, Tensor]]


@dataclass(frozen=True)
class Selection:
    """A top-k, sort or argmax. Its operand and its indices have the axis `dim` moved to the end."""

    axis: int | None  # None if it selects among all elements
    ordered: bool
    stable: bool
    keepdim: bool

    @property
    def dim(self) -> int:
        return self.axis or 0


@dataclass
class Decision:
    outcome: Tensor
    operand: Tensor | None  # kept only to resolve ties
    selection: Selection | None
    squares: dict[object, Tensor] = field(default_factory=dict)  # for each rule, the sum of squared noise

    def reach(self, rule: object, runs: int) -> Tensor:
        """Gives how far rounding can move each element of the operand."""
        return (self.squares.get(rule, torch.zeros(())) / runs).sqrt() * REACH


class Decisions:
    def __init__(self, choices: Choices | None = None) -> None:
        """Starts with no decisions. With `choices`, even none, it also keeps each operand."""
        self._keeps_operands, self.choices = choices is not None, choices or {}
        self.decisions: list[Decision] = []

    def decide(self, operand: Callable[[], Tensor], choose: Choose, selection: Selection | None = None) -> Tensor:
        outcome = self.chosen(len(self.decisions), choose(lambda values: values))
        kept = operand().to(torch.float64, copy=True) if self._keeps_operands else None
        self.decisions.append(Decision(outcome.detach().clone(), kept, selection))
        return outcome

    def chosen(self, number: int, own: Tensor) -> Tensor:
        if number not in self.choices:
            return own
        indices, valid = self.choices[number]
        return torch.where(valid, indices, own)


class Follow:
    def __init__(self, record: Decisions, rule: object, dtype: torch.dtype) -> None:
        """It notes how far each operand has moved, under the `rule`, unless that is None."""
        self.rule, self.dtype, self.decisions = rule, dtype, iter(record.decisions)
        self._operand: Tensor | None = None  # of the last decision, in float64

    def decide(self, operand: Callable[[], Tensor], choose: Choose, selection: Selection | None = None) -> Tensor:
        decision = next(self.decisions)
        self._operand = None if self.rule is None else decision.operand
        if self._operand is not None:
            error = (operand() - self._operand).nan_to_num_(0, 0, 0)
            # The square of an error far below float32's range would vanish.
            squares = error.add(error.sign(), alpha=FLOAT32.underflow_error).square_()
            decision.squares[self.rule] = squares + decision.squares.get(self.rule, 0)
        return decision.outcome.to(dtype=self.dtype if decision.outcome.dtype == torch.float64 else None, copy=True)

    def worse(self, indices: Tensor, followed: Tensor, own: Callable[[], Tensor]) -> Tensor:
        """Takes the worse of a selection's values. Near a tie a loser can be chosen, whose error may be far larger."""
        if self._operand is None:
            return followed
        exact, selected = self._operand.gather(-1, indices), own()
        return torch.where((selected - exact).abs() > (followed - exact).abs(), selected, followed)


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
        draw = torch.rand(decision.operand.shape, generator=self.generator, dtype=torch.float64, device="cpu")
        draw = draw.sub_(0.5).mul_(self.sign).to(decision.operand.device)
        push = draw.sign() * decision.reach(self.rule, self.runs)
        if selection is None or selection.stable:
            return choose(lambda values: values + push)
        # Exactly equal values, zeros and infinities among them, must also come in every order.
        return choose(lambda values: (values.double().clamp(-1e300, 1e300) + push) * (1 + draw * 1e-12) + draw * 1e-300)
