"""The rows of a CSV, TSV or Excel file, as text."""

import csv
import io
import re
import warnings
import zipfile
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any, BinaryIO

from runner.core.errors import UsageError, describe
from runner.reading.files import read_text

DELIMITERS = ",;\t|"
HEADER_WITHIN = 50  # rows
LARGEST_SHEET, LARGEST_UNPACKED, MOST_ROWS = 2**25, 2**28, 200_000
Row = tuple[int, list[str]]  # with its line


def read_rows(path: Path, is_title: Callable[[str], object]) -> tuple[list[Row], int, bool]:
    """The rows that are not blank, the line of the header, and whether commas in numbers are decimal."""

    def header(rows: Iterable[Row]) -> tuple[int, int]:
        """Finds the row with the most titles, and gives their number and its line."""
        scored = [(sum(map(bool, map(is_title, cells[:200]))), line) for line, cells in islice(rows, HEADER_WITHIN)]
        return max(scored, key=lambda each: each[0], default=(0, 0))

    if path.suffix.lower() == ".xlsx":
        delimiter, found = "", _workbook_rows(path, is_title)
    else:
        text = read_text(path, LARGEST_SHEET)
        stated = re.match(r'"?sep=(.)"?\n', text, re.IGNORECASE)  # Excel's hint
        text = text[stated.end() - 1 :] if stated else text
        delimiter = max(stated[1] if stated else DELIMITERS, key=lambda each: header(_rows(text, each))[0])
        found = _rows(text, delimiter, path)
    if len(rows := list(islice(found, MOST_ROWS + HEADER_WITHIN + 1))) > MOST_ROWS + HEADER_WITHIN:
        raise UsageError(f"{path} has more than {MOST_ROWS:,} rows: split it.")
    known, line = header(rows)
    if not known:
        raise UsageError(f"{path}: found no header of field names, such as op,dtype,m,n,k.")
    with_commas = (cell for _, cells in rows for cell in cells if "," in cell)
    return rows, line, delimiter == ";" or any(re.fullmatch(r"\d+,\d\d?|0,\d+", cell) for cell in with_commas)


def _workbook_rows(path: Path, is_title: Callable[[str], object]) -> Iterator[Row]:
    """Reads the one visible sheet that has a field's name near the top."""

    def has_header(sheet: Any) -> bool:
        return any(is_title(str(value)) for row in islice(sheet.values, HEADER_WITHIN) for value in row[:200] if value)

    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > LARGEST_UNPACKED:
                raise UsageError(f"{path} unpacks to more than {LARGEST_UNPACKED >> 20} MiB.")
        with io.BytesIO(path.read_bytes()) as file, warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about styles
            sheets = list(_sheets(file, results=False).values())
            sheets = [sheet for sheet in sheets if sheet.sheet_state == "visible" and has_header(sheet)]
            if len(sheets) > 1:
                names = ", ".join(sheet.title for sheet in sheets)
                raise UsageError(f"{path} has several sheets ({names}): hide or delete all but one.")
            for sheet in sheets:
                saved = None  # the same rows, with the results that Excel stored for their formulas
                for line, values in enumerate(sheet.values, start=1):
                    if any(map(_is_formula, values)):
                        saved = saved or enumerate(
                            _sheets(io.BytesIO(file.getvalue()), results=True)[sheet.title].values, start=1
                        )
                        results = next(row for number, row in saved if number == line)
                        values = [old if new is None else new for old, new in zip(values, results, strict=False)]
                    if any(cells := ["" if value is None else _cleaned(str(value)) for value in values]):
                        yield line, cells
    except UsageError:
        raise
    except Exception as error:
        raise UsageError(f"{path} is no Excel workbook, or is damaged ({describe(error)}).") from error


def _sheets(file: BinaryIO, results: bool) -> dict[str, Any]:
    import openpyxl

    sheets = openpyxl.load_workbook(file, read_only=True, data_only=results).worksheets
    for sheet in sheets:
        sheet.reset_dimensions()  # some programs store a wrong size
    return {sheet.title: sheet for sheet in sheets}


def _is_formula(value: object) -> bool:
    return isinstance(value, str) and value.startswith("=")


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
    if cell.isalnum():
        return cell
    text = re.sub("[\u200b\ufeff]", "", cell).strip()
    kept = re.fullmatch(r'="([^"]*)"|\'([-+=@\d].*)', text)
    return kept[1] or kept[2] or "" if kept else text
