"""CSV and TSV suites: one case in each row, under a header of field names."""

import csv
import io
import logging
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from runner.config.readers.cases import CaseSpec, Layer
from runner.config.readers.field_names import Names, meanings, squeezed
from runner.config.readers.files import read_text
from runner.config.readers.numerals import Ambiguous, DecimalComma, real, whole
from runner.config.readers.values import BOOLEANS
from runner.core.errors import UsageError, blaming, unknown

_log = logging.getLogger(__name__)

DELIMITERS = ",;\t|"
HEADER_WITHIN = 50  # rows
UNSET = ("", "-", "null", "none", "n/a")
Row = tuple[int, list[str]]  # with its line


def read_sheet(path: Path, fields: Names) -> list[CaseSpec]:
    """`fields` has the field names of all ops."""
    text = read_text(path)
    stated = re.match(r'"?sep=(.)"?\n', text, re.IGNORECASE)  # Excel's hint
    text = text[stated.end() - 1 :] if stated else text
    candidates = [(*_likeliest_header(text, each, fields), each) for each in (stated[1] if stated else DELIMITERS)]
    known, header_line, delimiter = max(candidates, key=lambda candidate: candidate[0])
    if not known:
        raise UsageError(f"{path}: found no header of field names, such as op,dtype,m,n,k.")
    rows = list(_rows(text, delimiter, path))
    header = next(cells for line, cells in rows if line == header_line)
    with blaming(f"{path}, line {header_line}"):
        _check_header(header, fields)
    decimal_commas = delimiter == ";" or any(re.fullmatch(r"\d+,\d\d?|0,\d+", c) for _, cells in rows for c in cells)
    body = [cells for line, cells in rows if line > header_line and not _is_comment(cells)]
    numbering = [cells[0] for cells in body] if not header[0] else []
    # pandas writes its index as a first column without a title.
    is_numbered = numbering in ([str(number + start) for number in range(len(body))] for start in (0, 1))
    cases: list[CaseSpec] = []
    seen: dict[tuple[str, ...], int] = {}
    for line, cells in rows:
        where, filled = f"{path}, line {line}", list(filter(None, cells))
        if line < header_line and body and set() < _numeric_columns(body[0]) <= _numeric_columns(cells):
            raise UsageError(f"{where}: this looks like a case, but the header comes later, in line {header_line}.")
        if line < header_line or _is_comment(cells):
            _log.info(f"note: {where} is taken for a title or a comment.")
        elif filled != list(filter(None, header)):
            cells[0] = "" if is_numbered else cells[0]
            if seen.setdefault(tuple(cells), line) != line:
                _log.info(f"note: {where} repeats line {seen[tuple(cells)]}.")
            cells = list(map(DecimalComma, cells)) if decimal_commas else cells
            cases.append(_case(header, cells, where, f"{path.stem}_{len(cases) + 1}"))
    if not cases:
        raise UsageError(f"{path} lists no cases.")
    return cases


def _is_comment(cells: list[str]) -> bool:
    """A row with numbers is not a comment, because a case may be named #1."""
    return cells[0].startswith("#") and not _numeric_columns(cells)


def _numeric_columns(cells: list[str]) -> set[int]:
    return {number for number, cell in enumerate(cells) if re.fullmatch(r"\d[\d.,\s]*[kK]?", cell)}


def _rows(text: str, delimiter: str, path: Path | None = None) -> Iterator[Row]:
    """The rows that are not blank. If `path` is given, a quote that is never closed is an error."""
    # A marker line is added at the end. If a quote is never closed, the marker ends up inside a cell.
    reader = csv.reader(io.StringIO(f"{text}\n\x01"), delimiter=delimiter, skipinitialspace=True)
    line = 1
    try:
        for cells in reader:
            if cells and cells[-1].endswith("\x01"):
                if cells != ["\x01"]:
                    raise csv.Error("a quote is never closed")
            elif any(cells := list(map(_cleaned, cells))):
                yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        if path:
            raise UsageError(f"{path}, line {line}: {error}.") from error


def _cleaned(cell: str) -> str:
    """Spreadsheets keep a number as text by writing ="8192" or '8192."""
    text = re.sub("[\u200b\ufeff]", "", cell).strip()
    kept = re.fullmatch(r'="([^"]*)"|\'([-+=@\d].*)', text)
    return kept[1] or kept[2] or "" if kept else text


def _likeliest_header(text: str, delimiter: str, fields: Names) -> tuple[int, int]:
    """For the row with the most field names: how many it has, and its line."""
    rows = islice(_rows(text, delimiter), HEADER_WITHIN)
    scored = [(sum(bool(meanings(cell, fields)) for cell in cells[:200]), line) for line, cells in rows]
    return max(scored, key=lambda each: each[0], default=(0, 0))


def _check_header(header: list[str], fields: Names) -> None:
    seen = set()
    for title in filter(None, header):
        if not _option_in(title) and not meanings(title, fields):
            raise unknown("column", title, [*fields, "options.NAME"])
        key = "name" if meanings(title, ("name",)) else squeezed(title)
        if key in seen:
            raise UsageError(f"duplicate column '{title}'.")
        seen.add(key)


def _option_in(title: str) -> str | None:
    prefix, _, name = title.partition(".")
    return name if prefix.lower() == "options" else None


def _case(header: list[str], cells: list[str], where: str, name: str) -> CaseSpec:
    fields, options = {}, {}
    for number, cell in enumerate(cells):
        title = header[number] if number < len(header) else ""
        if cell and not title:
            hint = " A value that holds the separator needs quotes." if number >= len(header) else ""
            raise UsageError(f"{where}: '{cell[:60]}' is in column {number + 1}, which has no header.{hint}")
        if meanings(title, ("name",)):
            name = str(cell) or name
        elif cell.lower() in UNSET:
            continue
        elif option := _option_in(title):
            with blaming(where):
                options[option] = _option_value(title, cell)
        else:
            fields[title] = cell
    return CaseSpec(name, (Layer(fields, where, literal=True),), options=options)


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
