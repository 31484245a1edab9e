"""A report as one HTML file that needs no network."""

import base64
import contextlib
import hashlib
import logging
import math
import os
from collections import Counter
from collections.abc import Iterator
from functools import partial
from itertools import starmap
from pathlib import Path
from typing import Any, NamedTuple

import jinja2

from runner.core.record import INCONCLUSIVE, RED, Record
from runner.report.contents import Report
from runner.report.frame import Entry
from runner.report.tables import Column, Table, statuses
from runner.report.text import plain

_log = logging.getLogger(__name__)

PAGE_FILE = "report.html"
ASSETS = Path(__file__).with_name("assets")
ROWS_AT_A_TIME = 200
# The overview is a table up to this many rows, else named chips up to as many jobs, else squares.
MOST_AT_A_GLANCE, MOST_SQUARES = 60, 1500
LOG_BYTES_IN_ALL, LOG_BYTES_EACH = 2**22, (2**10, 2**14)
TONES = ("bad", "unsure", "known", "idle", "good")  # the worst first


class Cell(NamedTuple):
    text: str
    kind: str  # its CSS classes
    value: object = None  # to sort by
    link: str | None = None


def write_page(report: Report, folder: Path) -> Path | None:
    """A run's verdict stands without its page."""
    path = folder / PAGE_FILE
    try:
        with path.open("w", encoding="utf-8") as file:
            file.writelines(page(report))
    except OSError as error:
        with contextlib.suppress(OSError):
            path.unlink()
        _log.warning(f"cannot write {path}: {error.strerror}.")
        return None
    return path


def page(report: Report) -> Iterator[str]:
    """Renders the page in pieces, as it may be large."""
    script = (ASSETS / "script.js").read_text(encoding="utf-8")
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(ASSETS), autoescape=True, trim_blocks=True, lstrip_blocks=True
    )
    templates.filters["plain"] = plain
    return templates.get_template("report.html.jinja").generate(
        report=report,
        view=_View(report),
        style=(ASSETS / "style.css").read_text(encoding="utf-8"),
        script=script,
        script_digest=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        rows_at_a_time=ROWS_AT_A_TIME,
    )


class _View:
    """What the template asks for."""

    def __init__(self, report: Report) -> None:
        self._report = report
        self.tones = [_tone(entry.record) for entry in report.entries]
        self._statuses = statuses(report.frame)
        self.failures = [note for note in report.notes if note.job is not None]
        self.remarks = [note for note in report.notes if note.job is None]
        self._anchors = {note.job: f"failure-{number}" for number, note in reversed(list(enumerate(self.failures, 1)))}
        self.counts = Counter(zip(self._statuses, self.tones, strict=True))
        is_good = "good" in self.tones and not report.gaps and not report.never_ran
        self.tone = next((tone for tone in ("bad", "unsure") if tone in self.tones), "good" if is_good else "idle")
        self.pivot_is_small = report.pivot and len(report.pivot.columns[0].cells) <= MOST_AT_A_GLANCE
        self.chips_are_named = len(self.tones) <= MOST_AT_A_GLANCE
        self.jobs_a_square = math.ceil(len(self.tones) / MOST_SQUARES)

    def charts(self) -> list[Any]:
        if not self._report.frame["median_ms"].any():
            return []
        from runner.report.html.charts import Charts  # matplotlib is slow to import

        return list(Charts(self._report))

    def chips(self) -> Iterator[Cell]:
        """One for each job, or for the worst of each few."""
        names, count = self._report.labels.job_names, len(self.tones)
        for start in range(0, count, self.jobs_a_square):
            jobs = range(start, min(count, start + self.jobs_a_square))
            job = min(jobs, key=lambda job: TONES.index(self.tones[job]))
            yield Cell(plain(names[job]), self.tones[job], plain(self._statuses[job]), self._anchors.get(job))

    def rows(self, table: Table) -> Iterator[tuple[Cell, ...]]:
        columns = []
        for column in table.columns:
            nothing = [None] * len(column.cells)
            cells = zip(column.cells, column.values or nothing, column.jobs or nothing, strict=True)
            columns.append(starmap(partial(self._cell, column), cells))
        return zip(*columns, strict=True)

    def _cell(self, column: Column, text: str, value: object, job: int | None) -> Cell:
        kind = "" if column.values is None else "n bar" if column.title == "share" else "n"
        return Cell(plain(text), kind if job is None else f"{kind} {self.tones[job]}", value, self._anchors.get(job))

    def log(self, job: int) -> str:
        least, most = LOG_BYTES_EACH
        return _log_tail(self._report.entries[job], min(max(least, LOG_BYTES_IN_ALL // len(self.failures)), most))

    def origins(self) -> list[str]:
        """The versions, hosts and commits behind the figures."""
        facts: dict[str, dict[str, None]] = {}
        for _, record in self._report.entries:
            for name, value in record.env.items():
                if isinstance(value, str) and name not in ("device", "device_index"):
                    facts.setdefault(name, {})[value[:12] if name == "git_commit" else value] = None
        return [f"{name.replace('_', ' ')} {', '.join(list(values)[:8])}" for name, values in facts.items()]


def _tone(record: Record) -> str:
    if record.status in RED:
        return "known" if record.known else "unsure" if record.status == INCONCLUSIVE else "bad"
    return "good" if record.status == "pass" else "idle"


def _log_tail(entry: Entry, nbytes: int) -> str:
    """A record may come from anywhere, so only a file inside its own run folder is put into a page."""
    record = entry.record
    try:
        path = (entry.folder / (record.log or "")).resolve()
        if not path.is_relative_to(entry.folder.resolve()) or not path.is_file():
            return ""
        with path.open("rb") as file:
            skipped = file.seek(max(0, os.fstat(file.fileno()).st_size - nbytes))
            text = file.read(nbytes).decode(errors="replace")
    except (OSError, ValueError):
        return ""
    # Every failed job's log ends in its reason, which the page has just given.
    lines = text.removesuffix(f"\n{record.status}: {record.reason}\n").strip("\n").splitlines()
    if skipped:
        lines.insert(0, f"[the first {skipped:,} bytes are in {record.log}]")
    return "\n".join(map(plain, lines))
