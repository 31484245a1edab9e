"""The keys of a point that say how a job is run, whatever its case and kernel."""

import math
import re
from typing import Any

from runner.config.readers.op_description import listed
from runner.config.readers.values import boolean, number, one_of, positive, some_of, whole_number
from runner.config.sweep_points import SweepPoint
from runner.core.checks import CHECKS, NOT_WAIVABLE
from runner.core.errors import UsageError
from runner.core.job import SANITIZERS, TASKS, HuntSettings, PerfSettings
from runner.numerics.formats import PRECISIONS


def job_settings(point: SweepPoint) -> dict[str, Any]:
    """The checked values, as keyword arguments for Job."""
    task, perf = one_of("task", point["task"], TASKS), _perf(point["perf"])
    skip_checks = some_of("check", point["skip_checks"], CHECKS)
    for check in set(skip_checks) & set(NOT_WAIVABLE):
        raise UsageError(f"the check {check} cannot be waived. To accept a failure, list it in known=FILE.")
    gate = None if point["min_speedup"] is None else positive("min_speedup", point["min_speedup"])
    if gate and "min_speedup" in point["given"] and task in ("accuracy", "hunt"):
        raise UsageError(f"min_speedup needs timings, which task={task} does not take.")
    return {
        "min_speedup": gate if task in ("all", "perf") else None,
        "task": task,
        "seed": whole_number("seed", point["seed"], 0),
        "grad": boolean("grad", point["grad"]),
        "tolerate": one_of("severity to tolerate", point["tolerate"], ("edge",)) if point["tolerate"] else None,
        "fail_fast": boolean("fail_fast", point["fail_fast"]),
        "interpret": boolean("interpret", point["interpret"]),
        "sanitize": one_of("sanitizer", point["sanitize"], SANITIZERS) if point["sanitize"] else None,
        "precision": some_of("precision", point["precision"], PRECISIONS),
        "skip_checks": skip_checks,
        "clobbers": tuple(sorted(map(str, listed(point["clobbers"])))),
        "fit": None if point["fit"] is None else _byte_count("fit", point["fit"]),
        "hunt": _hunt(point["hunt"]) if task == "hunt" else None,
        "perf": perf if task in ("all", "perf") else PerfSettings(),
    }


def _byte_count(name: str, value: Any) -> int:
    match = re.fullmatch(r"(\d{1,15}\.?\d{0,9}) *(?:([kmgt])(i?))?b?", str(value).strip().lower())
    if not match or not float(match[1]):
        raise UsageError(f"{name} must be an amount of memory, such as 64MiB or 2GB, not '{value}'.")
    return int(float(match[1]) * (1024 if match[3] else 1000) ** " kmgt".index(match[2] or " "))


def _hunt(given: dict[str, Any]) -> HuntSettings:
    ends = {}
    for end in ("min", "max"):
        if not isinstance(given[end], dict):
            raise UsageError(f"hunt.{end} takes fields, as in hunt.{end}.batch=64.")
        ends[end] = {str(name): number(f"hunt.{end}.{name}", value) for name, value in given[end].items()}
        for name in ends[end].keys() & {"op", "name", "dtype", "out_dtype", "layout"}:
            raise UsageError(f"hunt.{end}.{name}: only numbers can be bounded. Use hunt.fix=[{name}].")
    for name in ends["min"]:
        if ends["min"][name] > ends["max"].get(name, math.inf):
            raise UsageError(f"hunt.min.{name} is above hunt.max.{name}.")
    return HuntSettings(
        positive("hunt.seconds", given["seconds"]),
        whole_number("hunt.failures", given["failures"], 1),
        tuple(map(str, given["fix"] if isinstance(given["fix"], list) else [given["fix"]])),
        tuple(ends["min"].items()),
        tuple(ends["max"].items()),
    )


def _perf(given: dict[str, Any]) -> PerfSettings:
    return PerfSettings(
        one_of("perf.cache", given["cache"], ("cold", "warm")) if given["cache"] else None,
        boolean("perf.graph", given["graph"]),
        None if given["seconds"] is None else positive("perf.seconds", given["seconds"]),
        one_of("perf.timer", given["timer"], ("profiler",)) if given["timer"] else None,
    )
