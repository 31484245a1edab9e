"""The direction in which each constant and each step of a reference moves its results.

An error's projection on a direction shows a small systematic fault that no single element does. It also shows a
constant that a kernel has only rounded.
"""

import contextlib
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from typing import Any

import torch
from torch import Tensor

from runner.numerics.budget import REACH, TRUNCATION_STEPS, Direction, Expected
from runner.numerics.derived.decisions import Follow
from runner.numerics.derived.operators import ARITHMETIC
from runner.numerics.derived.replay import Change, OtherSteps, Replay
from runner.numerics.derived.spread import Spread
from runner.numerics.derived.tape import Leeway, Step, Tape
from runner.numerics.derived.wide_tensor import is_continuous
from runner.standalone.tensor_trees import Tensors, each

# Each costs a replay. Constants come first.
MOST_KNOBS = 32
# A direction is the change that this much more makes, divided by it. In float64 that is exact to six digits.
NUDGE = 2.0**-20
# A number that Python has computed has more digits than any that is typed.
MOST_TYPED_DIGITS = 10
# A kernel that computes 1 - beta**t in float32 loses digits, but no more than this.
MOST_CANCELLED = 2.0**-12
# A knob is tested only if so large a change of it would show beside the noise. Rounding may absorb a smaller term.
NOTICEABLE = 0.05
# So many noisy replays show how far chance moves a projection.
RUNS_FOR_CHANCE = 24
# What is left of truncation once its common factor is taken out, as a share of that factor.
TRUNCATION_LEFT = 0.5
# However quiet a kernel is, it counts as having this share of a noisy replay's variance, and so half of its chance.
LEAST_NOISE = 1 / 16
# In standard deviations of independent errors. A result that leans less needs no replays to show that it is chance.
LEANING = 4.0
SWEEPS = 24  # of the least-squares fit, which keeps each constant within its tolerance


@dataclass(frozen=True, eq=False)
class Knob:
    """A constant of the reference, or the result of one of its steps, in all the times that its line runs."""

    uses: tuple[tuple[Step, int | None], ...]  # each with the constant's position
    value: float | None  # None for a step's result

    @property
    def step(self) -> Step:
        return self.uses[0][0]

    def words(self) -> str:
        step = self.step
        where = f"on line {step.place.line}" if step.place else "in the backward pass"
        if self.value is None:
            return f"the result of `{step.name}` {where}"
        return f"`{step.names[self.value]}` {where}" if self.value in step.names else f"the {self.value:.6g} {where}"

    def results_with(self, factor: float, spread: Spread, by_size: bool = False) -> Tensors:
        """Replays in float64, with the knob so many times as large. `by_size` moves a result up whatever its sign."""

        def changed(position: int | None, run: Callable[[list[Any]], Any], args: list[Any]) -> Any:
            if position is not None and not by_size:
                return run([*args[:position], args[position] * factor, *args[position + 1 :]])
            return each(
                lambda x: x + (factor - 1) * (x.abs() if by_size else x) if x.is_floating_point() else x, run(args)
            )

        changes: dict[Step, Change] = {step: partial(changed, position) for step, position in self.uses}
        with contextlib.suppress(OtherSteps, RuntimeError):
            return Replay(Follow(spread.decisions, None, torch.float64), changes=changes).run(
                spread.tape, spread.tensors
            )
        return spread.truth

    def direction(self, spread: Spread, by_size: bool = False) -> Tensors:
        found = self.results_with(1 + NUDGE, spread, by_size)
        names = [name for name, result in spread.results.items() if is_continuous(result.dtype)]
        return {name: ((found[name] - spread.truth[name]) / NUDGE).nan_to_num_(0, 0, 0) for name in names}

    def tolerance(self, spread: Spread) -> float:
        """Gives the relative error that a right kernel may have in it."""
        if self.value is None or math.frexp(abs(self.value))[0] == 0.5:
            return 0.0
        rule = max(spread.rules, key=lambda rule: rule.leeway)
        if self.step.name == "pow":  # a power magnifies even float32's rounding of an exponent such as 1 / 3
            return 0.0 if self.value == round(self.value) else 2 * rule.base.unit_roundoff
        if rule.leeway is Leeway.UNFUSED and self.step.varies and not self.step.is_carried:
            # Torch's own formula may split one constant into factors, as its attention does with the scale.
            return rule.half.unit_roundoff / max(
                1, sum(step.is_fused and not step.is_backward for step, _ in self.uses)
            )
        if float(f"{self.value:.{MOST_TYPED_DIGITS}g}") == self.value:
            return 0.0
        # It may be 1 - beta**t, its root or its reciprocal, and then has the absolute error of a number near 1.
        return min(MOST_CANCELLED, rule.base.unit_roundoff * max(abs(self.value), 1 / abs(self.value)) ** 2)


