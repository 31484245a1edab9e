"""Turns the cells of a sweep into jobs, and refuses what is wrong with the sweep as a whole."""

import itertools
import json
import math
import os
from collections.abc import Iterator
from dataclasses import replace
from functools import cache, partial
from typing import Any

from runner.checks import CHECKS, NOT_WAIVABLE
from runner.config.cases import Declared, field_names, load_case, resolve_case
from runner.config.cells import Cell, Cells
from runner.config.kernels import Catalogue
from runner.config.library import Library
from runner.config.suites import load_suite
from runner.config.values import boolean, dtype_name, number, one_of, positive, some_of, whole_number
from runner.errors import UsageError, unknown
from runner.job import SANITIZERS, TASKS, Case, HuntSettings, Job, PerfSettings
from runner.ops.formats import PRECISIONS


class Matrix:
    def __init__(self, library: Library) -> None:
        self.catalogue = Catalogue(library)
        self._load_case = cache(partial(load_case, library))
        self._load_suite = cache(partial(load_suite, library))
        self._positions = itertools.count()
        self._asked_fields: dict[str, str] = {}
        self._valid_fields: dict[str, None] = {}

    def jobs(self, cells: Cells) -> list[Job]:
        jobs = [job for cell in cells for job in self.jobs_of(cell)]
        for name, key in self._asked_fields.items():
            if name not in self._valid_fields:
                raise unknown("field", name, self._valid_fields, f" under {key}")
        if all(job.case.impossible for job in jobs):
            raise UsageError(f"case {jobs[0].case.name}: {jobs[0].case.impossible}.")
        return jobs

    def jobs_of(self, cell: Cell) -> Iterator[Job]:
        backend = self.catalogue.backend(str(cell["backend"]))
        skip_checks = some_of("check", cell["skip_checks"], CHECKS)
        for check in set(skip_checks) & set(NOT_WAIVABLE):
            raise UsageError(f"the check {check} cannot be waived. To live with a failure, list it in known=FILE.")
        common: dict[str, Any] = {
            "task": one_of("task", cell["task"], TASKS),
            "seed": whole_number("seed", cell["seed"], 0),
            "interpret": boolean("interpret", cell["interpret"]),
            "sanitize": one_of("sanitizer", cell["sanitize"], SANITIZERS) if cell["sanitize"] else None,
            "precision": some_of("precision", cell["precision"], PRECISIONS),
            "skip_checks": skip_checks,
        }
        common["hunt"] = self._hunt(cell["hunt"]) if common["task"] == "hunt" else None
        perf, timed = _perf(cell["perf"]), common["task"] in ("all", "perf")
        common["perf"] = perf if timed else PerfSettings()
        for declared, case in self._cases_of(cell):
            names = [
                name
                for name in (cell["kernel"], cell["baseline"] or declared.baselines.get(backend.ref.name))
                if name is not None
            ]
            options = _options_json({**declared.options, **cell["options"]})
            case = replace(case, option_names=tuple(name for name in declared.options if name not in cell["options"]))
            kernels = [self.catalogue.kernel(str(name), backend, case.shape.op) for name in names]
            baseline = kernels[1].name if len(kernels) > 1 else None
            job, *others = (
                Job(
                    case,
                    backend.ref,
                    kernel,
                    options_json=options,
                    baseline=baseline,
                    position=next(self._positions),
                    **common,
                )
                for kernel in kernels
            )
            yield replace(job, against=others[0]) if timed and others and others[0].kernel != job.kernel else job
            yield from others

    def _hunt(self, given: dict[str, Any]) -> HuntSettings:
        seconds = positive("hunt.seconds", given["seconds"])
        fix = tuple(map(str, given["fix"] if isinstance(given["fix"], list) else [given["fix"]]))
        ends = {}
        for end in ("min", "max"):
            if not isinstance(given[end], dict):
                raise UsageError(f"hunt.{end} takes fields, as in hunt.{end}.batch=64.")
            ends[end] = {name: number(f"hunt.{end}.{name}", value) for name, value in given[end].items()}
            for name in ends[end].keys() & {"op", "name", "dtype", "out_dtype", "layout"}:
                raise UsageError(f"hunt.{end}.{name}: only numbers can be bounded. Use hunt.fix=[{name}].")
        for name in ends["min"]:
            if ends["min"][name] > ends["max"].get(name, math.inf):
                raise UsageError(f"hunt.min.{name} is above hunt.max.{name}.")
        self._asked_fields |= dict.fromkeys((*fix, *ends["min"], *ends["max"]), "hunt")
        return HuntSettings(
            seconds,
            whole_number("hunt.failures", given["failures"], 1),
            fix,
            tuple(ends["min"].items()),
            tuple(ends["max"].items()),
        )

    def _cases_of(self, cell: Cell) -> Iterator[tuple[Declared, Case]]:
        overrides = dict(cell["fields"])
        self._asked_fields |= dict.fromkeys(overrides, "case")
        if cell["dtype"] is not None:
            overrides["dtype"] = dtype_name(cell["dtype"])
        for declared in self._declared(cell):
            self._valid_fields |= dict.fromkeys(field_names(declared, overrides))
            case = resolve_case(declared, overrides)
            # Only the command line's values make a row that is merely unsupported. A file must be right.
            if case.impossible and _impossible_as_declared(declared) == case.impossible:
                raise UsageError(f"{declared.origin}: {case.impossible}.")
            yield declared, case

    def _declared(self, cell: Cell) -> list[Declared]:
        found = []
        if isinstance(cell["case"], dict):
            found.append(Declared(None, cell["case"], "case"))
        elif cell["case"] is not None:
            found.append(self._load_case(str(cell["case"])))
        if cell["suite"] is not None:
            found += self._load_suite(str(cell["suite"])).cases
        if not found and "op" not in cell["fields"]:
            raise UsageError("no case is given: add +case=NAME or +suite=NAME. `list` shows them, --help says more.")
        return found or [Declared(None, {}, "case")]


def _perf(given: dict[str, Any]) -> PerfSettings:
    return PerfSettings(
        given["cache"] and one_of("perf.cache", given["cache"], ("cold", "warm")),
        boolean("perf.graph", given["graph"]),
        None if given["seconds"] is None else positive("perf.seconds", given["seconds"]),
    )


def _impossible_as_declared(declared: Declared) -> str | None:
    try:
        return resolve_case(declared, {}).impossible
    except UsageError:  # the command line supplies what the file lacks
        return None


def _options_json(options: dict[str, Any]) -> str:
    expanded = {name: os.path.expanduser(value) if isinstance(value, str) else value for name, value in options.items()}
    return json.dumps(expanded, sort_keys=True)
