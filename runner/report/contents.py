"""What a report says, whatever its format."""

from functools import cached_property
from itertools import compress

from runner.core.errors import UsageError, counted
from runner.core.exit_status import kernels_that_never_ran
from runner.report.fast_p import FastP
from runner.report.frame import Runs, jobs_lacking, merged, to_frame
from runner.report.gate_verdicts import gate_verdicts
from runner.report.labels import Labels
from runner.report.notes import MOST_NAMED, Note, notes, summary
from runner.report.pivot import asked_pivot, usual_pivot
from runner.report.rankings import Rankings
from runner.report.selection import RecordFilter, field_named, matching, metric_named
from runner.report.tables import Table, jobs_table, shapes_table
from runner.report.time_shares import TimeShares


class Report:
    def __init__(self, runs: Runs, selection: RecordFilter | None = None) -> None:
        self.runs, self.selection = list(runs), selection or RecordFilter()
        self.entries = merged(runs)
        self.frame, lacking = to_frame(self.entries), jobs_lacking(self.entries)
        self.gaps = []
        if lacking:
            self.gaps.append(f"Incomplete: the sweep has {counted(lacking, 'more job')}, with no record here.")
        if self.selection.where and self.entries:
            chosen = matching(self.frame, self.selection.where)
            if not any(chosen):
                raise UsageError(f"no job matches --where {' and '.join(self.selection.where)}.")
            self.entries = list(compress(self.entries, chosen))
            self.frame = self.frame[chosen].reset_index(drop=True)

    @cached_property
    def labels(self) -> Labels:
        return Labels(self.frame)

    @cached_property
    def heading(self) -> list[str]:
        return self.labels.heading() if self.entries else []

    @cached_property
    def jobs(self) -> Table | None:
        return jobs_table(self.frame, self.labels) if self.entries else None

    @cached_property
    def shapes(self) -> Table | None:
        return shapes_table(self.frame, self.labels) if self.entries else None

    @cached_property
    def pivot(self) -> Table | None:
        if not self.entries:
            return None
        if not self.selection.asks_for_table:
            return None if self._gates else usual_pivot(self.frame, self.labels)
        rows, columns = (
            list(dict.fromkeys(field_named(name, self.labels.fields) for name in names))
            for names in (self.selection.rows, self.selection.columns)
        )
        if both := [name for name in rows if name in columns]:
            raise UsageError(f"{both[0]} cannot be in both --rows and --columns.")
        metric = self.selection.metric and metric_named(self.selection.metric)
        return asked_pivot(self.frame, self.labels, rows, columns, metric)

    @cached_property
    def best_settings(self) -> Table | None:
        return self._rankings.best_settings() if self.entries else None

    @cached_property
    def notes(self) -> list[Note]:
        return [*notes(self.entries, self.labels.job_names), *self._fast_p.notes()] if self.entries else []

    @cached_property
    def fast_p(self) -> Table | None:
        return self._fast_p.table() if self.entries else None

    @cached_property
    def mean_speedups(self) -> list[str]:
        means = list(self._rankings.mean_speedups()) if self.entries and not self._gates else []
        steps = list(self._time_shares.speedups()) if self._time_shares else []
        return [*means, *steps, *self._gates]

    @cached_property
    def never_ran(self) -> list[str]:
        names = kernels_that_never_ran([entry.record for entry in self.entries])
        if len(names) > MOST_NAMED:
            return [f"{', '.join(names[:MOST_NAMED])} and {len(names) - MOST_NAMED:,} more ran in none of their jobs."]
        return [f"{name} ran in none of its jobs." for name in names]

    @cached_property
    def time_shares(self) -> Table | None:
        return self._time_shares.table() if self._time_shares else None

    @cached_property
    def time_remarks(self) -> list[str]:
        return list(self._time_shares.remarks()) if self._time_shares else []

    @cached_property
    def summary(self) -> str:
        return summary([entry.record for entry in self.entries])

    @cached_property
    def _gates(self) -> list[str]:
        """Where there is a gate, its verdict takes the place of other comparisons with the baseline."""
        return gate_verdicts([entry.record for entry in self.entries])

    @cached_property
    def _time_shares(self) -> TimeShares | None:
        is_weighted = any(record.calls or record.coverage for _, record in self.entries)
        return TimeShares(self.frame, self.labels) if is_weighted else None

    @cached_property
    def _rankings(self) -> Rankings:
        return Rankings(self.frame, self.labels)

    @cached_property
    def _fast_p(self) -> FastP:
        return FastP([entry.record for entry in self.entries], self.labels.job_names)
