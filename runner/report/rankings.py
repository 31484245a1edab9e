"""Which setting of the options is best for each shape, and each kernel's mean speed-up over its baseline."""

from collections import Counter
from collections.abc import Iterator
from statistics import geometric_mean
from typing import Any

import pandas as pd

from runner.core.errors import counted
from runner.core.record import INCONCLUSIVE
from runner.report.frame import has_trusted_time
from runner.report.labels import Labels
from runner.report.tables import Column, Table, label_columns
from runner.report.text import figure, percent, times

FIELDS = ["status", "task", "kernel", "baseline", "median_ms", "low_ms", "high_ms", "suspect", "busy", "speedup"]


class Rankings:
    def __init__(self, frame: pd.DataFrame, labels: Labels) -> None:
        self._labels = labels
        self._rows: list[Any] = list(frame[FIELDS].itertuples(index=False))
        options = [name for name in labels.varied if name.startswith("options.")]
        self._others = [name for name in labels.varied if name not in options]
        self._options = [name for name in options if labels.varies(name, self._others)]
        sweeps: dict[int, list[int]] = {}
        for job, group in enumerate(labels.groups(self._others) if self._options else []):
            sweeps.setdefault(group, []).append(job)
        self._sweeps = [jobs for jobs in sweeps.values() if len(jobs) > 1]

    def best_settings(self) -> Table | None:
        rankings = [self._fastest_first(jobs) for jobs in self._sweeps]
        if not any(rankings):
            return None
        settings, rows = self._labels.names(self._options), self._rows
        medians = [rows[jobs[0]].median_ms if jobs else None for jobs in rankings]
        gaps = [rows[jobs[1]].median_ms / rows[jobs[0]].median_ms - 1 if len(jobs) > 1 else None for jobs in rankings]
        gap_cells = [
            "" if gap is None else f"+{percent(gap)}{self._doubt(*jobs[:2])}"
            for gap, jobs in zip(gaps, rankings, strict=True)
        ]
        columns = [
            *label_columns(self._labels, self._others, [jobs[0] for jobs in self._sweeps]),
            Column("best", [settings[jobs[0]] or "none set" if jobs else "none passed" for jobs in rankings]),
            Column("ms", list(map(figure, medians)), medians),
            Column("next best", [settings[jobs[1]] if len(jobs) > 1 else "" for jobs in rankings]),
            Column("slower by", gap_cells, gaps),
        ]
        return Table("Best setting for each shape", columns)

    def mean_speedups(self) -> Iterator[str]:
        """A sentence for each kernel that has a baseline, on each device."""
        fields = ["kernel", *(name for name in ("backend", "device", "run") if name in self._labels.varied)]
        names = self._labels.names(fields)
        fastest = {job for jobs in self._sweeps for job in self._fastest_first(jobs)[:1]}
        compared: dict[tuple[str, str], list[int]] = {}
        for job, row in enumerate(self._rows):
            if row.baseline and row.baseline != row.kernel and row.task in ("all", "perf"):
                compared.setdefault((names[job], str(row.baseline)), []).append(job)
        for (name, baseline), jobs in compared.items():
            omissions = {job: why for job in jobs if (why := self._why_left_out(job)) is not None}
            used = [job for job in jobs if job not in omissions]
            if not used and set(omissions.values()) == {"not timed"}:
                continue
            rows = counted(len(used), "row")
            mean = f"geometric mean {self._mean(used)} over {rows}" if used else "no geometric mean"
            reasons = ", ".join(f"{count:,} {why}" for why, count in Counter(omissions.values()).items())
            left_out = f"{counted(len(omissions), 'row')} left out ({reasons})" if omissions else "none left out"
            best = [job for job in used if job in fastest]
            at_best = f"; {self._mean(best)} at each shape's best setting" if best else ""
            yield f"Speed-up of {name} over {baseline}: {mean}, {left_out}{at_best}."

    def _why_left_out(self, job: int) -> str | None:
        row = self._rows[job]
        if row.status == INCONCLUSIVE or (row.status != "pass" and not row.speedup):
            return str(row.status)
        if row.busy:
            return "timed on a busy machine"
        if not row.speedup:
            return "without the baseline's time" if row.median_ms else "not timed"
        return "suspect" if row.suspect else None

    def _mean(self, jobs: list[int]) -> str:
        return times(geometric_mean(self._rows[job].speedup for job in jobs))

    def _fastest_first(self, jobs: list[int]) -> list[int]:
        timed = (job for job in jobs if has_trusted_time(self._rows[job]))
        return sorted(timed, key=lambda job: self._rows[job].median_ms)

    def _doubt(self, faster: int, slower: int) -> str:
        """Gives the range in which the gap may lie, if their intervals overlap."""
        fast, slow = self._rows[faster], self._rows[slower]
        if not (fast.low_ms and slow.low_ms and fast.high_ms >= slow.low_ms):
            return ""
        return f", a tie ({slow.low_ms / fast.high_ms - 1:+.0%} to {slow.high_ms / fast.low_ms - 1:+.0%})"
