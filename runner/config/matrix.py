"""Turns the cells of a sweep into jobs, and refuses what is wrong with the sweep as a whole."""

import itertools
import json
import os
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from runner.config.cases import interpolated
from runner.config.cell_cases import CellCases, Choice
from runner.config.cells import Cell, Cells
from runner.config.job_settings import job_settings
from runner.config.kernels import Catalogue
from runner.config.library import Library
from runner.config.overrides import check_size
from runner.errors import UsageError, blaming
from runner.job import Job


class Matrix:
    def __init__(self, library: Library) -> None:
        self._catalogue, self._cases = Catalogue(library), CellCases(library)
        self._positions = itertools.count()

    def jobs(self, cells: Cells) -> list[Job]:
        self._check_size(cells)
        jobs = [job for cell in cells for job in self.jobs_of(cell)]
        if not jobs:
            raise UsageError("the suite's exclusions leave no job.")
        hunts = {job.hunt for job in jobs if job.hunt}
        self._cases.check_all_was_used([name for hunt in hunts for name in (*hunt.fix, *dict(hunt.least + hunt.most))])
        if all(job.case.impossible for job in jobs):
            raise UsageError(f"case {jobs[0].case.name}: {jobs[0].case.impossible}.")
        return jobs

    def _check_size(self, cells: Cells) -> None:
        first = next(iter(cells))
        suites = cells.values_of("suite")
        sizes = [self._cases.count(first | {"suite": suite}) for suite in suites]
        check_size(len(cells) // len(suites) * sum(sizes), first["max_jobs"])

    def jobs_of(self, cell: Cell) -> Iterator[Job]:
        for choice in self._cases.of(cell):
            job, *baselines = self._job_and_baseline(choice)
            if choice.entry.variations.excludes(job, choice.cell, choice.given):
                continue
            as_baseline = choice.cell | {"kernel": job.baseline}
            if baselines and choice.entry.variations.excludes(
                baselines[0], as_baseline, set(choice.given) - {"kernel"}
            ):
                job, baselines = replace(job, baseline=None), []
            is_paired = job.timed and baselines and baselines[0].kernel != job.kernel
            yield replace(job, against=baselines[0]) if is_paired else job
            yield from baselines

    def _job_and_baseline(self, choice: Choice) -> list[Job]:
        cell, backend = choice.cell, self._catalogue.backend(str(choice.cell["backend"]))
        suites_baseline = None if "baseline" in cell["given"] else choice.entry.baselines.get(backend.ref.name)
        baseline = cell["baseline"] or suites_baseline
        names = [cell["kernel"], *filter(None, [baseline])]
        kernels = [self._catalogue.kernel(name, backend, choice.case.shape.op) for name in names]
        common: dict[str, Any] = job_settings(cell) | {"options_json": _options_json(choice)}
        common["baseline"] = kernels[1].name if baseline else None
        # What a suite sets is for whichever kernel takes it, and the command line may have chosen one that does not.
        by_suite = [*choice.options, *(name for name in cell["options"] if "kernel" in cell["given"])]
        case = replace(choice.case, option_names=tuple(n for n in by_suite if f"options.{n}" not in cell["given"]))
        if folders := self._catalogue.folders_behind(backend, case.shape.op):
            words = [
                word
                for folder in folders
                if str(folder) not in case.arguments
                for word in ("--config-dir", str(folder))
            ]
            case = replace(case, arguments=(*words, *case.arguments))
        return [Job(case, backend.ref, kernel, position=next(self._positions), **common) for kernel in kernels]


def _options_json(choice: Choice) -> str:
    options: dict[str, Any] = choice.cell["options"]
    if options:
        with blaming("options"):
            context = {"case": choice.case.shape.fields(), "seed": choice.cell["seed"], "options": options}
            options = interpolated(context, "options")
    merged = choice.options | options
    return json.dumps(
        {name: os.path.expanduser(v) if isinstance(v, str) else v for name, v in merged.items()}, sort_keys=True
    )
