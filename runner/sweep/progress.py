"""A progress bar on a terminal. Elsewhere only a long reference is mentioned, now and then."""

import logging
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from time import monotonic
from typing import NamedTuple

SECONDS_BETWEEN_LINES = 30

_log = logging.getLogger(__name__)


class Progress(NamedTuple):
    advance: Callable[[bool], None]  # as each job ends, with whether it failed
    show: Callable[[str], None]  # what the running jobs' references are at, or nothing


@contextmanager
def progress(total: int) -> Iterator[Progress]:
    if not sys.stderr.isatty():
        yield _in_lines()
        return
    from rich import progress as bars
    from rich.console import Console

    counts = bars.MofNCompleteColumn(), "jobs, {task.fields[failed]} failed"
    columns = bars.BarColumn(), *counts, bars.TimeElapsedColumn(), "{task.description}"
    # Rarely, so as not to disturb a timing.
    with bars.Progress(*columns, console=Console(stderr=True), transient=True, refresh_per_second=1) as bar:
        task, failures = bar.add_task("", total=total, failed=0), 0

        def advance(failed: bool) -> None:
            nonlocal failures
            failures += failed
            bar.update(task, advance=1, failed=failures, description="")

        yield Progress(advance, lambda words: bar.update(task, description=words))


def _in_lines() -> Progress:
    quiet_since = monotonic()

    def advance(failed: bool) -> None:
        nonlocal quiet_since
        quiet_since = monotonic()

    def show(words: str) -> None:
        nonlocal quiet_since
        if words and monotonic() - quiet_since > SECONDS_BETWEEN_LINES:
            quiet_since = monotonic()
            _log.warning(f"Still working on {words}.")

    return Progress(advance, show)
