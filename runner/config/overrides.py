"""Reads key=value arguments with Hydra's grammar. Paths are taken as typed."""

import json
import math
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from itertools import accumulate
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Glob, Override, RangeSweep
from hydra.errors import HydraException

from runner.config.keys import KEYS, RUN_KEYS
from runner.core.errors import UsageError, first_line
from runner.core.job import as_override, quoted
from runner.reading.files import DEEPEST, TOO_DEEP
from runner.reading.library import Library
from runner.reading.values import whole_number

_FUNCTION = re.compile(r"(glob|choice|range|sort|shuffle|tag|interval)\s*\((?!.*\.(py:\w+|ya?ml|[ct]sv|xlsx|json|gz)$)")
_QUOTED = re.compile(r"""\\.|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'""", re.DOTALL)
_NAME = re.compile(r"[A-Za-z_][\w-]*", re.ASCII)
_KEY = re.compile(r"[][(){}:=,\\ \w/+.$%*@?|-]+", re.ASCII)


@dataclass(frozen=True)
class Assignment:
    key: str
    value: Any  # None restores the default
    deletes: bool = False


def key_of(argument: str) -> str:
    return argument.partition("=")[0].lstrip("+~")


def is_for_hydra(argument: str) -> bool:
    return key_of(argument).startswith(("hydra.", "hydra/"))


def expand(arguments: Iterable[str], library: Library, max_jobs: Any) -> list[list[str]]:
    """Lists, for each key, the overrides that it takes in turn. A later argument replaces an earlier one."""
    overrides = {}
    for argument in arguments:
        override = _parse(_protect_paths(argument))
        overrides[override.key_or_group] = override, argument
    for key, (override, _) in overrides.items():
        if key.partition(".")[0] in RUN_KEYS and override.is_sweep_override():
            raise UsageError(f"{key} applies to the whole run, and cannot be swept. A list is written [a,b].")
    if "max_jobs" in overrides and not (limit := overrides["max_jobs"][0]).is_delete():
        max_jobs = limit.value()
    check_size(math.prod(_least_size(*each) for each in overrides.values()), max_jobs)
    axes = [_choices(*each, library) for each in overrides.values()]
    check_size(math.prod(map(len, axes)), max_jobs)
    return axes


def check_size(jobs: int, max_jobs: Any) -> None:
    if jobs > (most := whole_number("max_jobs", max_jobs, 1)):
        remedy = "split it, or raise max_jobs="
        raise UsageError(f"this sweep has at least {jobs:,} jobs, and the limit is {most:,}: {remedy}.")


def _least_size(override: Override, argument: str) -> int:
    """Counts a sweep's values without listing a range."""
    sweep = override.value()
    if not isinstance(sweep, RangeSweep):
        return len(getattr(sweep, "list", [sweep]))
    try:
        return max(1, math.floor(((sweep.stop or 0) - (sweep.start or 0)) / sweep.step))
    except (ArithmeticError, ValueError) as error:
        raise UsageError(f"{argument} has no end.") from error


@cache
def assignment(text: str) -> Assignment:
    # A shortcut for long ranges, because Hydra's parser is slow.
    if whole := re.fullmatch(r"\+{0,2}([\w.]+)=(0|[1-9][0-9]{0,18})", text):
        return Assignment(whole[1], int(whole[2]))
    override = _parse(text)
    return Assignment(override.key_or_group, None if override.is_delete() else override.value(), override.is_delete())


def _choices(override: Override, argument: str, library: Library) -> list[str]:
    if not override.is_sweep_override():
        return [str(override.input_line)]
    if not override.is_discrete_sweep():
        raise UsageError(f"{argument} is not a list of values: use a,b or range().")
    glob = override.value()
    if isinstance(glob, Glob):
        names = list(library.names(override.key_or_group))
        values = [quoted(name) for name in glob.filter(names)]
        if not values:
            valid = ", ".join(names) or "glob() is for named files, such as cases"
            raise UsageError(f"{argument} matches nothing.\nValid: {valid}")
    else:
        values = list(override.sweep_string_iterator())
        if not values:
            raise UsageError(f"{argument} gives no values.")
    return [f"{override.get_key_element()}={value}" for value in values]


def can_be_spelt(options: dict[str, Any]) -> bool:
    """Whether a command can give these options again. Hydra's grammar has no quoted keys."""
    return all(_NAME.fullmatch(name) and _has_plain_keys(value) for name, value in options.items())


def _has_plain_keys(value: Any) -> bool:
    if not isinstance(value, dict):
        return not isinstance(value, list) or all(map(_has_plain_keys, value))
    keys = dict.fromkeys(value, 0)
    if not all(map(_KEY.fullmatch, keys)):
        return False
    reads_back = json.dumps(assignment(f"key={as_override(keys)}").value) == json.dumps(keys)
    return reads_back and all(map(_has_plain_keys, value.values()))


def _parse(text: str) -> Override:
    brackets = re.findall(r"[][(){}]", _QUOTED.sub("", text))
    if max(accumulate(1 if each in "[({" else -1 for each in brackets), default=0) > DEEPEST:
        raise UsageError(f"cannot read '{text}': {TOO_DEEP}.")
    try:
        return OverridesParser.create().parse_overrides([text])[0]
    except (HydraException, RecursionError, ValueError) as error:
        if "=" not in text:
            raise UsageError(f"'{text}' is not of the form key=value. See --help.") from error
        raise UsageError(f"cannot read '{text}': {first_line(error).partition('; use sys.')[0]}.") from error


def _protect_paths(argument: str) -> str:
    """Quote what the grammar would misread: spaces, accents, brackets, `~`, and names made of digits."""
    key, (start, _, value) = key_of(argument), argument.partition("=")
    if value in ("", "null") or value[0] in "'\"" or _FUNCTION.match(value):
        return argument
    if key.startswith("options.") or key == "case.name":
        try:
            _parse(argument)
            return argument
        except UsageError:
            if value[0] in "[{" and not os.path.exists(value):
                raise
    elif key not in KEYS or not KEYS[key].is_path:
        return argument
    whole = key in (*RUN_KEYS, "build") or os.path.exists(os.path.expanduser(re.sub(r":\w+$", "", value)))
    parts = [value] if whole else [part.strip() for part in value.split(",")]
    return f"{start}={','.join(map(quoted, parts))}"
