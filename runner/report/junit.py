"""A report as JUnit XML, for CI systems."""

from pathlib import Path
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from runner.core.exit_status import kernels_that_never_ran
from runner.core.record import RED, Record
from runner.report.contents import Report
from runner.report.notes import Note, status_text
from runner.report.text import plain

TOTALS = {"failure": "failures", "error": "errors", "skipped": "skipped"}
ALWAYS_NAMED = ("case", "dtype", "kernel")


def junit(report: Report) -> str:
    root = Element("testsuites", name="shape-matrix")
    suites: dict[Path, Element] = {run: SubElement(root, "testsuite", name=plain(run)) for run in report.runs}
    notes: dict[int | None, list[Note]] = {}
    for note in report.notes:
        notes.setdefault(note.job, []).append(note)
    # A test keeps its name when another kernel or dtype joins the sweep.
    names = report.labels.names(list(dict.fromkeys([*ALWAYS_NAMED, *report.labels.varied]))) if report.entries else []
    never_ran = set(kernels_that_never_ran([entry.record for entry in report.entries]))
    for job, ((run, record), name) in enumerate(zip(report.entries, names, strict=True)):
        test = SubElement(suites[run], "testcase", classname=plain(f"{record.backend}.{record.op}"), name=plain(name))
        if record.status != "pass":
            _add_outcome(test, record, notes.get(job, []), record.kernel in never_ran)
    for element in (root, *suites.values()):
        element.set("tests", str(sum(1 for _ in element.iter("testcase"))))
        for tag, total in TOTALS.items():
            element.set(total, str(sum(1 for _ in element.iter(tag))))
    indent(root)
    # In ASCII, so that it is right whatever the encoding of the stream that it is written to.
    return '<?xml version="1.0" encoding="UTF-8"?>\n' + tostring(root, "us-ascii").decode() + "\n"


def _add_outcome(test: Element, record: Record, notes: list[Note], never_ran: bool) -> None:
    status, reason = record.status, record.reason or ""
    if record.known or not (status in RED or never_ran):
        SubElement(test, "skipped", message=plain(f"{status_text(record)}: {reason}"))
        return
    outcome = SubElement(test, "failure" if status == "fail" else "error", message=plain(reason), type=status)
    lines = [line for note in notes for line in (*note.lines, *map(": ".join, note.commands.items()))]
    outcome.text = "\n".join(map(plain, lines))
