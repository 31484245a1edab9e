"""Which setting of the options is best for each shape, and how a kernel fares against its baseline overall."""

from collections import Counter
from collections.abc import Iterator
from statistics import geometric_mean
from typing import Any

import pandas as pd

from runner.report.labels import Labels
from runner.report.tables import Column, Table, label_columns
from runner.report.text import figure, percent, times


class Rankings:
    def __init__(self, frame: pd.DataFrame, labels: Labels) -> None:
        self._labels = labels
        jobs = frame[["status", "task", "kernel", "baseline", "median_ms", "low_ms", "high_ms", "suspect", "speedup"]]
        self._rows: list[Any] = list(jobs.itertuples(index=False))
        options = [name for name in labels.varied if name.startswith("options.")]
        self._others = [name for name in labels.varied if name not in options]
        self._options = [name for name in options if labels.varies(name, self._others)]
        contests: dict[int, list[int]] = {}
        for job, group in enumerate(labels.groups(self._others) if self._options else []):
            contests.setdefault(group, []).append(job)
        self._contests = [jobs for jobs in contests.values() if len(jobs) > 1]

    def best_settings(self) -> Table | None:
        podiums = [self._fastest_first(jobs) for jobs in self._contests]
        if not any(podiums):
            return None
        settings, rows = self._labels.names(self._options), self._rows
        medians = [rows[jobs[0]].median_ms if jobs else None for jobs in podiums]
        gaps = [rows[jobs[1]].median_ms / rows[jobs[0]].median_ms - 1 if len(jobs) > 1 else None for jobs in podiums]
        gap_cells = [
            "" if gap is None else f"{'a tie: ' * self._overlap(*jobs[:2])}+{percent(gap)}"
            for gap, jobs in zip(gaps, podiums, strict=True)
        ]
        columns = [
            *label_columns(self._labels, self._others, [jobs[0] for jobs in self._contests]),
            Column("best", [settings[jobs[0]] or "none set" if jobs else "none passed" for jobs in podiums]),
            Column("ms", list(map(figure, medians)), medians),
            Column("next best", [settings[jobs[1]] if len(jobs) > 1 else "" for jobs in podiums]),
            Column("slower by", gap_cells, gaps),
        ]
        return Table("Best setting for each shape", columns)

    def mean_speedups(self) -> Iterator[str]:
        """A sentence for each kernel that has a baseline, on each device."""
        fields = ["kernel", *(name for name in ("backend", "device", "run") if name in self._labels.varied)]
        names, winners = (
            self._labels.names(fields),
            {job for jobs in self._contests for job in self._fastest_first(jobs)[:1]},
        )
        contenders: dict[tuple[str, str], list[int]] = {}
        for job, row in enumerate(self._rows):
            if row.baseline and row.baseline != row.kernel and row.task in ("all", "perf"):
                contenders.setdefault((names[job], str(row.baseline)), []).append(job)
        for (name, baseline), jobs in contenders.items():
            omissions = {job: why for job in jobs if (why := self._why_left_out(job))}
            counted = [job for job in jobs if job not in omissions]
            if not counted and set(omissions.values()) == {"not timed"}:
                continue
            mean = (
                f"geometric mean {self._mean(counted)} over {_rows(len(counted))}" if counted else "no geometric mean"
            )
            reasons = ", ".join(f"{count:,} {why}" for why, count in Counter(omissions.values()).items())
            left_out = f"{_rows(len(omissions))} left out ({reasons})" if omissions else "none left out"
            best = [job for job in counted if job in winners]
            at_best = f"; {self._mean(best)} at each shape's best setting" if best else ""
            yield f"Speed-up of {name} over {baseline}: {mean}, {left_out}{at_best}."

    def _why_left_out(self, job: int) -> str | None:
        row = self._rows[job]
        if row.status != "pass":
            return str(row.status)
        if not row.speedup:
            return "without the baseline's time" if row.median_ms else "not timed"
        return "suspect" if row.suspect else None

    def _mean(self, jobs: list[int]) -> str:
        return times(geometric_mean(self._rows[job].speedup for job in jobs))

    def _fastest_first(self, jobs: list[int]) -> list[int]:
        timed = (job for job in jobs if self._rows[job].median_ms and not self._rows[job].suspect)
        return sorted(timed, key=lambda job: self._rows[job].median_ms)

    def _overlap(self, faster: int, slower: int) -> bool:
        high, low = self._rows[faster].high_ms, self._rows[slower].low_ms
        return bool(high and low and high >= low)


def _rows(count: int) -> str:
    return f"{count:,} row{'s' * (count != 1)}"
