"""What a job prints, with the middle left out if there is too much."""

import contextlib
from pathlib import Path

HEAD_BYTES = TAIL_BYTES = 2**18


class JobLog:
    """The start is written as it comes, and the end on closing. A job that prints nothing makes no file."""

    def __init__(self, path: Path | None) -> None:
        self._path = path
        self._room: int | None = None
        self._tail, self._left_out = b"", 0

    def write(self, output: bytes) -> None:
        if self._path is None:
            return
        if self._room is None:
            self._room = self._find_room(self._path)
        head, rest = output[: self._room], output[self._room :]
        self._room -= len(head)
        self._append(head)
        self._left_out += max(0, len(self._tail) + len(rest) - TAIL_BYTES)
        self._tail = (self._tail + rest)[-TAIL_BYTES:]

    def close(self) -> None:
        if self._left_out:
            self._append(f"\n[{self._left_out:,} bytes left out]\n".encode())
        self._append(self._tail)
        self._tail, self._left_out = b"", 0

    def _find_room(self, path: Path) -> int:
        """A hunt's trials share one log, in which each end replaces the one before."""
        try:
            size = path.stat().st_size
            if size > HEAD_BYTES + TAIL_BYTES:
                with path.open("r+b") as file:
                    self._left_out = size - file.truncate(HEAD_BYTES)
        except OSError:
            size = 0
        return max(0, HEAD_BYTES - size)

    def _append(self, content: bytes) -> None:
        if content and self._path:
            # On a full disk the run stops at the record, not at the log.
            with contextlib.suppress(OSError), self._path.open("ab") as file:
                file.write(content)
