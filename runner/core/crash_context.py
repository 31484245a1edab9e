"""Shared memory in which a worker notes what it is doing, for the parent to read after a crash."""

import ctypes
import hashlib
import mmap
import platform
import struct
import subprocess
import tempfile
from pathlib import Path
from time import monotonic
from typing import Any

import msgspec

from runner.core.host import cache_folder

SIZE = 2**16
_HEADER = struct.Struct("QQ")  # the faulting address, and the length of the note
_SOURCE = Path(__file__).with_name("fault_address.c")


class CrashContext:
    def __init__(self, descriptor: int = -1) -> None:
        self._memory = mmap.mmap(descriptor, SIZE)
        self._note: dict[str, Any] = {}

    def clear(self) -> None:
        self._note = {}
        self.note()

    def note(self, **facts: Any) -> None:
        """Keys: `doing` (a phrase), `check` (while in the kernel), `call`, `regions` and others.

        `checking` says whether the step that starts is our own, such as a reference. Their times add up in `checked_s`.
        """
        if "checking" in facts:
            now = monotonic()
            if self._note.get("checking"):
                facts["checked_s"] = self._note.get("checked_s", 0.0) + now - self._note["step_start"]
            facts["step_start"] = now
        self._note |= facts
        text = msgspec.json.encode(self._note)
        if _HEADER.size + len(text) <= SIZE:
            self._memory[: _HEADER.size + len(text)] = _HEADER.pack(0, len(text)) + text

    def read(self) -> dict[str, Any]:
        """The last note. If a fault hit a guard page, `overrun` says where."""
        address, length = _HEADER.unpack_from(self._memory)
        try:
            note = msgspec.json.decode(self._memory[_HEADER.size : _HEADER.size + length])
        except (msgspec.DecodeError, ValueError):  # killed in the middle of a note
            return {}
        for name, low, start, end, high in note.get("regions", []):
            if low <= address < start:
                note["overrun"] = f"{start - address} bytes before the start of {name}"
            elif end <= address < high:
                distance = f"{address - end} bytes" if address > end else "just"
                note["overrun"] = f"{distance} after the end of {name}"
        return note

    def watch_faults(self) -> None:
        """Record the address of a fault from now on. Without a C compiler, crashes just go unplaced."""
        try:
            helper = _load_helper()
        except (OSError, subprocess.SubprocessError):
            return
        helper.watch_faults(ctypes.byref(ctypes.c_uint64.from_buffer(self._memory)))


def _load_helper() -> ctypes.CDLL:
    digest = hashlib.sha256(_SOURCE.read_bytes()).hexdigest()[:12]
    cache = cache_folder()
    library = cache / f"fault_address-{platform.machine()}-{digest}.so"
    if library.exists():
        return ctypes.CDLL(str(library))
    try:
        cache.mkdir(parents=True, exist_ok=True)
        folder = tempfile.TemporaryDirectory(dir=cache)
    except OSError:  # a read-only home: build it for this worker alone
        folder = tempfile.TemporaryDirectory()
        library = Path(folder.name, library.name)
    with folder:
        built = Path(folder.name, "built.so")
        subprocess.run(["cc", "-shared", "-fPIC", "-o", built, _SOURCE], check=True, capture_output=True)
        built.replace(library)
        return ctypes.CDLL(str(library))