def constants_of(tape: Tape) -> list[Knob]:
    """A constant that autograd carries into the backward pass stays one knob with its use in the forward pass."""
    uses: dict[tuple[object, float], list[tuple[Step, int | None]]] = {}
    first_places: dict[float, object] = {}
    for step in tape.steps:
        for position, value in step.constants():
            if 0 < abs(value) < math.inf and not step.is_exact and is_continuous(step.dtype):
                place = first_places.get(value) if step.is_backward else step.place
                first_places.setdefault(value, place)
                uses.setdefault((place, value), []).append((step, position))
    return [Knob(tuple(own), value) for (_, value), own in uses.items()][:MOST_KNOBS]


def knobs_of(tape: Tape) -> list[Knob]:
    uses: dict[object, list[tuple[Step, int | None]]] = {}
    arithmetic = [step for step in tape.steps if step.kind in ARITHMETIC and step.varies and not step.is_carried]
    for step in arithmetic:
        is_own = len(arithmetic) <= MOST_KNOBS
        uses.setdefault(step if is_own else (step.place, step.name, step.shape), []).append((step, None))
    return [*constants_of(tape), *(Knob(tuple(own), None) for own in uses.values())][:MOST_KNOBS]


def weights_of(expected: Expected) -> Tensor:
    """Weighs each element by the inverse of its budget, as a projection does."""
    weights = expected.budget.double().reciprocal().nan_to_num_(0, 0, 0) * expected.value.isfinite()
    return weights if expected.judged is None else weights * expected.judged


def with_fitted_constants(spread: Spread, results: Tensors, expected: dict[str, Expected]) -> dict[str, Expected]:
    """Moves the expected values as the constants would, if the kernel had rounded those within their tolerances."""
    names = [name for name in results if is_continuous(spread.results[name].dtype)]
    knobs = [knob for knob in constants_of(spread.tape) if knob.tolerance(spread)]
    if not names or not knobs:
        return expected
    weights = {name: weights_of(expected[name]) for name in names}

    def weighted(tensors: Tensors) -> Tensor:
        return torch.cat([(tensors[name] * weights[name]).nan_to_num_(0, 0, 0).flatten() for name in names])

    directions, tolerances = [knob.direction(spread) for knob in knobs], [knob.tolerance(spread) for knob in knobs]
    rows = torch.stack(list(map(weighted, directions)))
    error = weighted({name: results[name].double() - expected[name].value for name in names})
    gram, along, amounts = (rows @ rows.T).tolist(), (rows @ error).tolist(), [0.0] * len(knobs)
    for _ in range(SWEEPS):
        for own, tolerance in enumerate(tolerances):
            if gram[own][own]:
                left = along[own] - sum(overlap * amount for overlap, amount in zip(gram[own], amounts, strict=True))
                amounts[own] = max(-tolerance, min(tolerance, amounts[own] + left / gram[own][own]))
    moved = {name: sum(amount * each[name] for amount, each in zip(amounts, directions, strict=True)) for name in names}
    return expected | {name: replace(expected[name], value=expected[name].value + moved[name]) for name in names}


