"""Turns the points of a sweep into jobs, and refuses what is wrong with the sweep as a whole."""

import itertools
import json
import logging
import os
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from runner.benchmarks.formats import SolutionFinder
from runner.config.cases import interpolated
from runner.config.job_settings import job_settings
from runner.config.kernels import Catalogue
from runner.config.overrides import check_size
from runner.config.point_cases import CaseChoice, PointCases
from runner.config.revisions import at_revision
from runner.config.sweep_points import SweepPoint, SweepPoints
from runner.core.errors import UsageError, blaming, unknown
from runner.core.job import REVISION, Job, KernelRef
from runner.opspec.outline import UPSTREAM
from runner.reading.library import Library
from runner.reading.values import listed, takes_numbers

_log = logging.getLogger(__name__)


class Matrix:
    def __init__(self, library: Library) -> None:
        self._catalogue, self._cases = Catalogue(library), PointCases(library)
        self._library = library
        self._positions, self._solutions = itertools.count(), SolutionFinder()
        self._revisions: dict[str, dict[KernelRef, KernelRef]] = {}
        self._kernel_ops: set[str] = set()
        self._last_settings: tuple[SweepPoint, dict[str, Any]] = {}, {}  # the cases of a suite share their point

    def jobs(self, points: SweepPoints) -> list[Job]:
        self._check_size(points)
        jobs = [job for point in points for job in self.jobs_of(point)]
        if not jobs:
            raise UsageError("the suite's exclusions leave no job.")
        self._check_kernel_ops(jobs)
        hunts = {job.hunt for job in jobs if job.hunt}
        self._cases.check_all_was_used([name for hunt in hunts for name in (*hunt.fix, *dict(hunt.min + hunt.max))])
        _check_hunt_bounds(jobs)
        _check_clobbers(jobs)
        _check_names_are_unique(jobs)
        if all(job.case.impossible for job in jobs):
            raise UsageError(f"case {jobs[0].case.name}: {jobs[0].case.impossible}.")
        return jobs

    def _check_kernel_ops(self, jobs: list[Job]) -> None:
        ops = dict.fromkeys(job.shape.op.name for job in jobs)
        if strangers := sorted(self._kernel_ops - ops.keys()):
            raise unknown("op", strangers[0], ops, " in kernel_op")
        is_users = any(job.case.occurrence.calls and not job.kernel.builtin for job in jobs)
        if is_users and len(ops) > 1 and not self._kernel_ops:
            _log.warning(f"your kernel is run on {len(ops)} ops. If it is for one of them, add kernel_op=NAME.")

    def _check_size(self, points: SweepPoints) -> None:
        first = next(iter(points))
        suites = points.values_of("suite")
        sizes = [self._cases.count(first | {"suite": suite}) for suite in suites]
        check_size(len(points) // len(suites) * sum(sizes), first["max_jobs"])

    def jobs_of(self, point: SweepPoint) -> Iterator[Job]:
        by_backend = (each for choice in self._cases.of(point) for each in self._for_backend(choice))
        for choice in itertools.chain.from_iterable(map(self._with_solutions, by_backend)):
            job, *baselines = self._job_and_baseline(choice)
            if choice.entry.variations.excludes(job, choice.point, choice.given):
                continue
            as_baseline = choice.point | {"kernel": job.baseline}
            if baselines and choice.entry.variations.excludes(
                baselines[0], as_baseline, set(choice.given) - {"kernel"}
            ):
                job, baselines = replace(job, baseline=None), []
            is_paired = job.timed and baselines and baselines[0].kernel != job.kernel
            yield replace(job, against=baselines[0]) if is_paired else job
            yield from baselines

    def _for_backend(self, choice: CaseChoice) -> list[CaseChoice]:
        """Picks this backend's kernels, where they are named for each backend."""
        if not isinstance(kernels := choice.point["kernel"], dict):
            return [choice]
        backend = self._catalogue.backend(str(choice.point["backend"])).ref.name
        own = [
            name
            for key, names in kernels.items()
            if self._catalogue.backend(key).ref.name == backend
            for name in listed(names)
        ]
        if not own:
            raise UsageError(
                f"kernel names one for {', '.join(kernels)}, but none for {backend}: add it, or give kernel=."
            )
        return [replace(choice, point=choice.point | {"kernel": name}) for name in own]

    def _with_solutions(self, choice: CaseChoice) -> list[CaseChoice]:
        """Makes one choice for each solution of a benchmark's problem."""
        point, set_folder = choice.point, getattr(choice.entry.case, "set_folder", None)
        kernels = self._solutions.kernels(
            choice.case.shape.op, str(point["kernel"]), "kernel" in point["given"], set_folder
        )
        return [replace(choice, point=choice.point | {"kernel": each}) for each in kernels] or [choice]

    def _job_and_baseline(self, choice: CaseChoice) -> list[Job]:
        point, backend = choice.point, self._catalogue.backend(str(choice.point["backend"]))
        suites_baseline = None if "baseline" in point["given"] else choice.entry.baselines.get(backend.ref.name)
        baseline = point["baseline"] or suites_baseline
        wanted = list(map(str, listed(point["kernel_op"])))
        self._kernel_ops.update(wanted)
        is_for_it = not wanted or choice.case.shape.op.name in wanted
        is_revision = str(baseline).startswith(REVISION)
        baseline = None if is_revision and not is_for_it else baseline
        op = choice.case.shape.op
        kernels = [self._catalogue.kernel(point["kernel"] if is_for_it else baseline or "default", backend, op)]
        if self._last_settings[0] is not point:
            self._last_settings = point, job_settings(point, self._library)
        common: dict[str, Any] = self._last_settings[1] | {"options_json": _options_json(choice)}
        if common["build"] and not is_revision:
            raise UsageError("build= builds an earlier revision, and so needs baseline=git:REVISION.")
        if baseline and is_revision:
            kernels.append(self._old(kernels[0], baseline, common["build"]))
        elif baseline:
            kernels.append(self._catalogue.kernel(baseline, backend, op))
        common["baseline"] = kernels[1].name if baseline else None
        if common["min_speedup"] and not baseline and is_for_it:
            raise UsageError("min_speedup needs a baseline, as in baseline=git:HEAD or baseline=default.")
        # What a suite sets is for whichever kernel takes it, and the command line may have chosen one that does not.
        by_suite = [*choice.options, *(name for name in point["options"] if "kernel" in point["given"])]
        offered = tuple(name for name in by_suite if f"options.{name}" not in point["given"])
        case = replace(choice.case, option_names=offered) if offered else choice.case
        if folders := self._catalogue.folders_behind(backend, case.shape.op.name):
            words = [
                word
                for folder in folders
                if str(folder) not in case.arguments
                for word in ("--config-dir", str(folder))
            ]
            case = replace(case, arguments=(*words, *case.arguments))
        return [Job(case, backend.ref, kernel, position=next(self._positions), **common) for kernel in kernels]

    def _old(self, kernel: KernelRef, baseline: str, build: str | None) -> KernelRef:
        """Records tell kernels apart by name, so those after the first also have their own kernel's."""
        known = self._revisions.setdefault(baseline, {})
        if kernel not in known:
            old = at_revision(kernel, baseline, build)
            known[kernel] = replace(old, name=f"{baseline} of {kernel.name}") if known else old
        return known[kernel]


def _check_hunt_bounds(jobs: list[Job]) -> None:
    for job in jobs:
        bounded = [] if job.hunt is None else [name for name, _ in job.hunt.min + job.hunt.max]
        for name in bounded:
            if name in job.shape.op.keys and not takes_numbers(job.shape.op.fields.get(name)):
                raise UsageError(f"hunt.min and hunt.max: only numbers can be bounded. Use hunt.fix=[{name}].")


def _check_clobbers(jobs: list[Job]) -> None:
    if not (named := {name for job in jobs for name in job.clobbers}):
        return
    inputs = {name: None for job in jobs for name in job.shape.op.formulas.inputs or job.shape.inputs()}
    if strangers := sorted(named - {*inputs, UPSTREAM}):
        raise unknown("input", strangers[0], inputs, " in clobbers")


def _check_names_are_unique(jobs: list[Job]) -> None:
    """Refuses two cases that describe different ops, if their jobs would have the same id."""
    digests: dict[str, str] = {}
    for job in jobs:
        if job.shape.op.code.case_keys() and digests.setdefault(job.id, job.shape.op.digest) != job.shape.op.digest:
            raise UsageError(f"two different cases are named {job.case.name}: give one another name.")


def _options_json(choice: CaseChoice) -> str:
    options: dict[str, Any] = choice.point["options"]
    if not options and not choice.options:
        return "{}"
    if options:
        with blaming("options"):
            context = {"case": choice.case.shape.fields(), "seed": choice.point["seed"], "options": options}
            options = interpolated(context, "options")
    merged = json.loads(json.dumps(choice.options | options))  # with every key as text
    if numbers := [name for name in merged if name.isdigit()]:
        raise UsageError(
            f"'{numbers[0]}' cannot be an option: an option is named like an argument of a Python function."
        )
    return json.dumps(
        {name: os.path.expanduser(v) if isinstance(v, str) else v for name, v in merged.items()}, sort_keys=True
    )
