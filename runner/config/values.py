"""Checks one value, from a file or the command line, against the type that its field declares."""

import dataclasses
import math
import re
from collections.abc import Sequence
from functools import cache
from types import NoneType, UnionType
from typing import Annotated, Any, Union, get_args, get_origin, get_type_hints

from runner.errors import UsageError, unknown
from runner.ops.formats import DTYPE_NAMES
from runner.ops.shape import Shape

BOOLEANS = {"true": True, "yes": True, "false": False, "no": False}


@cache
def field_types(shape_class: type[Shape]) -> dict[str, Any]:
    hints = get_type_hints(shape_class, include_extras=True)
    return {field.name: hints[field.name] for field in dataclasses.fields(shape_class)}


def convert(name: str, value: Any, kind: Any) -> Any:
    origin, arguments = get_origin(kind), get_args(kind)
    if origin in (Union, UnionType):
        if value is None and NoneType in arguments:
            return None
        fitting = [each for each in arguments if (get_origin(each) is tuple) == isinstance(value, list)]
        return convert(name, value, next((each for each in fitting if each is not NoneType), arguments[0]))
    if origin is tuple:
        if not isinstance(value, list):
            raise UsageError(f"{name} must be a list, such as [3,0,5], not {_shown(value)}.")
        return tuple(convert(name, item, arguments[0]) for item in value)
    if origin is Annotated:
        rule = arguments[1]
        if rule == "dtype":
            return dtype_name(value)
        return whole_number(name, value, rule) if isinstance(rule, int) else one_of(name, value, rule)
    return boolean(name, value) if kind is bool else number(name, value)


def dtype_name(value: Any) -> str:
    return DTYPE_NAMES[one_of("dtype", str(value).strip().removeprefix("torch."), tuple(DTYPE_NAMES))]


def one_of(name: str, value: Any, choices: Sequence[str]) -> str:
    for choice in choices:
        if str(value).strip().lower() == choice.lower():
            return choice
    raise unknown(name, value, choices)


def some_of(name: str, value: Any, choices: Sequence[str]) -> tuple[str, ...]:
    """One name or a list of them, in the order of `choices`."""
    given = [] if value is None else value if isinstance(value, list) else [value]
    chosen = {one_of(name, item, choices) for item in given}
    return tuple(choice for choice in choices if choice in chosen)


def number(name: str, value: Any) -> float:
    try:
        if not isinstance(value, bool) and math.isfinite(float(value)):
            return float(value)
    except (TypeError, ValueError, OverflowError):
        pass
    raise UsageError(f"{name} must be a finite number, not {_shown(value)}.")


def positive(name: str, value: Any) -> float:
    if number(name, value) <= 0:
        raise UsageError(f"{name} must be positive, not {value}.")
    return number(name, value)


def whole_number(name: str, value: Any, least: int) -> int:
    if isinstance(value, str) and (digits := re.fullmatch(r"\s*([-+]?\d(?:_?\d){0,30})(\.0{1,2})?\s*", value)):
        value = int(digits[1])
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if type(value) is not int or not least <= value < 2**63:
        raise UsageError(f"{name} must be a whole number of at least {least}, not {_shown(value)}.")
    return value


def boolean(name: str, value: Any) -> bool:
    text = str(value).strip().lower()
    if text not in BOOLEANS:
        raise UsageError(f"{name} must be true or false, not {_shown(value)}.")
    return BOOLEANS[text]


def _shown(value: Any) -> str:
    return "empty" if value in (None, "") else repr(value)[:60]
