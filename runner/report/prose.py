"""Tables and notes for a terminal, and in Markdown."""

import textwrap
from collections.abc import Callable, Sequence
from unittest.mock import patch

import tabulate

from runner.report.notes import Note
from runner.report.tables import Table
from runner.report.text import markdown, markdown_code, plain

WIDTH = 120


def for_terminal(heading: Sequence[str], tables: Sequence[Table], notes: Sequence[Note], ending: Sequence[str]) -> str:
    return _joined(
        "\n".join(_wrapped(line, "") for line in heading),
        *(_table(table.within(WIDTH), plain, "simple") for table in tables),
        *map(_plain_note, notes),
        "\n".join(_wrapped(line, "") for line in ending),
    )


def in_markdown(heading: Sequence[str], tables: Sequence[Table], notes: Sequence[Note], ending: Sequence[str]) -> str:
    """The verdict goes first, as a pull request is read from the top."""
    *means, verdict = map(markdown, ending)
    return _joined(
        "  \n".join([f"**{verdict}**", *means, *map(markdown, heading)]),
        *(_table(table, markdown, "pipe") for table in tables),
        "\n".join(map(_markdown_note, notes)),
    )


def _joined(*blocks: str) -> str:
    return "\n\n".join(filter(None, blocks)) + "\n"


def _table(table: Table, escape: Callable[[object], str], style: str) -> str:
    rows = zip(*(map(escape, column.cells) for column in table.columns), strict=True)
    titles = [escape(column.title) for column in table.columns]
    align = ["left" if column.values is None else "right" for column in table.columns]
    with patch.object(tabulate, "MIN_PADDING", 0):
        text = tabulate.tabulate(rows, titles, style, disable_numparse=True, colalign=align)
    return f"{escape(table.title)}\n\n{text}" if table.title else text


def _wrapped(line: str, indent: str) -> str:
    text = plain(line)
    if len(indent + text) <= WIDTH - 2:
        return indent + text
    wrapper = textwrap.TextWrapper(WIDTH - 2, indent, indent + "  ", break_long_words=False, break_on_hyphens=False)
    return wrapper.fill(text)


def _plain_note(note: Note) -> str:
    lines = [_wrapped(note.title, ""), *(_wrapped(line, "  ") for line in note.lines)]
    return "\n".join(lines + [f"  {purpose}: {plain(command)}" for purpose, command in note.commands.items()])


def _markdown_note(note: Note) -> str:
    lines = [f"- **{markdown(note.title).strip()}**", *(f"  - {markdown(line)}" for line in note.lines)]
    return "\n".join(lines + [f"  - {purpose}: {markdown_code(each)}" for purpose, each in note.commands.items()])
