"""The figures that tables show: each one's title and form."""

from collections.abc import Callable
from typing import Any, NamedTuple

from runner.report.text import byte_size, figure, percent, times


class Metric(NamedTuple):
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
    "floor_ms": Metric("floor ms", figure, "Least possible ms"),
}
