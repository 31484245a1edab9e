"""Where the time of a model's step, or of a trace, goes: each case's time, weighted by its calls."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import pandas as pd

from runner.core.errors import counted
from runner.report.frame import has_trusted_time
from runner.report.labels import Labels
from runner.report.tables import Column, Table, label_columns
from runner.report.text import figure, percent, times

# Jobs that differ in one of these belong to different runs of the model.
APART = ("model", "tp", "ep", "backend", "device", "run", "task", "dtype")
LEAST_SHARE = 0.01  # for an op to have a row of its own
FIELDS = ["case", "op", "kernel", "baseline", "status", "task", "calls", "steps", "median_ms", "floor_ms", "speedup"]


@dataclass
class _Case:
    calls: int
    jobs: list[Any] = field(default_factory=list)

    @cached_property
    def job(self) -> Any:
        """The one that stands for the case: its baseline's, or else the fastest."""
        timed = [job for job in self.jobs if has_trusted_time(job)]
        return min(timed, key=lambda job: (job.kernel != job.baseline, job.median_ms), default=self.jobs[0])

    @cached_property
    def ms(self) -> float | None:
        job = self.job
        each = job.floor_ms if job.task == "plan" else job.median_ms if has_trusted_time(job) else None
        return each and each * self.calls


class TimeShares:
    def __init__(self, frame: pd.DataFrame, labels: Labels) -> None:
        self._labels = labels
        shape = [name for name in labels.fields if name.startswith("shape.")]
        self._apart = [name for name in APART if name in labels.varied]
        if "dtype" in self._apart and not labels.varies("dtype", ["model", "case", *shape]):
            self._apart.remove("dtype")  # each case has its own
        # A swept field gives several versions of a case, which must not be added up. A model's may share a name.
        if frame["steps"].isna().all():
            self._apart += [name for name in shape if name in labels.varied]
        cases = labels.groups(["case", "op", *shape])
        steps: dict[tuple[int, str], dict[int, _Case]] = defaultdict(dict)
        jobs: Any = frame[[*FIELDS, "suspect", "busy"]].itertuples()
        for job, group, case in zip(jobs, labels.groups(self._apart), cases, strict=True):
            weights = job.steps if job.steps is not None else {"": job.calls} if job.calls else {}
            if job.task in ("all", "perf", "plan"):
                for step, calls in weights.items():
                    steps[group, step].setdefault(case, _Case(calls)).jobs.append(job)
        self._steps = {key: list(cases.values()) for key, cases in steps.items()}
        self._coverage = list(frame["coverage"].dropna().unique())

    def table(self) -> Table | None:
        rows = [(step, op, own, cases) for (_, step), cases in self._steps.items() for op, own in _by_op(cases)]
        if not rows:
            return None
        spent = [_ms(own) for *_, own, _ in rows]
        totals = [_ms(cases) for *_, cases in rows]
        floors = [_floor(own) for *_, own, _ in rows]
        is_plan = all(case.job.task == "plan" for *_, own, _ in rows for case in own)
        columns = label_columns(self._labels, self._apart, [own[0].job.Index for *_, own, _ in rows])
        columns += [Column("step", [step for step, *_ in rows])] if any(step for step, *_ in rows) else []
        calls = [sum(case.calls for case in own) for *_, own, _ in rows]
        columns += [Column("op", [op for _, op, *_ in rows]), Column("calls", [f"{each:,}" for each in calls], calls)]
        columns.append(Column("floor ms" if is_plan else "ms", list(map(figure, spent)), spent))
        columns.append(_shares("share", [ms / total for ms, total in zip(spent, totals, strict=True)]))
        if not is_plan and any(floors):
            columns.append(_shares("of roofline", [low and low / ms for low, ms in zip(floors, spent, strict=True)]))
            gains = zip(floors, spent, totals, strict=True)
            columns.append(_shares("could save", [low and max(0, ms - low) / total for low, ms, total in gains]))
        largest = [max(own, key=lambda case: case.ms or 0).job.case for *_, own, _ in rows]
        title = "Where the time goes" + (", if each case ran at the device's peaks" if is_plan else "")
        return Table(title, [*columns, Column("largest case", largest)])

    def remarks(self) -> Iterator[str]:
        cases = {case.job.Index: case for cases in self._steps.values() for case in cases}.values()
        untimed = [case.job for case in cases if not case.ms]
        if untimed and all(job.task == "plan" for job in untimed) and len(untimed) == len(cases):
            yield "To see where the time goes, give peaks.chip=, or peaks.tflops= and peaks.gb_per_s=."
        elif untimed:
            names = list(dict.fromkeys(job.case for job in untimed))
            listing = ", ".join(names[:5]) + (" and more" if names[5:] else "")
            yield f"The shares of time leave out {counted(len(untimed), 'case')} with no usable time: {listing}."
        yield from self._coverage

    def speedups(self) -> Iterator[str]:
        """Says what a whole step gains if a kernel takes over from its baseline in the cases in which it is right."""
        names = self._labels.names(self._apart)
        found: dict[str, list[str]] = defaultdict(list)
        for (_, step), cases in self._steps.items():
            saved: dict[tuple[str, str], float] = defaultdict(float)
            for case in (case for case in cases if case.ms and case.job.kernel == case.job.baseline):
                rivals = [
                    job for job in case.jobs if job.speedup and job.kernel != job.baseline and has_trusted_time(job)
                ]
                best = {job.kernel: job for job in sorted(rivals, key=lambda job: job.speedup)}
                for kernel, job in best.items():
                    saved[kernel, names[job.Index]] += (case.ms or 0) * (1 - 1 / job.speedup)
            for (kernel, name), ms in saved.items():
                if (total := _ms(cases)) > ms:
                    found[f"{kernel} ({name})" if name else kernel].append(
                        times(total / (total - ms)) + (f" in {step}" if step else "")
                    )
        for kernel, gains in found.items():
            yield f"Speed-up of a whole step with {kernel} in place of the baseline: {', '.join(gains)}."


def _by_op(cases: list[_Case]) -> list[tuple[str, list[_Case]]]:
    """The timed cases: all of them, and then those of each op, the slowest first."""
    timed, ops = [case for case in cases if case.ms], defaultdict(list)
    for case in timed:
        ops[case.job.op].append(case)
    ranked, least = sorted(ops.items(), key=lambda item: -_ms(item[1])), LEAST_SHARE * _ms(timed)
    if len(small := [own for _, own in ranked if _ms(own) < least]) > 1:
        ranked[-len(small) :] = [(f"{len(small)} others", [case for own in small for case in own])]
    return [("all", timed), *ranked] if timed else []


def _ms(cases: list[_Case]) -> float:
    return sum(case.ms or 0 for case in cases)


def _floor(cases: list[_Case]) -> float | None:
    floors = [case.job.floor_ms and case.job.floor_ms * case.calls for case in cases]
    return sum(floors) if all(floors) else None


def _shares(title: str, values: list[Any]) -> Column:
    return Column(title, ["" if value is None else percent(value) for value in values], values)
