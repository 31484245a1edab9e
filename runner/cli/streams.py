"""Standard output and standard error, while a command runs."""

import logging
import os
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, redirect_stdout
from typing import Any, TextIO

from runner.core.errors import UsageError


class _Handler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = f"{record.levelname.lower()}: " if record.levelno >= logging.WARNING else ""
        # The stream is looked up each time, because the progress bar replaces it.
        print(prefix + record.getMessage(), file=sys.stderr)


@contextmanager
def log_on_stderr() -> Iterator[None]:
    log = logging.getLogger("runner")
    level, log.propagate = log.level, False
    log.setLevel(logging.INFO)
    log.addHandler(handler := _Handler())
    try:
        yield
    finally:
        log.removeHandler(handler)
        log.setLevel(level)
        log.propagate = True


class _CheckedOutput:
    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        try:
            self._stream.write(text)
            self._stream.flush()
        except OSError as error:
            # Otherwise Python would try again at exit, and print a second error.
            os.dup2(os.open(os.devnull, os.O_WRONLY), self._stream.fileno())
            if isinstance(error, BrokenPipeError):
                raise
            raise UsageError(f"cannot write to standard output: {error.strerror}.") from error
        return len(text)


def checked_output() -> AbstractContextManager[object]:
    """Makes a failed write to standard output a usage error, so that it is not taken for a fault of another kind."""
    if sys.stdout is None:
        raise UsageError("cannot write to standard output: it is closed.")
    return redirect_stdout(_CheckedOutput(sys.stdout))
