"""The report command: tables and pages from stored runs."""

import gc
import os
import sys
from collections.abc import Sequence
from pathlib import Path

from runner.cli.parser import Parser, path
from runner.core.errors import UsageError
from runner.report.contents import Report
from runner.report.render import FORMATS, render
from runner.report.selection import Selection
from runner.store.results import RESULTS_FILE, read_records

SUFFIXES = {".md": "md", ".csv": "csv", ".json": "json", ".xml": "junit", ".html": "html"}


def main(words: list[str]) -> int:
    parser = Parser(prog="python -m runner report", description="Rebuild the tables of one or more runs, merged.")
    parser.add_argument("runs", nargs="+", type=path, metavar="RUN", help="a run folder")
    parser.add_argument("--format", choices=FORMATS, help="by default that of the output file's suffix, or table")
    parser.add_argument("-o", "--output", type=path, metavar="FILE", help="write here, not to standard output")
    for flag, example in (("--rows", "case,batch"), ("--columns", "backend,kernel")):
        parser.add_argument(flag, action="extend", type=_names, default=[], metavar="FIELDS", help=f"as in {example}")
    parser.add_argument("--metric", help="the figure in each cell, such as median_ms, tflops, speedup or rel_err")
    conditions = "as in dtype=bf16,fp16 or 'batch>=16'"
    parser.add_argument("--where", action="append", default=[], metavar="CONDITION", help=conditions)
    flags = parser.parse_intermixed_args(words)
    form = flags.format or format_of(flags.output)
    selection = Selection(flags.rows, flags.columns, flags.metric, flags.where)
    if form == "junit" and selection.asks_for_table:
        print("warning: junit has no table, so --rows, --columns and --metric have no effect.", file=sys.stderr)
    runs = list({os.path.realpath(run): run for run in flags.runs}.values())
    # Records hold no cycles, and the collector would walk millions of their parts again and again.
    gc.disable()
    try:
        report = Report({run: read_records(run) for run in runs}, selection)
        if form == "html":
            from runner.report.html.page import page  # its libraries are slow to import

            text = page(report)
        else:
            text = render(report, form)
    finally:
        gc.enable()
    write(text, flags.output, runs)
    return 0


def format_of(output: Path | None) -> str:
    return SUFFIXES.get(output.suffix.lower() if output else "", "table")


def write(text: str, output: Path | None, runs: Sequence[Path]) -> None:
    if output is None:
        print(text, end="")
        return
    target = os.path.realpath(output)
    if os.path.basename(target) == RESULTS_FILE or target in map(os.path.realpath, runs):
        raise UsageError(f"-o {output} would overwrite a run's results.")
    try:
        output.parent.mkdir(parents=True, exist_ok=True)
        output.write_text(text, encoding="utf-8", errors="backslashreplace")
    except OSError as error:
        raise UsageError(f"cannot write {output}: {error.strerror}.") from error


def _names(text: str) -> list[str]:
    return [name for name in text.strip("[]").split(",") if name.strip()]
