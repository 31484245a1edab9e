"""The report command: tables from stored runs."""

from runner.cli.parser import Parser, path
from runner.errors import UsageError
from runner.record import RESULTS_FILE, read_records
from runner.report.render import FORMATS, render


def main(words: list[str]) -> int:
    parser = Parser(prog="python -m runner report", description="Rebuild the tables of one or more runs.")
    parser.add_argument("runs", nargs="+", type=path, metavar="RUN", help="a run folder")
    parser.add_argument("--format", choices=FORMATS, default="table")
    parser.add_argument("-o", "--output", type=path, metavar="FILE", help="write here, not to standard output")
    flags = parser.parse_intermixed_args(words)

    text = render({run: read_records(run) for run in flags.runs}, flags.format)
    if flags.output is None:
        print(text, end="")
        return 0
    if flags.output.name == RESULTS_FILE or flags.output.resolve() in [run.resolve() for run in flags.runs]:
        raise UsageError(f"-o {flags.output} would overwrite a run's results.")
    try:
        flags.output.parent.mkdir(parents=True, exist_ok=True)
        flags.output.write_text(text, encoding="utf-8", errors="backslashreplace")
    except OSError as error:
        raise UsageError(f"cannot write {flags.output}: {error.strerror}.") from error
    return 0
