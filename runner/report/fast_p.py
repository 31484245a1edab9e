"""The score of a set of solutions, by our verdict and by the benchmark's own rule."""

from collections.abc import Iterator, Sequence

from runner.core.errors import counted
from runner.core.record import RED, Perf, Record
from runner.report.notes import Note
from runner.report.tables import Column, Table

SPEEDUPS = (0, 1, 2)


class FastP:
    def __init__(self, records: Sequence[Record], names: Sequence[str]) -> None:
        self._jobs = [
            (record, name)
            for record, name in zip(records, names, strict=True)
            if record.benchmark and record.task in ("all", "accuracy", "perf") and _is_scored(record)
        ]

    def table(self) -> Table | None:
        if len(self._jobs) < 2:
            return None
        records = [record for record, _ in self._jobs]
        ours = [(each.status == "pass", each.perf and _speedup(each.perf)) for each in records]
        theirs = [
            (each.upstream_passed, each.upstream_speedup) for each in (each.benchmark for each in records) if each
        ]
        levels = SPEEDUPS if any(speedup for _, speedup in (*ours, *theirs)) else SPEEDUPS[:1]
        columns = [Column("score", [f"fast_{p}" for p in levels])]
        for title, verdicts in (("our verdict", ours), ("upstream's rule", theirs)):
            counts = [sum(bool(right) and (not p or (speedup or 0) > p) for right, speedup in verdicts) for p in levels]
            cells = [f"{count / len(records):.1%} ({count:,})" for count in counts]
            columns.append(Column(title, cells, [count / len(records) for count in counts]))
        jobs = counted(len(records), "job")
        return Table(f"fast_p: the share of {jobs} that are right, and over p times as fast as the baseline", columns)

    def notes(self) -> Iterator[Note]:
        groups: dict[str, list[str]] = {}
        for record, name in self._jobs:
            upstream = record.benchmark and record.benchmark.upstream_passed
            name += "" if record.kernel in name else f" {record.kernel}"
            if record.status == "pass" and record.baseline and record.perf and not _speedup(record.perf):
                groups.setdefault("right, but with no speed-up to trust, so only in fast_0", []).append(name)
            if upstream and record.status != "pass":
                why = ", ".join(record.failed_checks) or record.status
                groups.setdefault("passes upstream's rule, but not ours", []).append(f"{name}: {why}")
            elif upstream is False and record.status == "pass":
                groups.setdefault("passes here, but not by upstream's rule", []).append(name)
            elif upstream is None and record.status in ("pass", *RED) and len(self._jobs) > 1:
                groups.setdefault("upstream's rule was not run, and counts it as wrong", []).append(name)
        yield from (Note(f"{title}: {counted(len(lines), 'job')}", lines) for title, lines in groups.items())


def _speedup(perf: Perf) -> float | None:
    return perf.speedup if perf.is_trusted else None


def _is_scored(record: Record) -> bool:
    return record.kernel not in ("reference", record.baseline)
