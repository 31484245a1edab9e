"""The compare command: a gate against slowdowns and new failures."""

import math
import sys

from runner.cli.parser import Parser, path
from runner.cli.report import format_of, write
from runner.core.errors import UsageError
from runner.core.exit_status import FAILED_EXIT, INCONCLUSIVE_EXIT, NOT_RUN_EXIT, PASSED_EXIT
from runner.report.comparison import Comparison
from runner.report.prose import for_terminal, in_markdown
from runner.report.text import plain
from runner.store.compact import read_compact


def main(words: list[str]) -> int:
    parser = Parser(prog="python -m runner compare", description="Exit 1 if a job got slower or stopped passing.")
    parser.add_argument("old", type=path, metavar="OLD_RUN")
    parser.add_argument("new", type=path, metavar="NEW_RUN")
    parser.add_argument("--threshold", default="5%", help="the least change that counts, as 5%% (the default) or 0.05")
    parser.add_argument("--format", choices=("table", "md"), help="by default md for a .md file, or else table")
    parser.add_argument("-o", "--output", type=path, metavar="FILE", help="write here, not to standard output")
    flags = parser.parse_intermixed_args(words)

    threshold = _share(flags.threshold)
    comparison = Comparison(read_compact(flags.old, "times"), read_compact(flags.new, "times"), threshold)
    for warning in comparison.warnings():
        print(f"warning: {plain(warning)}", file=sys.stderr)
    form = flags.format or format_of(flags.output)
    show = in_markdown if form == "md" else for_terminal
    write(show(*comparison.contents()), flags.output, [flags.old, flags.new])
    if not comparison.pairs:
        print("error: the runs have no job in common, so nothing was compared.", file=sys.stderr)
        return NOT_RUN_EXIT
    if comparison.regressed:
        return FAILED_EXIT
    return INCONCLUSIVE_EXIT if comparison.is_inconclusive else PASSED_EXIT


def _share(text: str) -> float:
    """A bare number is a share if it is below 1, and else a percentage."""
    try:
        value = float(text.strip().removesuffix("%"))
    except ValueError:
        value = math.nan
    if not 0 <= value < math.inf:
        raise UsageError(f"--threshold takes a percentage, such as 5%, not '{text}'.")
    return value / 100 if "%" in text or value >= 1 else value
