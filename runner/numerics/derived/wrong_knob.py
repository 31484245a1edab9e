"""Finds the constant or the step of a reference whose change would give a kernel's wrong result."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from runner.numerics.budget import Expected
from runner.numerics.derived.directions import Knob, knobs_of, weights_of
from runner.numerics.derived.spread import Spread

# A change explains a result if it leaves at most this share of the error, or no more than the noise.
LEFT_OVER, NOISE_IN_BUDGETS = 0.1, 0.25
# With fewer elements, some knob always fits.
FEWEST_ELEMENTS = 16
# So many knobs, those whose directions fit best, get so many steps of the secant method.
MOST_CANDIDATES, ROUNDS = 4, 8
LARGEST_STEP = math.log(100)
# Of two knobs that both fit, a constant is the likelier, unless the step leaves under this share of its error.
CLEARLY_BETTER = 0.5


def wrong_knob(spread: Spread, name: str, actual: Tensor, expected: Expected) -> str | None:
    """Says which change of the reference explains the result, in words such as "as if `eps` on line 3 were 0"."""
    weights = weights_of(expected)
    count = int(weights.count_nonzero())
    if count < FEWEST_ELEMENTS or not actual.double()[weights > 0].isfinite().all():
        return None

    def error_from(value: Tensor) -> Tensor:
        return ((actual.double() - value) * weights).masked_fill_(weights == 0, 0).flatten()

    error = error_from(spread.truth[name])
    knobs = knobs_of(spread.tape)
    directions = {knob: (knob.direction(spread)[name] * weights).flatten() for knob in knobs}
    fits = {knob: abs(float(each @ error / each.norm())) for knob, each in directions.items() if each.any()}
    # A constant that fits as well as a step comes before it.
    candidates = sorted(fits, key=lambda knob: -fits[knob] * (1.05 if knob.value else 1))[:MOST_CANDIDATES]
    signal = (spread.truth[name].nan_to_num(0, 0, 0) * weights).flatten()
    after_gain = float((error - signal * (signal @ error / (signal @ signal)).nan_to_num()).norm())
    # If the kernel's result is far smaller than the right one, so is what any change that shrinks it leaves over.
    size = min(_norm(error), _norm(error_from(torch.zeros(()))))
    enough = min(max(LEFT_OVER * size, NOISE_IN_BUDGETS * math.sqrt(count)), 0.8 * _norm(error))
    best: tuple[float, Knob, float] | None = None
    for knob in sorted(candidates, key=lambda knob: knob.value is None):

        def error_with(factor: float, knob: Knob = knob) -> Tensor:
            return error_from(knob.results_with(factor, spread)[name])

        first = 1 + float(directions[knob] @ error / directions[knob].square().sum())
        left, factor = min((_norm(error_with(each)), each) for each in (0.0, -1.0, _fitted(error_with, error, first)))
        # A common factor is told more plainly as that, unless a constant is its cause.
        is_news = knob.value is not None or left < CLEARLY_BETTER * after_gain
        if left < enough and is_news and (best is None or left < CLEARLY_BETTER * best[0]):
            best = left, knob, factor
    return best and f"as if {best[1].words()} {_change(best[2])}"


def _fitted(error_with: Callable[[float], Tensor], error: Tensor, first: float) -> float:
    """Runs the secant method on the factor's logarithm."""
    before, earlier, factor = 1.0, error, min(max(first, 0.1), 10.0)
    for _ in range(ROUNDS):
        now = error_with(factor)
        change = earlier - now
        step = float(change @ now / change.square().sum()) * math.log(factor / before)
        if not abs(step) > 1e-3 * abs(math.log(factor)):
            break
        before, earlier, factor = factor, now, factor * math.exp(max(-LARGEST_STEP, min(LARGEST_STEP, step)))
    return factor


def _norm(error: Tensor) -> float:
    return float(error.norm().nan_to_num(math.inf))


def _change(factor: float) -> str:
    if factor <= 0:
        return "had the other sign" if factor else "were 0"
    if not 0.55 < factor < 1.8:
        times = float(f"{max(factor, 1 / factor):.2g}")
        return f"were {times:,g} times {'larger' if factor > 1 else 'smaller'}"
    return f"were {100 * abs(factor - 1):.2g}% {'larger' if factor > 1 else 'smaller'}"
