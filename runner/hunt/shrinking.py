"""Reduces a failing shape until no field can be lowered, and says where the boundary lies.

Each field is lowered in turn while the kernel fails in the same way. Faults are often periodic, so small values are
tried from below before the last gap is bisected. A length goes to 0 only if it was 0, as empty work is a fault of its
own. Hypothesis is not used: it tries one example at a time, cannot order them by cost, and takes an example that fails
only sometimes for an error.
"""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import islice
from typing import Any

from runner.core.checks import FAMILY_OF
from runner.hunt.space import MODEST, Space, differences, effort
from runner.hunt.trials import Trial, Trials
from runner.opspec.boundaries import Changes, around
from runner.opspec.search_space import search_space
from runner.opspec.shape import Shape
from runner.report.text import shape_text, value_text

# Failures are often periodic, so these are tried from below before the last gap is bisected.
SMALL_VALUES = sorted({*range(1, 10), 12, 24, 48, 96, 192, *around(2**power for power in range(4, 18))})
SCANNED_ONE_BY_ONE = 40
SPECIAL_VALUES = tuple(check for check, family in FAMILY_OF.items() if family == "values" and check != "random")
LONGEST_LIST_SHRUNK_BY_ELEMENT = 6
# Of the budget. An overflow or a lost guard, which only a probe can show, is further off.
SLIGHT_SHARE = 10


