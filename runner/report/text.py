"""Values as text. What users wrote stays text in every format."""

import json
import math
import re
from collections.abc import Callable, Mapping
from itertools import groupby
from typing import Any, NamedTuple

_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")
# An underscore inside a word is no markup, and escaping it would make the source hard to read.
_MARKUP = re.compile(r"[\\`*\[\]|~$]|(?<![^\W_])_|_(?![^\W_])")
LONGEST_LIST = 6


def plain(value: object) -> str:
    """On one line, and with nothing that a terminal would act on."""
    if (text := str(value)).isprintable():
        return text
    return _CONTROL.sub(lambda match: " " if match[0].isspace() else ascii(match[0])[1:-1], text)


def markdown(value: object) -> str:
    text = _MARKUP.sub(lambda match: "\\" + match[0], plain(value))
    return text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def markdown_code(text: str) -> str:
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence} {plain(text)} {fence}" if "`" in text else f"`{plain(text)}`"


def spreadsheet(value: Any) -> Any:
    """A cell that no spreadsheet takes for a formula."""
    if isinstance(value, list | dict):
        return json.dumps(value)
    if isinstance(value, str):
        return "'" + plain(value) if value.lstrip().startswith(("=", "+", "-", "@")) else plain(value)
    return value


def value_text(value: Any) -> str:
    if isinstance(value, list):
        shown = [*map(value_text, value[:LONGEST_LIST]), *(["..."] if len(value) > LONGEST_LIST else [])]
        return f"[{','.join(shown)}]"
    return "" if value is None else str(value).lower() if isinstance(value, bool) else str(value)


def runs_of(values: list[Any]) -> str:
    """Sorted values, with whole numbers that follow each other as ranges."""
    if not all(type(value) is int for value in values):
        return ", ".join(map(value_text, values))
    runs = [[value for _, value in run] for _, run in groupby(enumerate(values), lambda pair: pair[1] - pair[0])]
    return ", ".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)


def shape_text(fields: Mapping[str, Any]) -> str:
    return " ".join(f"{name}={value_text(value)}" for name, value in fields.items() if value is not False)


def figure(value: float | None) -> str:
    """Three significant digits, without an exponent where that is short."""
    if value is None or not math.isfinite(value):
        return ""
    if value and not 1e-3 <= abs(value) < 1e6:
        return f"{value:.1e}"
    return f"{value:.{max(0, 2 - math.floor(math.log10(abs(value) or 100)))}f}"


def percent(share: float) -> str:
    """Writes a share, with a decimal where it is small, and as a factor where it is huge."""
    if share >= 1000:
        return ">999×"
    return f"{figure(share)}×" if share >= 10 else f"{share:.1%}" if share < 0.0995 else f"{share:.0%}"


def times(factor: float) -> str:
    return f"{factor:.2f}×" if 0.1 <= factor < 100 else f"{figure(factor)}×"


def byte_size(count: float | None) -> str:
    if count is None:
        return ""
    power = min(4, int(math.log(max(count, 1), 1024)))
    return f"{figure(count / 1024**power) if power else count} {('B', 'KiB', 'MiB', 'GiB', 'TiB')[power]}"


def resources_text(shared_bytes: int | None, registers: int | None, spill_bytes: int | None) -> str:
    parts = [
        byte_size(shared_bytes),
        registers and f"{registers} regs",
        spill_bytes and f"{byte_size(spill_bytes)} spilt",
    ]
    return ", ".join(str(part) for part in parts if part)


class Metric(NamedTuple):
    """A figure that tables show."""

    title: str
    show: Callable[[Any], str]
    caption: str = ""  # for a table of this figure alone, if the title is too short


METRICS = {
    "rel_err": Metric("rel_err", lambda value: f"{value:.1e}"),
    "max_abs_err": Metric("max_abs_err", lambda value: f"{value:.1e}"),
    "rel_l1": Metric("rel_l1", lambda value: f"{value:.1e}"),
    "cosine": Metric("cosine", lambda value: f"{value:.6f}"),
    "budget_share": Metric("budget", percent, "Share of the error budget"),
    "median_ms": Metric("ms", figure, "Median ms"),
    "backward_ms": Metric("backward ms", figure, "Median ms of the backward pass"),
    "backward_tflops": Metric("backward TFLOP/s", figure),
    "backward_gb_per_s": Metric("backward GB/s", figure),
    "backward_speedup": Metric("backward speed-up", times, "Speed-up of the backward pass"),
    "first_call_ms": Metric("first ms", figure, "First call's ms"),
    "compile_ms": Metric("compile ms", figure, "Compile ms"),
    "tflops": Metric("TFLOP/s", figure),
    "gb_per_s": Metric("GB/s", figure),
    "intensity": Metric("FLOP/B", figure),
    "bound_share": Metric("of bound", percent, "Share of the bound"),
    "peak_memory_bytes": Metric("peak memory", byte_size, "Peak memory"),
    "baseline_ms": Metric("baseline ms", figure, "The baseline's ms, when timed alongside"),
    "speedup": Metric("speed-up", times, "Speed-up"),
    "tried": Metric("shapes tried", lambda value: f"{value:,}", "Shapes tried"),
    "memory_bytes": Metric("memory", byte_size, "Memory"),
    "flops": Metric("GFLOP", lambda value: figure(value / 1e9)),
    "bytes": Metric("traffic", byte_size, "Traffic"),
    "shared_bytes": Metric("shared", byte_size, "Shared memory"),
    "registers": Metric("registers", str, "Registers"),
    "spill_bytes": Metric("spills", byte_size, "Spills"),
    "floor_ms": Metric("floor ms", figure, "Least possible ms"),
}
