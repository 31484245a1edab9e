"""Stored runs in each output format."""

import json
import textwrap
from collections.abc import Callable

import pandas as pd
from tabulate import tabulate

from runner.report.frame import Runs, to_frame
from runner.report.notes import Note, notes, summary
from runner.report.tables import Layout, Table
from runner.report.text import markdown, markdown_code, plain, spreadsheet

FORMATS = ("table", "md", "csv", "json")
WIDTH = 118


def render(runs: Runs, form: str) -> str:
    jobs = [(run, record) for run, records in runs.items() for record in records]
    records = [record for _, record in jobs]
    if form == "json":
        return json.dumps(records, indent=1) + "\n"
    frame = to_frame(runs)
    if form == "csv":
        cells = [[spreadsheet(value) for value in row] for row in frame.itertuples(index=False)]
        return pd.DataFrame(cells, columns=frame.columns, dtype=object).to_csv(index=False, lineterminator="\n")
    blocks = []
    if records:
        layout = Layout(frame)
        tables = filter(None, [layout.jobs(), layout.side_by_side()])
        if form == "md":
            blocks += ["  \n".join(map(markdown, layout.heading()))]
            blocks += [_table(table, markdown, "pipe") for table in tables]
            blocks += map(_markdown_note, notes(jobs, layout.job_names))
        else:
            blocks += ["\n".join(_wrapped(line, "") for line in layout.heading())]
            blocks += [_table(table, plain, "simple") for table in tables]
            blocks += map(_plain_note, notes(jobs, layout.job_names))
    return "\n\n".join(filter(None, [*blocks, summary(records)])) + "\n"


def _table(table: Table, escape: Callable[[object], str], style: str) -> str:
    rows = [list(map(escape, row)) for row in table.cells.itertuples(index=False)]
    align = ["left" if number < table.labels else "right" for number in range(len(table.cells.columns))]
    text = tabulate(rows, list(map(escape, table.cells.columns)), style, disable_numparse=True, colalign=align)
    return f"{table.title}\n\n{text}" if table.title else text


def _wrapped(line: str, indent: str) -> str:
    return textwrap.fill(
        plain(line),
        WIDTH,
        initial_indent=indent,
        subsequent_indent=indent + "  ",
        break_long_words=False,
        break_on_hyphens=False,
    )


def _plain_note(note: Note) -> str:
    lines = [_wrapped(note.title, ""), *(_wrapped(line, "  ") for line in note.lines)]
    return "\n".join(lines + ([f"  {note.command[0]}: {plain(note.command[1])}"] if note.command else []))


def _markdown_note(note: Note) -> str:
    lines = [f"- **{markdown(note.title).strip()}**", *(f"  - {markdown(line)}" for line in note.lines)]
    return "\n".join(lines + ([f"  - {note.command[0]}: {markdown_code(note.command[1])}"] if note.command else []))