class Shrinker:
    """`best` is always the smallest failure so far, so that an interruption loses nothing."""

    def __init__(self, space: Space, trials: Trials, found: Trial, timeout: float, same_check: bool) -> None:
        self.best = found
        self._space, self._trials, self._timeout = space, trials, timeout
        self._check = next(iter(found.checks), None) if same_check else None
        self._is_slight = bool(found.record.accuracy and (found.record.accuracy.budget_share or 0) < SLIGHT_SHARE)
        self._tried: dict[Shape, Trial] = {found.shape: found}
        # A fault that is not one of values, and that plain inputs show, is shrunk without the value probes.
        plain = (found.record.unstored.call or {}).get("inputs", {}).get("probe", [None])[0] == "random"
        self._showed_at_once = (found.record.unstored.call or {}).get("earlier_inputs", True) is None
        self._needless = SPECIAL_VALUES if plain and "values" not in found.signature else ()

    def shrink(self) -> None:
        before = None
        while before != self.best.shape:
            before = self.best.shape
            self._drop_options()
            self._shrink_lists()
            # First whatever can go all the way down, which makes every later try cheap.
            for names in self._numeric_axes():
                if self._value(names) > 1:
                    self._take_first([dict.fromkeys(names, self._lowest(names[0]))])
            for names in self._numeric_axes():
                self._lower(self._value(names), lambda value, names=names: dict.fromkeys(names, value))  # type: ignore[misc]

    def _value(self, names: tuple[str, ...]) -> int:
        return self.best.shape[names[0]] or 0

    def _lowest(self, name: str) -> int:
        """Never zero: nothing at all is a case of its own, with faults of its own."""
        return max(1, int(self._space.min.get(name, 1)))

    def _numeric_axes(self) -> Iterator[tuple[str, ...]]:
        shape = self.best.shape
        singles = [(name,) for name in shape.values]
        for names in [*(names for names in search_space(shape).axes() if len(names) > 1), *singles]:
            values = {self.best.shape[name] for name in names}
            if len(values) == 1 and type(values.pop()) is int:
                yield names

    def _drop_options(self) -> None:
        """Options that the hunt turned on, and room that the shape does not need."""
        declared = self._space.declared
        for name, value in search_space(self.best.shape).tight().items():
            self._take_first([{name: value}])
        for name, value in differences(self.best.shape, declared).items():
            is_size = isinstance(value, tuple) or (type(value) is int and declared[name] is not None)
            if not is_size:
                self._take_first([{name: declared[name]}])

    def _lists(self) -> dict[str, tuple[int, ...]]:
        return {
            name: tuple(value)
            for name, value in self.best.shape.fields().items()
            if isinstance(value, list) and name not in self._space.fixed
        }

    def _shrink_lists(self) -> None:
        while (lists := self._lists()) and self._take_first(self._simpler_lists(lists)):
            pass
        for name, values in self._lists().items():
            if len(values) <= LONGEST_LIST_SHRUNK_BY_ELEMENT:
                for index in range(len(values)):

                    def changed(value: int, name: str = name, index: int = index) -> Changes:
                        now = self.best.shape[name]
                        return {name: (*now[:index], value, *now[index + 1 :])}

                    self._lower(self.best.shape[name][index], changed)

    def _simpler_lists(self, lists: dict[str, tuple[int, ...]]) -> Iterator[Changes]:
        entries = list(zip(*lists.values(), strict=True))
        yield from ({name: None} for name in lists)
        yield from (dict(zip(lists, entry, strict=True)) for entry in sorted(set(entries))[:8])
        size = len(entries) // 2
        while size:
            for start in range(0, len(entries), size):
                yield dict(zip(lists, zip(*entries[:start], *entries[start + size :], strict=True), strict=True))
            size //= 2

    def _lower(self, value: int, changes: Callable[[int], Changes]) -> None:
        def first_failing(values: Iterable[int]) -> int | None:
            values = list(values)
            place = self._take_first(map(changes, values))
            return values[place - 1] if place else None

        divisors = (value // factor for factor in range(2, 17) if value % factor == 0)
        smaller = sorted(each for each in {*SMALL_VALUES, *divisors} if 0 < each < value)
        value = first_failing(smaller) or value
        low = max((each for each in smaller if each < value), default=0)
        while value - low > 1:
            middle = (low + value) // 2
            low, value = (low, middle) if first_failing([middle]) else (middle, value)
        if value <= SCANNED_ONE_BY_ONE and self.best.record.status != "timeout":
            first_failing(range(1, value))

    def _take_first(self, all_changes: Iterable[Changes]) -> int:
        """Move to the first of these that fails in the same way. Gives its place, from 1, or 0 if none does."""
        start = self.best.shape
        varied = ((place, self._space.vary(start, changes)) for place, changes in enumerate(all_changes, start=1))
        candidates = ((place, shape) for place, shape in varied if shape and shape != start)
        while batch := list(islice(candidates, self._trials.width)):
            self._try(shape for _, shape in batch)
            for place, shape in batch:
                if self._fails_alike(self._tried[shape]):
                    self.best = self._tried[shape]
                    return place
        return 0

    def _try(self, shapes: Iterable[Shape]) -> None:
        new = [shape for shape in dict.fromkeys(shapes) if shape not in self._tried]
        request = partial(self._trials.request, timeout=self._timeout, thorough=True, without=self._needless)
        requests = [request(shape, once=self.is_costly(shape), only_compiles=self.best.is_compilers) for shape in new]
        for trial in self._trials.run(requests):
            self._tried[trial.shape] = trial

    def is_costly(self, shape: Shape) -> bool:
        """A large shape gets one call, if one was enough to show the fault."""
        return effort(shape) > MODEST and self._showed_at_once

    def _fails_alike(self, trial: Trial) -> bool:
        if trial.kind != "failed" or self._check not in (None, *trial.checks[:1]):
            return False
        # A slight fault can take a probe to show at one shape, and show on plain inputs at a smaller one.
        is_plainer = self.best.needs_special_values and trial.checks[:1] == ["random"] and self._is_slight
        # A block that is too large for the compiler was too large for the chip long before.
        is_plainer |= self.best.is_compilers and (self.best.checks[0], trial.checks[:1]) == ("compile", ["resources"])
        return is_plainer or trial.signature == self.best.signature

    def _outcome(self, changes: Changes) -> Trial | None:
        shape = self._space.vary(self.best.shape, changes)
        if shape is None or shape == self.best.shape:
            return None
        self._try([shape])
        return self._tried[shape]

    def essentials(self, passing: Shape | None) -> dict[str, Any]:
        """The fields that, put back as they are in a shape that passes, make this one pass."""
        changed = differences(passing, self.best.shape) if passing else {}
        outcomes = {name: self._outcome({name: value}) for name, value in changed.items()}
        return {name: changed[name] for name, trial in outcomes.items() if trial and trial.kind == "passed"}

    def boundary(self, essentials: dict[str, Any]) -> str:
        """Says only what has been tried, with each field changed alone."""
        needs, passes, fails, shape = [], [], [], self.best.shape
        larger = self._larger()
        for name, value in shape.fields().items():
            below = None
            if type(value) is int and value > 1:
                steps = (self._outcome({name: value - step}) for step in range(1, min(value, 9)))
                below = next(filter(None, steps), None)
            passing = [below.shape[name]] if below and below.kind == "passed" else []
            passing += [essentials[name]] if name in essentials and not passing else []
            above = [each.shape[name] for each in larger.get(name, []) if each.kind == "passed"]
            above = above or (self._passing_above(name) if below and below.kind == "passed" else [])
            if passing or above:
                is_threshold = below and below.kind == "passed" and not above
                needs.append(f"{'from' if is_threshold else 'at'} {name} {value_text(value)}")
                shown = [_shown(each) for each in dict.fromkeys(passing + above)]
                passes.append(f"{name} {' and '.join(shown)} {'passes' if len(shown) == 1 else 'pass'}")
            if failing := [each.shape[name] for each in larger.get(name, []) if self._fails_alike(each)]:
                fails.append(f"{name} {failing[-1]}")
        verb = self.best.verb
        start = f"{verb} {' and '.join(needs)}" if needs else f"{verb} at {shape_text(shape.fields())}"
        return "; ".join(
            [start, *passes, *([f"it still {verb.split()[0]} with {', or '.join(fails)}"] if fails else [])]
        )

    def _passing_above(self, name: str) -> list[int]:
        """Gives the nearest larger value that passes, if any. The next one is tried, for faults of a remainder."""
        shape = self.best.shape
        self._outcome({name: shape[name] + 1})
        others = (each for each, trial in self._tried.items() if trial.kind == "passed")
        values = (each[name] for each in others if differences(each, shape).keys() == {name})
        return sorted(value for value in values if type(value) is int and value > shape[name])[:1]

    def _larger(self) -> dict[str, list[Trial]]:
        """Tries each size at twice its value and at a much larger one, where those are cheap."""
        if self.best.is_compilers:  # a block that is far too large may take a minute to compile
            return {}
        shape, shapes = self.best.shape, {}
        sizes = [name for name in self._space.boundaries(shape) if type(shape[name]) is int and shape[name] > 0]
        for name in sizes:
            varied = (
                self._space.vary(shape, {name: value}) for value in (2 * shape[name], max(513, 4 * shape[name] + 1))
            )
            alone = (each for each in varied if each and differences(each, shape).keys() == {name})
            shapes[name] = [each for each in alone if effort(each) <= MODEST]
        self._try(each for own in shapes.values() for each in own)
        return {name: [self._tried[each] for each in own] for name, own in shapes.items()}


def _shown(value: Any) -> str:
    return "unset" if value is None else value_text(list(value) if isinstance(value, tuple) else value)
