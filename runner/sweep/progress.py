"""A progress bar, on a terminal only."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def progress(total: int) -> Iterator[Callable[[bool], None]]:
    """Gives a function to call as each job ends, with whether it failed."""
    if not sys.stderr.isatty():
        yield lambda failed: None
        return
    from rich import progress as bars
    from rich.console import Console

    counts = bars.MofNCompleteColumn(), "jobs, {task.fields[failed]} failed"
    columns = bars.BarColumn(), *counts, bars.TimeElapsedColumn()
    # Rarely, so as not to disturb a timing.
    with bars.Progress(*columns, console=Console(stderr=True), transient=True, refresh_per_second=1) as bar:
        task, failures = bar.add_task("", total=total, failed=0), 0

        def advance(failed: bool) -> None:
            nonlocal failures
            failures += failed
            bar.update(task, advance=1, failed=failures)

        yield advance
