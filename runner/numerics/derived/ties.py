"""Accepts a kernel's choice where rounding leaves the right one open."""

import contextlib
from collections.abc import Iterator
from dataclasses import replace

import torch
from torch import Tensor

from runner.numerics.budget import Expected
from runner.numerics.derived.decisions import Choices, Decision, Decisions, Push
from runner.numerics.derived.spread import Spread
from runner.numerics.derived.wide_tensor import is_continuous
from runner.numerics.judge import shares
from runner.standalone.tensor_trees import Tensors

Ranges = dict[str, tuple[Tensor, Tensor]]
# These runs find each member of a tie of 20 values. In a wider one, some members show in under one run of RARE.
RUNS_FOR_WIDE_TIES, RARE = 256, 16
RUNS_FOR_KINKS = 16


def traced(spread: Spread) -> Iterator[tuple[str, int, int]]:
    """Yields each result that is a selection's first indices: its name, the selection's number, and how many."""
    for name, result in spread.truth.items():
        if result.is_floating_point() or result.dtype == torch.bool or not result.numel():
            continue
        for number, decision in reversed(list(enumerate(spread.decisions.decisions))):
            if decision.selection and decision.outcome.numel():
                count, rest = divmod(result.numel(), decision.outcome[..., 0].numel())
                first = decision.outcome[..., :count].movedim(-1, decision.selection.dim)
                if not rest and torch.equal(first.flatten(), result.flatten().long()):
                    yield name, number, count
                    break


def kernel_choices(spread: Spread, results: Tensors) -> Choices:
    """Gives, for each selection that shows in a result, the kernel's indices, and the rows where they are valid."""
    choices = {}
    for name, number, count in traced(spread):
        decision = spread.decisions.decisions[number]
        assert decision.selection
        shape = decision.outcome[..., :count].movedim(-1, decision.selection.dim).shape
        if name in results:
            indices = results[name].long().reshape(shape).movedim(decision.selection.dim, -1)
            choices[number] = _checked(decision, indices, decision.reach(spread.results[name].rule, spread.runs))
    return choices


def _checked(decision: Decision, given: Tensor, reach: Tensor) -> tuple[Tensor, Tensor]:
    values, selection, outcome = decision.operand, decision.selection, decision.outcome
    assert values is not None and selection
    count, reach = given.shape[-1], reach.expand_as(values)
    indices = given.clamp(0, values.shape[-1] - 1)
    own, right = indices, outcome[..., :count]
    if not selection.ordered:
        own, right = (each.gather(-1, values.gather(-1, each).argsort(-1)) for each in (own, right))
    found, wanted = values.gather(-1, own), values.gather(-1, right)
    slack = reach.gather(-1, own) + reach.gather(-1, right)
    close = ((found - wanted).abs() <= slack) | (found == wanted) | (found.isnan() & wanted.isnan())
    if selection.stable:
        close &= (own == right) | (slack > 0)
    distinct = (indices.sort(-1).values.diff(dim=-1) != 0).all(-1, keepdim=True)
    valid = distinct & (close & (indices == given)).all(-1, keepdim=True)
    # The indices that the result leaves out follow in their own order.
    rank = torch.full(values.shape, 2 * values.shape[-1])
    rank.scatter_(-1, outcome, torch.arange(count, count + outcome.shape[-1]).expand_as(outcome))
    rank.scatter_(-1, indices, torch.arange(count).expand_as(indices))
    return rank.argsort(-1)[..., : outcome.shape[-1]], valid


