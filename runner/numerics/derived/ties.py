"""Accepts a kernel's choice where rounding leaves the right one open."""

import contextlib
from collections.abc import Iterator
from dataclasses import replace

import torch
from torch import Tensor

from runner.numerics.budget import Expected
from runner.numerics.derived.decisions import Decision, Push
from runner.numerics.derived.spread import Spread
from runner.numerics.derived.wide_run import WideRun
from runner.numerics.derived.wide_tensor import Tensors, is_continuous

Ranges = dict[str, tuple[Tensor, Tensor]]


def traced(spread: Spread) -> Iterator[tuple[str, int, int]]:
    """Results that are a selection's first indices: the result's name, the selection's number, and how many."""
    for name, result in spread.truth.items():
        if result.is_floating_point() or result.dtype == torch.bool or not result.numel():
            continue
        for number, decision in reversed(list(enumerate(spread.record.decisions))):
            if decision.selection and decision.outcome.numel():
                count, rest = divmod(result.numel(), decision.outcome[..., 0].numel())
                first = decision.outcome[..., :count].movedim(-1, decision.selection.dim)
                if not rest and torch.equal(first.flatten(), result.flatten().long()):
                    yield name, number, count
                    break


def kernel_choices(spread: Spread, results: Tensors) -> dict[int, tuple[Tensor, Tensor]]:
    """For each selection that shows in a result: the kernel's indices, and the rows where they are valid."""
    choices = {}
    for name, number, count in traced(spread):
        decision = spread.record.decisions[number]
        assert decision.selection
        shape = decision.outcome[..., :count].movedim(-1, decision.selection.dim).shape
        if name in results:
            indices = results[name].long().reshape(shape).movedim(decision.selection.dim, -1)
            choices[number] = _checked(decision, indices, decision.reach(spread.rules[name], spread.runs))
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

    def sample(self, runs: int) -> None:
        self._extend(self.rounded, False, range(self.runs, runs))
        self._extend(self.selected, True, range(self.runs, runs))
        self.runs = runs

    def allow(self, name: str, expected: Expected, actual: Tensor | None) -> Expected:
        """Without `actual`, a discrete result may be off by as much as a tie can move it, in either direction."""
        value, budget, judged = expected.value, expected.budget, expected.judged
        if name in self.selected:
            # The other valid selections are too many to list, so what they change is not judged.
            moved = _distance(value, *self.selected[name])
            judged = (moved <= budget) if judged is None else judged & (moved <= budget)
            budget = budget + moved * judged
        if name in self.rounded and (actual is None or is_continuous(self.spread.dtypes[name])):
            budget = budget + 1.5 * _distance(value, *self.rounded[name])
        elif name in self.rounded and actual is not None:
            low, high = self.rounded[name]
            found = actual.to(value.dtype)
            value = torch.where((low <= found) & (found <= high), found, value)
        return replace(expected, value=value, budget=budget, judged=None if judged is None or judged.all() else judged)

    def _extend(self, ranges: Ranges, selections: bool, numbers: range) -> None:
        spread, record = self.spread, self.spread.record
        hidden = [each for number, each in enumerate(record.decisions) if number not in record.choices]
        own = [each for each in hidden if (each.selection is not None) == selections]
        for rule in dict.fromkeys(spread.rules.values()):
            if not any(each.selection or each.reach(rule, spread.runs).any() for each in own):
                continue
            for number in numbers:
                run = WideRun(Push(record, rule, spread.runs, selections, number))
                with contextlib.suppress(Exception):  # the reference may refuse a pushed value
                    for name, result in run.results(spread.call, spread.tensors).items():
                        truth = spread.truth[name]
                        if spread.rules[name] == rule and result.shape == truth.shape:
                            low, high = ranges.get(name, (truth, truth))
                            ranges[name] = low.fmin(result.to(truth.dtype)), high.fmax(result.to(truth.dtype))


def _distance(value: Tensor, low: Tensor, high: Tensor) -> Tensor:
    return torch.maximum(value.double() - low.double(), high.double() - value.double()).nan_to_num(0).float()
