"""The jobs of a suite as pytest's tests."""

import re
import tempfile
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import pytest

from runner.api.calls import diagnosis, search_path_restored, shared_server
from runner.api.keywords import points_of
from runner.config.matrix import Matrix
from runner.config.settings import RunSettings
from runner.core.errors import UsageError
from runner.core.exit_status import kernels_that_never_ran
from runner.core.job import Job, as_override
from runner.core.record import NOT_RUN, RED, Record
from runner.hunt.hunt import hunt
from runner.reading.library import Library
from runner.store.run_folder import RunFolder
from runner.sweep.devices import pin_devices
from runner.sweep.inspection import inspected
from runner.sweep.machine import run_here
from runner.workers.pool import Pool

_POOL = pytest.StashKey[Pool]()
_NEVER_RUNS = pytest.StashKey[dict[str, bool]]()


class JobFailed(Exception):
    pass


class SuiteFile(pytest.File):
    def collect(self) -> Iterator["JobTest"]:
        folders = [word.partition("=")[2] for word in self.config.getoption("matrix") if word.startswith("config_dir=")]
        words = [word for word in self.config.getoption("matrix") if not word.startswith("config_dir=")]
        try:
            with search_path_restored():
                library = Library([Path(folder).expanduser() for folder in folders])
                given = points_of(words, {"suite": self.path}, library, Path())
                points = replace(given, make=lambda chosen: _untimed_by_default(given.make(chosen)))
                self.settings, self._jobs = RunSettings.of(next(iter(points)), library), Matrix(library).jobs(given)
                if not any(job.min_speedup for job in self._jobs):  # a gate needs times, wherever it is set
                    self._jobs = Matrix(library).jobs(points)
                if self.settings.out or self.settings.shard:
                    raise UsageError("out= and shard= are for the command line: pytest keeps and shares out the tests.")
        except UsageError as error:
            raise self.CollectError(str(error)) from None
        self._records: dict[str, Record] = {}
        jobs = list({job.id: job for job in self._jobs}.values())
        for job, name in zip(jobs, _names(jobs), strict=True):
            yield JobTest.from_parent(self, name=name, job=job)

    def record_of(self, job: Job) -> Record | None:
        """None if the job differs from another only in an option that its kernel does not take."""
        if (ready := self._ready.get(job.position)) is None:
            return None
        ended = {name: record.status for name, record in self._records.items()}
        baselines = [each for each in self._ready.values() if ready.against and each.id == ready.against.id]
        jobs = [each for each in (*baselines, ready) if each.id not in ended]
        try:
            for record in run_here(jobs, self.settings, self._pool, self.folder, hunt, ended):
                self._records[str(record.id)] = record
        except BaseException:  # a worker may still be busy with this job
            self._pool.retire_all()
            raise
        return self._records[ready.id]

    @cached_property
    def folder(self) -> RunFolder:
        """A hunt's repro scripts outlive the session."""
        stack = ExitStack()
        self.config.add_cleanup(stack.close)
        is_kept = any(job.hunt for job in self._jobs)
        path = None if is_kept else Path(stack.enter_context(tempfile.TemporaryDirectory()))
        return stack.enter_context(closing(RunFolder(path)))

    @cached_property
    def _ready(self) -> dict[int, Job]:
        jobs = inspected(self._jobs, self._pool)
        pin_devices(jobs, self.settings.devices, self._pool)
        return {job.position: job for job in jobs}

    @property
    def _pool(self) -> Pool:
        """One for each of pytest's processes, so that a kernel is loaded once for all its tests."""
        if _POOL not in self.config.stash:
            self.config.stash[_POOL] = Pool(shared_server(), 1, self.settings.job_timeout)
            self.config.add_cleanup(self.config.stash[_POOL].retire_all)
        return self.config.stash[_POOL]


class JobTest(pytest.Item):
    def __init__(self, *, job: Job, **rest: Any) -> None:
        super().__init__(**rest)
        self._job = job
        self.extra_keyword_matches.update([job.shape.op.name, job.task])

    def runtest(self) -> None:
        assert isinstance(self.parent, SuiteFile)
        if (record := self.parent.record_of(self._job)) is None:
            pytest.skip("Another test is the same job, as this kernel does not take the option that tells them apart.")
        if record.known:
            pytest.xfail(f"{record.known_reason} ({record.reason})")
        is_missed = record.status in NOT_RUN and (self.parent.settings.strict or self._kernel_never_runs(record))
        if record.status in RED or is_missed:
            raise JobFailed(diagnosis(self.parent.folder.path, [record], is_kept=bool(record.hunt)))
        if record.status != "pass":
            pytest.skip(f"{record.status}: {record.reason}")
        remarks = [f"A known failure now passes: {record.known_but_passed}"] if record.known_but_passed else []
        for remark in (*remarks, *record.warnings):
            self.warn(UserWarning(remark))

    def _kernel_never_runs(self, record: Record) -> bool:
        """Runs the other selected tests' jobs until one excuses this kernel. Under xdist no process sees them all."""
        verdicts = self.config.stash.setdefault(_NEVER_RUNS, {})
        if record.kernel not in verdicts:
            tests = [each for each in self.session.items if isinstance(each, JobTest) and not each._job.kernel.builtin]
            seen = [record]
            for test in sorted(tests, key=lambda test: test._job.kernel.name != record.kernel):
                assert isinstance(test.parent, SuiteFile)
                if record.kernel not in kernels_that_never_ran(seen):
                    break
                if other := test.parent.record_of(test._job):
                    seen.append(other)
            verdicts[record.kernel] = record.kernel in kernels_that_never_ran(seen)
        return verdicts[record.kernel]

    def repr_failure(self, excinfo: Any, style: Any = None) -> Any:
        is_ours = isinstance(excinfo.value, JobFailed | UsageError)
        return str(excinfo.value) if is_ours else super().repr_failure(excinfo, style)

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, self.name


def _untimed_by_default(point: dict[str, Any]) -> dict[str, Any]:
    """A suite may still set the task."""
    return point if "task" in point["given"] else point | {"task": "accuracy"}


def _names(jobs: list[Job]) -> Iterator[str]:
    """A name has the fields that differ within its case, spelt so that -k can match them."""

    def facts(job: Job) -> dict[str, object]:
        lesser = {"task": job.task, "seed": job.seed, "precision": job.precision, "model": job.case.model}
        return job.shape.fields() | job.options | job.settings | lesser | {"tp": job.case.tp}

    values: dict[tuple[str, str], set[str]] = {}
    for job in jobs:
        for name, value in facts(job).items():
            values.setdefault((job.case.name, name), set()).add(as_override(value))
    seen: Counter[str] = Counter()
    for job in jobs:
        own = [
            f"{name}_{as_override(value)}" for name, value in facts(job).items() if len(values[job.case.name, name]) > 1
        ]
        parts = [job.backend.name, job.shape.dtype, Path(job.kernel.name).name, *own]
        name = re.sub(r"\s+|::", "_", f"{job.case.name}[{'-'.join(parts)}]")
        seen[name] += 1
        yield name if seen[name] == 1 else f"{name}{seen[name]}"
