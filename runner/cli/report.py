"""The report command: tables and pages from stored runs."""

import gc
import os
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from runner.cli.parser import Parser, path
from runner.core.errors import UsageError
from runner.report.best import Best
from runner.report.contents import Report
from runner.report.prose import for_terminal, in_markdown
from runner.report.render import FORMATS, json_lines, render
from runner.report.selection import RecordFilter
from runner.store.compact import read_compact
from runner.store.results import RESULTS_FILE, to_json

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
    parser.add_argument("--best", action="store_true", help="the fastest right kernel and options for each shape")
    flags = parser.parse_intermixed_args(words)
    form = flags.format or format_of(flags.output)
    selection = RecordFilter(flags.rows, flags.columns, flags.metric, flags.where)
    if form == "junit" and selection.asks_for_table:
        print("warning: junit has no table, so --rows, --columns and --metric have no effect.", file=sys.stderr)
    if flags.best and (form not in ("table", "md", "json") or selection.asks_for_table):
        raise UsageError("--best is written as table, md or json, and takes no --rows, --columns or --metric.")
    runs = list({os.path.realpath(run): run for run in flags.runs}.values())
    purpose: Any = "lines" if form == "json" and not (flags.best or selection.asks_for_table) else "tables"
    # Records hold no cycles, and the collector would walk millions of their parts again and again.
    gc.disable()
    try:
        report = Report({run: read_compact(run, purpose) for run in runs}, selection)
        text: str | Iterable[str]
        if flags.best:
            text = _best(Best([entry.record for entry in report.entries]), form, bool(flags.output))
        elif form == "html":
            from runner.report.html.page import page  # its libraries are slow to import

            text = page(report)
        else:
            text = json_lines(report) if purpose == "lines" else render(report, form)
    finally:
        gc.enable()
    write(text, flags.output, runs)
    return 0


def _best(best: Best, form: str, is_for_file: bool) -> str:
    """JSON has no place for what one choice would lose, so that is printed beside it."""
    sentences = best.left_out() + (list(best.single_choices()) or ["No kernel was right and timed."])
    text = (in_markdown if form == "md" else for_terminal)([], [best.table()], [], sentences)
    if form != "json":
        return text
    print(text, end="", file=sys.stdout if is_for_file else sys.stderr)
    return "[\n" + ",\n".join(map(to_json, best.data())) + "\n]\n"


def format_of(output: Path | None) -> str:
    return SUFFIXES.get(output.suffix.lower() if output else "", "table")


def write(text: str | Iterable[str], output: Path | None, runs: Sequence[Path]) -> None:
    pieces = (text[start : start + 2**20] for start in range(0, len(text), 2**20)) if isinstance(text, str) else text
    if output is None:
        for piece in pieces:
            print(piece, end="")
        return
    target = os.path.realpath(output)
    if os.path.basename(target) == RESULTS_FILE or target in map(os.path.realpath, runs):
        raise UsageError(f"-o {output} would overwrite a run's results.")
    try:
        output.parent.mkdir(parents=True, exist_ok=True)
        with output.open("w", encoding="utf-8", errors="backslashreplace") as file:
            file.writelines(pieces)
    except OSError as error:
        raise UsageError(f"cannot write {output}: {error.strerror}.") from error


def _names(text: str) -> list[str]:
    return [name for name in text.strip("[]").split(",") if name.strip()]