def with_any_constants(spread: Spread, expected: dict[str, Expected]) -> dict[str, Expected]:
    """Widens the budgets by all that rounding the constants can do."""
    for knob in constants_of(spread.tape):
        if tolerance := knob.tolerance(spread):
            for name, direction in knob.direction(spread).items():
                budget = expected[name].budget + (tolerance * direction.abs()).float()
                expected = expected | {name: replace(expected[name], budget=budget)}
    return expected


def tested_directions(spread: Spread, expected: dict[str, Expected], results: Tensors) -> list[Direction]:
    """Gives the knobs' directions along which these results lean, with how far along each a right kernel may be."""
    knobs = _Knobs(spread)
    return [each for name, actual in results.items() for each in _leanings(knobs, name, actual, expected[name])]


class _Knobs:
    """The replays that all results' tests share. Each is run only once a test needs it."""

    def __init__(self, spread: Spread) -> None:
        self.spread = spread
        self.directions = {knob: knob.direction(spread) for knob in knobs_of(spread.tape)}

    @cached_property
    def biases(self) -> list[tuple[float, Tensors]]:
        """Lists how far a right kernel may be along each constant's direction."""
        spread, half = self.spread, max(rule.half.unit_roundoff for rule in self.spread.rules)
        found = [(knob.tolerance(spread), own) for knob, own in self.directions.items() if knob.tolerance(spread)]
        # A constant that is added to rounded values is itself rounded to their grid, the same way in every element.
        added = (knob for knob in self.directions if knob.value and knob.step.kind == "add")
        return found + [(half / 2, knob.direction(spread, by_size=True)) for knob in added]

    @cached_property
    def noisy(self) -> list[Tensors]:
        return [dict(self.spread.noisy(number)) for number in range(RUNS_FOR_CHANCE)]


def _leanings(knobs: _Knobs, name: str, actual: Tensor, expected: Expected) -> Iterator[Direction]:
    """A common factor has a test of its own, and a wide allowance for truncation. So it is taken out of each knob."""
    truth, weights = knobs.spread.truth[name].nan_to_num(0, 0, 0), weights_of(expected)
    result, count = knobs.spread.results[name], int(weights.count_nonzero())

    def weighted(values: Tensor) -> Tensor:
        return (values * weights).nan_to_num_(0, 0, 0).flatten()

    @cache
    def noises() -> Tensor:
        return torch.stack([weighted(each[name] - truth) for each in knobs.noisy if name in each] or [signal * 0])

    signal, error = weighted(truth), weighted(actual - truth)
    own_gain = _along(error, signal)
    # A kernel that truncates shows it by its common factor.
    truncation = TRUNCATION_LEFT * min(max(0.0, -own_gain), TRUNCATION_STEPS * result.stored.unit_roundoff)
    for knob, moves in knobs.directions.items() if count else ():
        direction = weighted(moves[name])
        gain = _along(direction, signal)
        size = float(direction.sub_(signal, alpha=gain).norm())
        if NOTICEABLE * size / math.sqrt(count) < 1 / REACH:
            continue
        amount = _along(error, direction)
        variance = float((error - amount * direction - own_gain * signal).square().mean())
        if abs(amount) * size < LEANING * math.sqrt(variance):
            continue

        # One constant may be as far off as it can be. That several are, and all the same way, is too rare to count.
        pulls = (most * abs(float(weighted(each[name]) @ direction)) for most, each in knobs.biases)
        *lesser, largest = sorted([0.0, *pulls])
        bias = largest + math.hypot(*lesser) / 2 + truncation * float(direction.abs() @ signal.abs())
        if abs(amount) * size**2 < bias:
            continue
        # A kernel that makes few of the roundings that it may has less to put down to chance.
        noisiness = min(max(variance / (float(noises().square().mean()) or 1), LEAST_NOISE), 1 / LEAST_NOISE) ** 0.25
        chance = REACH * noisiness * float((noises() @ direction).square().mean().sqrt())
        allowed = (bias + result.factor * chance) / size**2
        yield Direction(knob.words(), name, moves[name] - gain * truth, allowed, includes_chance=True)


def _along(values: Tensor, direction: Tensor) -> float:
    return float((values @ direction / (direction @ direction)).nan_to_num(0, 0, 0))
