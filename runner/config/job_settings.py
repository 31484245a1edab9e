"""The keys of a point that say how a job is run, whatever its case and kernel."""

import math
from typing import Any

from runner.config.keys import KeyScope, values_of
from runner.config.peaks import chip_named
from runner.config.sweep_points import SweepPoint
from runner.core.errors import UsageError
from runner.core.job import HuntSettings, PerfSettings
from runner.reading.library import Library


def job_settings(point: SweepPoint, library: Library) -> dict[str, Any]:
    """Gives the checked values, as keyword arguments for Job. What its task has no use for is left out."""
    settings, perf = values_of(point, KeyScope.JOB), PerfSettings(**values_of(point, KeyScope.JOB, "perf"))
    task = settings["task"]
    settings["chip"] = chip_named(library, str(settings["chip"])) if settings["chip"] else None
    if settings["min_speedup"] and "min_speedup" in point["given"] and task in ("accuracy", "hunt"):
        raise UsageError(f"min_speedup needs timings, which task={task} does not take.")
    if task in ("all", "perf"):
        return settings | {"perf": perf}
    return settings | {"min_speedup": None, "hunt": _hunt(point) if task == "hunt" else None}


def _hunt(point: SweepPoint) -> HuntSettings:
    hunt = HuntSettings(**values_of(point, KeyScope.JOB, "hunt"))
    for name, smallest in hunt.min:
        if smallest > dict(hunt.max).get(name, math.inf):
            raise UsageError(f"hunt.min.{name} is above hunt.max.{name}.")
    return hunt
