"""check, run and load. None of them changes the caller's Hydra, logging setup, signals or random state."""

import atexit
import contextlib
import logging
import os
import sys
import tempfile
import threading
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from msgspec import structs

from runner.api.keywords import points_of
from runner.config.matrix import Matrix
from runner.config.settings import RunSettings
from runner.core.errors import UsageError
from runner.core.exit_status import exit_status
from runner.core.record import FAILED, Record
from runner.hunt.hunt import hunt
from runner.reading.library import Library
from runner.store.results import as_dict, read_records
from runner.sweep.run import run_jobs
from runner.workers.fork_server import ForkServer

_log = logging.getLogger(__name__)

if TYPE_CHECKING:
    import pandas as pd

PathLike = str | os.PathLike[str]
LOG_LINES = 30
_one_at_a_time = threading.Lock()  # or one thread's jobs would disturb another's timings
_servers: dict[int, ForkServer] = {}  # by process, as a forked child must not share its parent's


def check(kernel: Callable[..., Any] | str, case: PathLike | Mapping[str, Any], *overrides: str, **keys: Any) -> None:
    """Raise AssertionError, with the diagnosis, unless the kernel passes every check. It takes what `run` takes.

    A job that could not run, or that is inconclusive, has not passed.
    """
    __tracebackhide__ = True  # pytest then points at the caller
    if kernel is None:
        raise ValueError(f"there is no kernel to check: it is {kernel!r}.")
    assert_passes(overrides, {"kernel": kernel, "case": case} | keys)


def assert_passes(overrides: Sequence[str], keys: Mapping[str, Any]) -> None:
    __tracebackhide__ = True
    with _finished(("task=accuracy", *overrides), keys) as (folder, records, is_kept):
        if any(record.task == "plan" for record in records):
            raise ValueError("task=plan runs nothing, and so checks nothing: use runner.run for it.")
        message = diagnosis(folder, records, is_kept) if exit_status(records, strict=True) else None
    if message:
        raise AssertionError(message)
    for sentence in dict.fromkeys(each for record in records if record.accuracy for each in record.accuracy.weak):
        warnings.warn(sentence, stacklevel=3)


def run(*overrides: str | Sequence[str], **keys: Any) -> list[dict[str, Any]]:
    """Run a matrix and return its records. Nothing is kept on disk unless `out` is given, or it is a hunt.

    `overrides` are as on the command line, and may sweep. Each keyword is a key of the command line, a case's field,
    or `config_dir`. A kernel may be a function, and a case a mapping. Bad input raises ValueError.
    """
    words = [word for each in overrides for word in ([each] if isinstance(each, str) else each)]
    with _finished(words, keys) as (_, records, is_kept):
        return [as_dict(record) if is_kept else as_dict(record) | {"log": None} for record in records]


def load(run: PathLike, *more: PathLike) -> "pd.DataFrame":
    """Stored runs as one DataFrame, with a row for each job and the columns of `report --format csv`."""
    from runner.report.frame import merged, to_frame

    paths = [Path(each).expanduser() for each in (run, *more)]
    with as_value_error():
        return to_frame(merged({path: read_records(path) for path in paths})).infer_objects()


@contextlib.contextmanager
def _finished(overrides: Sequence[str], keys: Mapping[str, Any]) -> Iterator[tuple[Path, list[Record], bool]]:
    """The run's folder, its records, and whether the folder is kept."""
    keys = dict(keys)
    folder = keys.pop("config_dir", None)
    with _one_at_a_time, tempfile.TemporaryDirectory() as scratch, as_value_error(), search_path_restored():
        library = Library([Path(folder).expanduser()] if folder else [])
        points = points_of(overrides, keys, library, Path(scratch))
        settings, jobs = RunSettings.of(next(iter(points)), library), Matrix(library).jobs(points)
        is_kept = bool(settings.out) or any(job.hunt for job in jobs)
        done = run_jobs(
            jobs, settings if is_kept else replace(settings, out=Path(scratch, "run")), shared_server(), hunt
        )
        if done.interrupted:
            raise KeyboardInterrupt
        if done.missing:
            raise OSError(f"{done.missing} of {done.jobs} jobs have no record, as {done.folder} cannot be written to")
        records = read_records(done.folder)
        if is_kept:
            from runner.report.contents import Report
            from runner.report.html.page import write_page

            write_page(Report({done.folder: records}), done.folder)
            if not settings.out:
                _log.warning(f"Results: {done.folder}")  # a warning, as the caller did not ask for a folder
        yield done.folder, records, is_kept


def diagnosis(folder: Path, records: list[Record], is_kept: bool) -> str:
    from runner.report.contents import Report
    from runner.report.prose import for_terminal

    report = Report({folder: records if is_kept else [structs.replace(record, log=None) for record in records]})
    kernels = ", ".join(dict.fromkeys(record.kernel for record in records))
    text = for_terminal([f"kernel={kernels}"], [], report.notes, [*report.never_ran, report.summary])
    for record in [record for record in records if record.status in FAILED and record.log][:1]:
        lines = (folder / str(record.log)).read_text(errors="replace").strip().splitlines()[:-1]
        if lines:
            text += "\n".join(["\nThe first failure's log ends:", *lines[-LOG_LINES:]])
    return text


def shared_server() -> ForkServer:
    """Started once, so that only the first call waits for torch to be imported."""
    if (server := _servers.get(os.getpid())) is None or not server.is_alive:
        server = _servers[os.getpid()] = ForkServer()
    return server


@atexit.register
def _close_server() -> None:
    if server := _servers.pop(os.getpid(), None):
        server.close()


@contextlib.contextmanager
def as_value_error() -> Iterator[None]:
    try:
        yield
    except UsageError as error:
        raise ValueError(str(error)) from None


@contextlib.contextmanager
def search_path_restored() -> Iterator[None]:
    before = list(sys.path)
    try:
        yield
    finally:
        sys.path[:] = before
