"""A sheet as a suite: one case in each row, under a header of field names."""

import logging
import re
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from runner.core.errors import UsageError, blaming, unknown
from runner.core.job import Occurrence
from runner.importers.sheets.rows import read_rows
from runner.ops.files.field_names import Names, meanings, squeezed
from runner.reading.case_spec import CaseSpec, Layer
from runner.reading.numerals import Ambiguous, DecimalComma, real, whole
from runner.reading.values import BOOLEANS, whole_number

_log = logging.getLogger(__name__)

UNSET = ("", "-", "null", "none", "n/a")
MOST_NOTES = 10
Column = tuple[str, str]  # what it holds, and its title or its option's name


def read_sheet(path: Path, fields: Names, ignored: Names = ()) -> list[CaseSpec]:
    """`fields` has the field names of all ops, and `ignored` is the key ignore_columns."""
    rows, header_line, decimal_commas = read_rows(path, lambda cell: meanings(cell, fields))
    header = next(cells for line, cells in rows if line == header_line)
    with blaming(f"{path}, line {header_line}"):
        columns = _columns(header, fields, ignored, path)
    body = [cells for line, cells in rows if line > header_line and not _is_comment(cells)]
    numbering = [cells[0] for cells in body] if not header[0] else []
    # pandas writes its index as a first column without a title.
    is_numbered = numbering in ([str(number + start) for number in range(len(body))] for start in (0, 1))
    cases: list[CaseSpec] = []
    seen: dict[tuple[str, ...], int] = {}
    notes, titles = [], list(filter(None, header))
    field_titles = tuple(title for kind, title in columns if kind == "field")
    for line, cells in rows:
        where = f"{path}, line {line}"
        if line < header_line and body and set() < _numeric_columns(body[0]) <= _numeric_columns(cells):
            raise UsageError(f"{where}: this looks like a case, but the header comes later, in line {header_line}.")
        if line < header_line or _is_comment(cells):
            notes.append(f"{where} is taken for a title or a comment")
        elif list(filter(None, cells)) != titles:
            cells[0] = "" if is_numbered else cells[0]
            if seen.setdefault(tuple(cells), line) != line:
                notes.append(f"{where} repeats line {seen[tuple(cells)]}")
            cells = list(map(DecimalComma, cells)) if decimal_commas else cells
            cases.append(_case(columns, field_titles, cells, where, f"{path.stem}_{len(cases) + 1}"))
    for note in notes[:MOST_NOTES] + [f"{len(notes) - MOST_NOTES:,} more such lines"] * (len(notes) > MOST_NOTES):
        _log.info(f"note: {note}.")
    if not cases:
        raise UsageError(f"{path} lists no cases.")
    return cases


def _is_comment(cells: list[str]) -> bool:
    """A row with numbers is not a comment, because a case may be named #1."""
    return cells[0].startswith("#") and not _numeric_columns(cells)


def _numeric_columns(cells: list[str]) -> set[int]:
    return {number for number, cell in enumerate(cells) if re.fullmatch(r"\d[\d.,\s]*[kK]?", cell)}


def _columns(header: list[str], fields: Names, ignored: Names, path: Path) -> list[Column]:
    columns = [
        ("ignored", "") if title and squeezed(title) in map(squeezed, ignored) else _column(title, fields)
        for title in header
    ]
    strange = [title for kind, title in columns if kind == "unknown"]
    if strange and "unknown" not in ignored:
        raise _unknown_columns(strange, fields)
    if strange:
        _log.warning(f"{path}: skipped the columns {', '.join(strange)}, which are no fields.")
    seen = set()
    for title, (kind, _) in zip(header, columns, strict=True):
        if (key := "name" if kind == "name" else squeezed(title)) in seen and kind not in ("", "ignored", "unknown"):
            raise UsageError(f"duplicate column '{title}'.")
        seen.add(key)
    return columns


def _column(title: str, fields: Names) -> Column:
    prefix, _, option = title.partition(".")
    if prefix.lower() == "options" and option:
        return "option", option
    if meanings(title, fields):
        return "name" if meanings(title, ("name",)) else "field", title
    return "calls" if squeezed(title) == "calls" else "unknown" if title else "", title


def _unknown_columns(titles: list[str], fields: Names) -> UsageError:
    remedy = "To skip all that are no fields, add ignore_columns=unknown."
    if len(titles) == 1:
        first, _, valid = str(unknown("column", titles[0], [*fields, "calls", "options.NAME"])).partition("\n")
        return UsageError(f"{first} {remedy}\n{valid}")
    hints = [[f" (for {near}?)" for near in get_close_matches(title.lower(), fields, 1, 0.8)] for title in titles[:200]]
    listing = ", ".join(f"'{title[:60]}'{''.join(hint)}" for title, hint in zip(titles, hints, strict=False))
    return UsageError(f"unknown columns {listing}. {remedy} `list ops` shows the fields.")


def _case(columns: list[Column], field_titles: Names, cells: list[str], where: str, name: str) -> CaseSpec:
    fields, options, occurrence = {}, {}, Occurrence()
    for number, cell in enumerate(cells):
        kind, title = columns[number] if number < len(columns) else ("", "")
        if cell and not kind:
            hint = " A value that holds the separator needs quotes." if number >= len(columns) else ""
            raise UsageError(f"{where}: '{cell[:60]}' is in column {number + 1}, which has no header.{hint}")
        if kind == "name":
            name = str(cell) or name
        elif cell.lower() in UNSET:
            continue
        elif kind == "field":
            fields[title] = cell
        elif kind == "option":
            with blaming(where):
                options[title] = _option_value(f"options.{title}", cell)
        elif kind == "calls":
            with blaming(where):
                occurrence = Occurrence(whole_number("calls", cell, 1))
    titles = {squeezed(title): title for title in fields}
    # tritonbench gives a product's bias as its length.
    if {"bias", "n"} <= titles.keys() and fields[titles["bias"]] == fields[titles["n"]]:
        fields[titles["bias"]] = "true"
    return CaseSpec(
        name, (Layer(fields, where, literal=True, columns=field_titles),), options=options, occurrence=occurrence
    )


def _option_value(title: str, cell: str) -> Any:
    if cell.lower() in ("true", "false"):
        return BOOLEANS[cell.lower()]
    try:
        has_decimal_point = re.fullmatch(r"\d+\.\d{3}", cell) and not isinstance(cell, DecimalComma)
        return real(cell) if has_decimal_point or whole(cell) is None else whole(cell)
    except Ambiguous as error:
        raise UsageError(f"{title} '{cell}' is ambiguous: {error}.") from error
    except ValueError:
        return str(cell)
