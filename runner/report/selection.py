"""The report command's choice of jobs, rows, columns and figure. Conditions are compared, never evaluated."""

import operator
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any

import pandas as pd

from runner.core.errors import UsageError, unknown
from runner.numerics.formats import DTYPE_NAMES
from runner.report.labels import title_of
from runner.report.text import METRICS, value_text

_NAME, _SIGN = r"[A-Za-z_][\w.]*", r"==|!=|<=|>=|=|<|>"
_CONDITION = re.compile(rf"\s*({_NAME})\s*({_SIGN})\s*(.*?)\s*", re.DOTALL)
_BETWEEN_CONDITIONS = re.compile(rf"(?:,|\sand\s)(?=\s*{_NAME}\s*(?:{_SIGN}))")
ORDERINGS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}


@dataclass(frozen=True)
class RecordFilter:
    rows: Sequence[str] = ()
    columns: Sequence[str] = ()
    metric: str | None = None
    where: Sequence[str] = ()

    @property
    def asks_for_table(self) -> bool:
        return bool(self.rows or self.columns or self.metric)


def field_named(name: str, fields: Sequence[str]) -> str:
    """A shape's field may be given as on the command line, or without its prefix; so may an option."""
    name = name.strip()
    prefixed = [f"{prefix}.{name}" for prefix in ("options", "settings", "settings.perf")]
    for candidate in (name, f"shape.{name.removeprefix('case.')}", *prefixed):
        if candidate in fields:
            return candidate
    raise unknown("field", name, [field if field.startswith("options.") else title_of(field) for field in fields])


def metric_named(name: str) -> str:
    for metric in (*METRICS, "status"):
        if name.strip().lower() in (metric, f"perf.{metric}", f"accuracy.{metric}", f"plan.{metric}"):
            return metric
    titles = {metric.title.lower(): key for key, metric in METRICS.items()}
    if name.strip().lower() not in titles:
        raise unknown("metric", name, [*METRICS, "status"])
    return titles[name.strip().lower()]


def matching(frame: pd.DataFrame, where: Sequence[str]) -> list[bool]:
    chosen = [True] * len(frame)
    for condition in (part for text in where for part in _BETWEEN_CONDITIONS.split(text)):
        if not (match := _CONDITION.fullmatch(condition)) or not match[3]:
            raise UsageError(f"--where takes conditions such as backend=cuda or batch>=16, not '{condition}'.")
        field = field_named(match[1], list(frame.columns))
        holds = _test(field, match[2], match[3])
        chosen = [kept and holds(value) for kept, value in zip(chosen, frame[field], strict=True)]
    return chosen


def _test(field: str, sign: str, text: str) -> Callable[[Any], bool]:
    if sign in ORDERINGS:
        if (bound := _number(text)) is None:
            raise UsageError(f"--where {title_of(field)}{sign} takes a number, not '{text}'.")
        return lambda value: type(value) in (int, float) and ORDERINGS[sign](value, bound)
    patterns = [part.strip().strip("'\"") for part in (text, *([] if text.startswith("[") else text.split(",")))]
    if field.endswith("dtype"):
        patterns = [DTYPE_NAMES.get(part.lower(), part) for part in patterns]
    numbers = set(map(_number, patterns)) - {None}

    def is_among(value: Any) -> bool:
        if type(value) in (int, float):
            return value in numbers
        if isinstance(value, list):
            return any(map(is_among, value)) or f"[{','.join(map(value_text, value))}]" == text.replace(" ", "")
        shown = value_text(value)
        if isinstance(value, bool):
            return shown in map(str.lower, patterns)
        return shown in patterns or any("*" in pattern and fnmatchcase(shown, pattern) for pattern in patterns)

    return (lambda value: not is_among(value)) if sign == "!=" else is_among


def _number(text: str) -> float | None:
    try:
        return float(text[:-1]) * 1024 if text.lower().endswith("k") else float(text)
    except ValueError:
        return None
