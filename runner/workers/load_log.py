"""Notes each file that a worker imports, reads, maps or writes, so that a resumed run can tell what has changed.

Each note is written at once to a file that the parent shares, so a crash loses none.
"""

import contextlib
import json
import math
import os
import stat
import sys
import time
from importlib.util import source_from_cache
from pathlib import Path
from typing import Any

from runner.core.host import library_bytes, mapped_libraries
from runner.store.loaded_files import UNSEEN, Load
from runner.workers.started_programs import STANDARD_LIBRARY, Children, hides_sources

NOT_WATCHED = ("/proc/", "/sys/", "/dev/", f"{Path(__file__).parents[1]}/")
# Not O_RDWR, which np.memmap also uses for a file that it only reads.
WRITING = os.O_CREAT | os.O_TRUNC | os.O_WRONLY
CLOCK_TICK_NS = 10**7  # by which a file's time may lag
STARTS = ("subprocess.Popen", "os.system", "os.posix_spawn", "os.exec", "os.fork")
EVENTS = frozenset(["open", "os.rename", "import", "ctypes.dlopen", "ctypes.dlsym", *STARTS])


class LoadLog:
    def __init__(self, descriptor: int, scratch: str) -> None:
        self._descriptor, self._not_watched = descriptor, (*NOT_WATCHED, scratch)
        self._noted: set[Load] = set()
        self._library_bytes, self._libraries = library_bytes(), mapped_libraries()
        self._children = Children()
        self.start_job()
        # What the fork server imported counts for every job.
        for name, module in list(sys.modules.items()):
            if "." not in name:
                self._note(getattr(module, "__file__", None))

        # A plain function, because Python calls it for every event, also while a kernel is timed.
        def hook(event: str, arguments: tuple[Any, ...]) -> None:
            if event in EVENTS:
                self._on_event(event, arguments)

        sys.addaudithook(hook)

    def start_job(self) -> None:
        self._first_command = math.inf  # when the job first started another program

    def end_job(self) -> None:
        self.note_libraries()
        if self._children.any_ran_unannounced():
            self._write(Load(UNSEEN, 0, False))

    def note_libraries(self) -> None:
        """Notes the libraries that C code has loaded, for which there is no event."""
        if (size := library_bytes()) != self._library_bytes:
            self._library_bytes = size
            for path in mapped_libraries() - self._libraries:
                self._libraries.add(path)
                self._note(path)

    def _on_event(self, event: str, arguments: tuple[Any, ...]) -> None:
        self._children.on_event(is_start=event in STARTS)
        if event == "open":
            self._note(arguments[0], written=bool(arguments[2] & WRITING))
        elif event == "os.rename":
            self._note(arguments[1], written=True)
        elif event == "import":  # it has a file only for an extension module
            self._note(arguments[1])
        elif event == "ctypes.dlopen" and "/" in str(arguments[0]):
            self._note(arguments[0])
        elif event == "ctypes.dlsym":  # a call into the library comes next, and may crash
            self.note_libraries()
        elif event == "subprocess.Popen":
            self._note_command(list(map(str, arguments[1])), str(arguments[2] or ""))
        elif event == "os.system":
            self._note_command([os.fsdecode(arguments[0])], "")
        elif event in ("os.posix_spawn", "os.exec"):
            self._note_command(list(map(str, arguments[1])), "")

    def _note_command(self, words: list[str], folder: str) -> None:
        """The files that it names, such as a compiler's sources. One word may hold a whole shell command."""
        self._first_command = min(self._first_command, time.time_ns())
        if hides_sources(words):
            self._write(Load(UNSEEN, 0, False))
        for word in [*words, *" ".join(words).split()]:
            if os.path.isfile(path := os.path.join(folder, word)):
                self._note(path)

    def _note(self, file: Any, written: bool = False) -> None:
        # An error here would reach the kernel. `file` may also be a descriptor, or None.
        with contextlib.suppress(OSError, TypeError, ValueError):
            path = os.path.abspath(os.fsdecode(file))
            if path.startswith(self._not_watched) or (path.startswith(STANDARD_LIBRARY) and "-packages/" not in path):
                return
            if path.endswith(".pyc"):
                if written:
                    return
                path = source_from_cache(path)
            modified = 0
            if not written and os.path.exists(path):
                status = os.stat(path)
                if not stat.S_ISREG(status.st_mode):
                    return
                modified = status.st_mtime_ns
            # A file that has changed since then is taken for that program's output.
            is_output = self._first_command - CLOCK_TICK_NS <= modified <= time.time_ns()
            self._write(Load(path, modified, written or is_output))

    def _write(self, load: Load) -> None:
        if load not in self._noted:
            self._noted.add(load)
            with contextlib.suppress(OSError):  # a kernel may have closed the descriptor
                os.write(self._descriptor, json.dumps(load).encode() + b"\n")
