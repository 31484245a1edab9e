"""Which shape to try next. The basic shapes come first, and then the other strategies share the time."""

import math
from collections import deque

from runner.hunt.space import MOST, Space, effort
from runner.hunt.strategies import Strategies, Strategy
from runner.opspec.live_part import live_part
from runner.opspec.shape import Shape


class Candidates:
    def __init__(self, space: Space, base: Shape, seed: int, seconds: float, has_chip: bool = False) -> None:
        """Lines up the strategies. With a chip no shape is too large, as it need only be compiled."""
        strategies = Strategies(space, base, seed, seconds, has_chip)
        self._strategies, self._seen = [each for each in strategies.all if not each.is_basic], strategies.seen
        self._most = math.inf if has_chip else max(MOST, 2 * effort(base))
        self._unreached = dict.fromkeys(strategy.name for strategy in strategies.all)
        self._offered: set[str] = set()
        self._basic: deque[tuple[Shape, Strategy]] = deque()
        for strategy in (each for each in strategies.all if each.is_basic):
            while shape := self._next_of(strategy):
                self._seen.add(shape)
                self._basic.append((shape, strategy))
        self.basic_shapes = [shape for shape, _ in self._basic]

    def next(self) -> tuple[Shape, Strategy] | None:
        """The caller tells `note` how the shape ended."""
        if self._basic:
            return self._basic.popleft()
        while self._strategies:
            strategy = min(self._strategies, key=lambda strategy: strategy.spent / strategy.share)
            if shape := self._next_of(strategy):
                self._seen.add(shape)
                # Until it has ended, the shape is charged a guess, or every worker would get a costly one.
                strategy.spent += _guess(shape, strategy)
                return shape, strategy
            self._strategies.remove(strategy)
        return None

    def note(self, shape: Shape, strategy: Strategy, seconds: float, has_verdict: bool) -> None:
        strategy.spent += seconds - _guess(shape, strategy)
        if has_verdict:
            self._unreached.pop(strategy.name, None)

    def untried(self) -> list[str]:
        """The strategies that had a shape to offer, but got no verdict for any."""
        for strategy in self._strategies:
            if strategy.name in self._unreached and strategy.name not in self._offered:
                self._next_of(strategy)
        return [name for name in self._unreached if name in self._offered]

    def _next_of(self, strategy: Strategy) -> Shape | None:
        for shape in strategy.shapes:
            if shape and shape not in self._seen and _live_effort(shape) <= self._most:
                self._offered.add(strategy.name)
                return shape
        return None


def _live_effort(shape: Shape) -> float:
    part = live_part(shape)
    return effort(part.shape if part else shape)


def _guess(shape: Shape, strategy: Strategy) -> float:
    return min(effort(shape), MOST) if strategy.once else 0.0
