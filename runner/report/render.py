"""A report in each text format."""

import csv
import io
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from runner.benchmarks.flashinfer.traces import traces
from runner.report.contents import Report
from runner.report.prose import for_terminal, in_markdown
from runner.report.tables import Table
from runner.report.text import spreadsheet
from runner.store.results import as_json, to_json

FORMATS = ("table", "md", "csv", "json", "junit", "html", "flashinfer")


def render(report: Report, form: str) -> str:
    asked = report.pivot if report.selection.asks_for_table else None
    if form == "junit":
        from runner.report.junit import junit

        return junit(report)
    if form == "flashinfer":
        return traces([entry.record for entry in report.entries])
    if form == "json":
        return "".join(json_lines(report))
    if form == "csv":
        frame = report.frame
        return _csv([_titles(asked), *_values(asked)] if asked else [frame.columns, *frame.to_numpy()])
    usual = (
        ()
        if asked
        else (report.shapes, report.jobs, report.pivot, report.best_settings, report.time_shares, report.fast_p)
    )
    tables = [asked] if asked else list(filter(None, usual))
    ending = [*report.time_remarks, *report.mean_speedups, *report.gaps, *report.never_ran, report.summary]
    write = in_markdown if form == "md" else for_terminal
    return write(report.heading, tables, report.notes, ending)


def json_lines(report: Report) -> Iterator[str]:
    asked = report.pivot if report.selection.asks_for_table else None
    items = [dict(zip(_titles(asked), row, strict=True)) for row in _values(asked)] if asked else None
    yield "[\n"
    for number, line in enumerate(map(to_json, items) if items else (as_json(each.record) for each in report.entries)):
        yield f",\n{line}" if number else line
    yield "\n]\n"


def _titles(table: Table) -> list[str]:
    return [column.title for column in table.columns]


def _values(table: Table) -> Iterable[Sequence[Any]]:
    return zip(*(column.data or column.cells for column in table.columns), strict=True)


def _csv(rows: Iterable[Iterable[Any]]) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(spreadsheet, row) for row in rows)
    return text.getvalue()