class Ties:
    """The range of each result over the ties that no result shows."""

    def __init__(self, spread: Spread) -> None:
        self.spread = spread
        self.runs = 0
        self.rounded: Ranges = {}  # over roundings and comparisons
        self.selected: Ranges = {}
        self._moves: Tensors = {}  # for each element, in how many runs a selection changed it

    def sample(self, runs: int) -> None:
        runs = max(runs, self.runs)
        self._extend(self.rounded, False, range(self.runs, runs))
        self._extend(self.selected, True, range(self.runs, runs))
        self._extend_over_kinks(range(self.runs, min(runs, RUNS_FOR_KINKS)))
        self.runs = runs

    def allow_all(self, expected: dict[str, Expected], results: Tensors | None) -> dict[str, Expected]:
        """Gives the budgets with the ties allowed. Without `results`, they hold for any kernel."""
        allowed = {name: self._allow(name, each, (results or {}).get(name)) for name, each in expected.items()}
        if self.runs < RUNS_FOR_WIDE_TIES and self._may_explain(allowed, results):
            self.sample(RUNS_FOR_WIDE_TIES)
            return self.allow_all(expected, results)
        indices = {name for name, _, _ in traced(self.spread)}
        for name, moves in ((name, moves) for name, moves in self._moves.items() if moves.dim()):
            if name in indices and moves.dim() > 1:
                # A tie further up changes what there is to choose from, so the kernel's choice cannot be checked.
                rows, affected = moves.any(-1, keepdim=True), list(allowed)
            else:
                # In a tie of very many values each is chosen rarely, and the runs will have missed some.
                rare = (moves > 0) & (moves * RARE < self.runs) & (self.runs >= RUNS_FOR_WIDE_TIES)
                rows, affected = rare.any(-1, keepdim=True), [name]
            for other in (other for other in affected if allowed[other].value.shape[:-1] == rows.shape[:-1]):
                if rows.any() and allowed[other].value.dim():
                    judged, open_rows = allowed[other].judged, rows.expand(allowed[other].value.shape)
                    allowed[other] = replace(
                        allowed[other], judged=~open_rows if judged is None else judged & ~open_rows
                    )
        return allowed

    def _may_explain(self, expected: dict[str, Expected], results: Tensors | None) -> bool:
        """Tells whether something is wrong, and all of it lies in rows that a tie changes."""
        moved = {
            name: moves.any(-1, keepdim=True) for name, moves in self._moves.items() if moves.dim() and moves.any()
        }
        if not moved or results is None:
            return bool(moved)
        wrong = {name: shares(result, expected[name]) > 1 for name, result in results.items()}
        wrong = {name: each for name, each in wrong.items() if each.any()}
        return bool(wrong) and all(name in moved and bool((moved[name] | ~each).all()) for name, each in wrong.items())

    def _allow(self, name: str, expected: Expected, actual: Tensor | None) -> Expected:
        """Admits what ties can change. Without `actual`, a discrete result may be off by that in either direction."""
        value, budget, judged = expected.value, expected.budget, expected.judged
        if name in self.selected:
            # The other valid selections are too many to list, so what they change is not judged.
            moved = _distance(value, *self.selected[name])
            judged = (moved <= budget) if judged is None else judged & (moved <= budget)
            budget = budget + moved * judged
        if name in self.rounded and (actual is None or is_continuous(self.spread.results[name].dtype)):
            budget = budget + 1.5 * _distance(value, *self.rounded[name])
        elif name in self.rounded and actual is not None:
            low, high = self.rounded[name]
            found = actual.to(value.dtype)
            value = torch.where((low <= found) & (found <= high), found, value)
        return replace(expected, value=value, budget=budget, judged=None if judged is None or judged.all() else judged)

    def _extend(self, ranges: Ranges, selections: bool, numbers: range) -> None:
        spread, record = self.spread, self.spread.decisions
        hidden = [each for number, each in enumerate(record.decisions) if number not in record.choices]
        own = [each for each in hidden if (each.selection is not None) == selections]
        for rule in spread.rules:
            if not any(each.selection or each.reach(rule, spread.runs).any() for each in own):
                continue
            for number in numbers:
                push = Push(record, rule, spread.runs, selections, number)
                with contextlib.suppress(Exception):  # the reference may refuse a pushed value
                    for name, result in spread.reference.decided_by(push, spread.tape, spread.tensors).items():
                        truth = spread.truth[name]
                        if spread.results[name].rule == rule and result.shape == truth.shape:
                            low, high = ranges.get(name, (truth, truth))
                            ranges[name] = low.fmin(result.to(truth.dtype)), high.fmax(result.to(truth.dtype))
                            if selections:
                                moved = ~torch.isclose(result.double(), truth.double(), 1e-9, 0, equal_nan=True)
                                self._moves[name] = moved.short() + self._moves.get(name, 0)

    def _extend_over_kinks(self, numbers: range) -> None:
        """Where a function has a kink, as ReLU has at 0, the slope of either side is right."""
        spread = self.spread
        gradients = [name for name, result in spread.results.items() if result.is_gradient]
        if not gradients:
            return
        for number in numbers:
            with contextlib.suppress(Exception):  # the reference may refuse a nudged value
                decisions = Decisions(spread.decisions.choices)
                results = spread.reference.decided_by(decisions, spread.tape, spread.tensors, nudge=number)
                # A jump in a forward result is no kink: the input was a mask or a count.
                if all(_is_unmoved(results[name], spread.truth[name]) for name in spread.truth.keys() - gradients):
                    for name in gradients:
                        low, high = self.rounded.get(name, (spread.truth[name],) * 2)
                        self.rounded[name] = low.fmin(results[name]), high.fmax(results[name])


def _is_unmoved(result: Tensor, truth: Tensor) -> bool:
    return torch.allclose(result.double(), truth.double(), 1e-6, 1e-9, equal_nan=True)


def _distance(value: Tensor, low: Tensor, high: Tensor) -> Tensor:
    return torch.maximum(value.double() - low.double(), high.double() - value.double()).nan_to_num(0).float()
