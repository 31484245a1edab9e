"""The points of a sweep: the root config with one choice from each axis applied."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from runner.config.keys import DEFAULTS, SECTIONS
from runner.config.overrides import Assignment
from runner.core.errors import UsageError, unknown
from runner.ops.files.field_names import meanings
from runner.ops.files.op_files import fields_of_any_op
from runner.reading.library import Library

# Beside the config's keys: "fields" has the `case.FIELD=` overrides, and "given" the keys that were set.
SweepPoint = dict[str, Any]


@dataclass(frozen=True)
class SweepPoints:
    """Makes the points one at a time, and can count them without making any."""

    axes: Sequence[Sequence[Any]]
    make: Callable[[Sequence[Any]], SweepPoint]  # from one choice on each axis

    def __len__(self) -> int:
        return math.prod(map(len, self.axes))

    def __iter__(self) -> Iterator[SweepPoint]:
        return map(self.make, itertools.product(*self.axes))

    def values_of(self, key: str) -> set[str | None]:
        """The values that a key takes, as text. It does not make every point."""

        def value(choices: Sequence[Any]) -> str | None:
            return None if (given := self.make(choices)[key]) is None else str(given)

        first = [axis[0] for axis in self.axes]
        found = {value(first)}
        for number, axis in enumerate(self.axes):
            values = (value([*first[:number], choice, *first[number + 1 :]]) for choice in axis[1:])
            if (second := next(values, None)) not in (None, *found):
                found |= {second, *values}
        return found


def make_point(root: Mapping[str, Any], assignments: Iterable[Assignment]) -> SweepPoint:
    for key in root:
        if key not in DEFAULTS:
            raise _unknown_key(str(key))
    point: SweepPoint = {**DEFAULTS, **root, "fields": {}}
    point["given"] = {key for key, value in root.items() if value != DEFAULTS[key]}
    point["options"] = {}
    _set_option(point["options"], "", Assignment("options", root.get("options") or None))
    for section in SECTIONS:
        _set_in_section(point, section, "", point[section], DEFAULTS[section])
    for each in assignments:
        head, _, rest = each.key.partition(".")
        if head == "case" and rest:
            point["fields"][rest] = each.value
        elif head == "options":
            _set_option(point["options"], rest, each)
        elif head == "rtol" and not isinstance(each.value, dict):  # its keys are results, and "" stands for all
            shares = point["rtol"] if isinstance(point["rtol"], dict) else {"": point["rtol"]}
            point["rtol"] = shares | {rest: each.value}
            point["given"].add("rtol")
        elif head in SECTIONS:
            _set_in_section(point, head, rest, each.value, point[head])
        elif each.key in DEFAULTS:
            point[each.key] = DEFAULTS[each.key] if each.value is None else each.value
            point["given"].add(each.key)
        else:
            raise _unknown_key(each.key)
    point["given"] |= {f"options.{name}" for name in point["options"]}
    return point


def with_keys(point: SweepPoint, keys: Mapping[str, Any]) -> SweepPoint:
    """Adds what a suite sets. Those keys do not count as given by the user."""
    if not keys:
        return point
    options = {key.removeprefix("options."): value for key, value in keys.items() if key.startswith("options.")}
    own = {key: value for key, value in keys.items() if key in point and value is not None}
    return point | own | {"options": options | point["options"]}


def _set_option(options: dict[str, Any], name: str, assignment: Assignment) -> None:
    if name and assignment.deletes:
        options.pop(name, None)
    elif name:
        options[name] = assignment.value
    elif isinstance(assignment.value, dict):
        options |= assignment.value
    elif assignment.value is None:
        options.clear()
    else:
        raise UsageError("options takes names, as in options.tile=64.")


def _set_in_section(point: SweepPoint, section: str, key: str, value: Any, before: dict[str, Any]) -> None:
    usual = DEFAULTS[section]
    point[section] = dict(before)
    if not key and isinstance(value, dict | None):
        for name, item in (usual if value is None else value).items():
            _set_in_section(point, section, str(name), item, point[section])
        return
    name, _, field = key.partition(".")
    if name not in usual or (field and not isinstance(usual[name], dict)):
        valid = [f"{name}.FIELD" if isinstance(item, dict) else name for name, item in usual.items()]
        raise unknown("key", f"{section}.{key}".rstrip("."), [f"{section}.{each}" for each in valid])
    if field:
        value = (before[name] if isinstance(before[name], dict) else {}) | {field: value}
    point[section][name] = usual[name] if value is None else value


def _unknown_key(key: str) -> UsageError:
    if key.partition(".")[0] == "atol":
        return UsageError(
            "there is no atol, as a fixed tolerance passes zeros wherever the results are small. "
            "Give rtol=, which also covers elements near zero, by their row's RMS."
        )
    if meanings(key, fields_of_any_op(Library())):
        return UsageError(f"unknown key '{key}'. Did you mean 'case.{key}'?")
    head, dot, _ = key.partition(".")
    return unknown("key", head if dot and head not in DEFAULTS else key, DEFAULTS)
