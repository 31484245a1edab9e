"""Checks one value, from a file or the command line, against the type that its field declares."""

import itertools
import math
import re
from collections.abc import Collection, Sequence
from types import NoneType, UnionType
from typing import Annotated, Any, Union, get_args, get_origin

from runner.core.errors import UsageError, unknown
from runner.numerics.formats import DTYPE_NAMES, FORMAT_NAMES
from runner.opspec.fields import Field, Size
from runner.reading import numerals

SIMPLE_SIZE = re.compile("[1-9][0-9]{0,17}")
BOOLEANS = dict.fromkeys(("true", "yes", "y", "1", "1.0"), True) | dict.fromkeys(
    ("false", "no", "n", "0", "0.0"), False
)


def convert(name: str, value: Any, kind: Any) -> Any:
    if kind is Size and type(value) in (int, str) and SIMPLE_SIZE.fullmatch(str(value)):  # most cells of a large sheet
        return int(value)
    origin, arguments = get_origin(kind), get_args(kind)
    if origin in (Union, UnionType):
        if value is None and NoneType in arguments:
            return None
        fitting = [each for each in arguments if (get_origin(each) is tuple) == _is_list(value)]
        return convert(name, value, next((each for each in fitting if each is not NoneType), arguments[0]))
    if origin is tuple:
        value = numerals.items(value) if isinstance(value, str) else value
        if not isinstance(value, list | tuple):
            raise UsageError(f"{name} must be a list, such as [3,0,5], not {_shown(value)}.")
        check_unsplit(name, value)
        return tuple(convert(name, item, arguments[0]) for item in value)
    if origin is Annotated:
        rule = arguments[1]
        if rule == "dtype":
            return dtype_name(value)
        return whole_number(name, value, rule) if isinstance(rule, int) else one_of(name, value, rule)
    if kind is Any:
        return untyped(name, value)
    if kind is int:
        return whole_number(name, value, -(2**63))
    return boolean(name, value) if kind is bool else str(value) if kind is str else number(name, value)


def untyped(name: str, value: Any) -> Any:
    """Reads a field with no declared type. YAML leaves 1e-6 as text, so text that spells a number is one."""
    if isinstance(value, list | tuple):
        return tuple(untyped(name, item) for item in value)
    if isinstance(value, dict):
        raise UsageError(f"{name} must be a number, a switch, text or a list, not a mapping.")
    if isinstance(value, str) and re.fullmatch(r"[-+]?((\d+\.?\d*|\.\d+)[eE][-+]?\d+|inf)", value):
        return float(value)
    return float(value) if isinstance(value, float) else option_value(value)


def may_be_single(kind: Any) -> bool:
    """Tells whether a field that takes a list also takes one value."""
    return (
        any(each is not NoneType and get_origin(each) is not tuple for each in get_args(kind))
        and get_origin(kind) is not tuple
    )


def takes_numbers(field: Field | None) -> bool:
    """Tells a size, a count or a real number from a name, such as that of a dtype or a layout."""

    def is_name(kind: Any) -> bool:
        return kind is str or any(map(is_name, get_args(kind)))

    return field is not None and not is_name(field.type)


def listed(given: Any) -> list[Any]:
    return given if isinstance(given, list) else [] if given is None else [given]


def mapping(given: Any, keys: Collection[str] | None = None) -> dict[str, Any]:
    if not isinstance(given, dict | None):
        raise UsageError(f"this must be a mapping of names, not {repr(given)[:60]}.")
    return {str(key) if keys is None else name_of("key", key, keys): value for key, value in (given or {}).items()}


def name_of(kind: str, given: Any, valid: Collection[str]) -> str:
    """Takes only the exact spelling."""
    if str(given) not in valid:
        raise unknown(kind, given, valid)
    return str(given)


def plain_data(value: Any) -> Any:
    """Converts to the exact types that OmegaConf and msgspec take."""
    if isinstance(value, dict):
        return {key: plain_data(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(plain_data, value))
    return float(value) if isinstance(value, float) else str(value) if isinstance(value, str) else value


def check_unsplit(name: str, values: Sequence[Any]) -> None:
    """Refuses 1,024 in a list, where it falls apart into two entries that only the leading zero gives away."""
    for before, value in itertools.pairwise(values):
        if isinstance(value, str) and re.fullmatch(r"0\d\d", value):
            raise UsageError(f"{name} has {before},{value} in a list: write it without the thousands separator.")


def option_value(value: Any) -> Any:
    """An option has no declared type, so text that spells a whole number is taken for one."""
    return numerals.whole(value) if isinstance(value, str) and re.fullmatch(r"[1-9]\d{0,17}[kK]?", value) else value


def _is_list(value: Any) -> bool:
    """Text is one if it has brackets, or several parts that make no single number."""
    if not isinstance(value, str):
        return isinstance(value, list | tuple)
    if value.lstrip().startswith(("[", "(")):
        return True
    try:
        return len(numerals.items(value)) > 1 + ("," in value) and numerals.whole(value) is None
    except numerals.Ambiguous:
        return False


def dtype_name(value: Any) -> str:
    return DTYPE_NAMES[one_of("dtype", value, tuple(DTYPE_NAMES))]


def one_of(name: str, value: Any, choices: Sequence[str]) -> str:
    if type(value) is str and value in choices:
        return value
    spelt = re.sub(r"[\s-]+", "_", str(value).strip().lower())
    spellings = (spelt, bare := spelt.removeprefix("torch."), FORMAT_NAMES.get(bare))
    for choice in choices:
        if choice.lower().replace("-", "_") in spellings:
            return choice
    raise unknown(name, value, choices)


def some_of(name: str, value: Any, choices: Sequence[str]) -> tuple[str, ...]:
    """Reads one name or a list of them, in the order of `choices`."""
    chosen = {one_of(name, item, choices) for item in listed(value)}
    return tuple(choice for choice in choices if choice in chosen)


def number(name: str, value: Any) -> float:
    try:
        found = (numerals.whole(value) if value[-1:] in "kK" else None) if isinstance(value, str) else float(value)
        found = numerals.real(value) if found is None else float(found)
        if not isinstance(value, bool) and math.isfinite(found):
            return found
    except numerals.Ambiguous as error:
        raise _ambiguous(name, value, error) from error
    except (TypeError, ValueError, OverflowError):
        pass
    raise UsageError(f"{name} must be a finite number, not {_shown(value)}.")


def positive(name: str, value: Any) -> float:
    if number(name, value) <= 0:
        raise UsageError(f"{name} must be positive, not {value}.")
    return number(name, value)


def whole_number(name: str, value: Any, minimum: int) -> int:
    written = getattr(value, "text", value)
    try:
        found = numerals.whole(written) if isinstance(written, str) else value
    except numerals.Ambiguous as error:
        raise _ambiguous(name, written, error) from error
    if isinstance(found, float) and found.is_integer():
        found = int(found)
    if type(found) is not int or not minimum <= found < 2**63:
        raise UsageError(f"{name} must be a whole number of at least {minimum}, not {_shown(value)}.")
    return found


def boolean(name: str, value: Any) -> bool:
    text = str(value).strip().lower()
    if text not in BOOLEANS:
        raise UsageError(f"{name} must be true or false, not {_shown(value)}.")
    return BOOLEANS[text]


def _ambiguous(name: str, value: Any, error: numerals.Ambiguous) -> UsageError:
    return UsageError(f"{name} {_shown(value)} is ambiguous: {error}.")


def _shown(value: Any) -> str:
    return "empty" if value in (None, "") else repr(value)[:60]
