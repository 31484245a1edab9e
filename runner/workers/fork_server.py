"""A process that has imported torch and forks workers, so that replacing one takes milliseconds.

It runs no tensor operation and opens no device, as neither survives a fork. Vendor runtimes are
imported in the worker. When the parent goes, however it goes, the server kills every worker.
"""

import contextlib
import gc
import importlib
import os
import select
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import uuid
from collections.abc import Container
from multiprocessing.connection import Connection
from pathlib import Path
from typing import NoReturn

import psutil

from runner.core.errors import UsageError
from runner.workers.leftovers import adopt_orphans

_BOOTSTRAP = """
import gc, sys
gc.disable()
sys.path[:] = sys.argv[3:]
from runner.workers.fork_server import serve
serve(int(sys.argv[1]), sys.argv[2])
"""
LONGEST_MESSAGE = 256


class ForkServer:
    """The parent's handle on the server."""

    def __init__(self) -> None:
        self._control, theirs = socket.socketpair()
        # The server makes it and removes it, as it outlives a parent that is killed.
        self.scratch = Path(tempfile.gettempdir(), f"shape-matrix-{uuid.uuid4().hex}")
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-c", _BOOTSTRAP, str(theirs.fileno()), str(self.scratch), *sys.path],
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                env=_environment(),
                start_new_session=True,  # Ctrl-C is for the parent to handle
            )
        self._has_forked = False

    @property
    def is_alive(self) -> bool:
        return self._process.poll() is None

    def fork(self, crash_context: int, output: int, module: str | None = None) -> tuple[int, Connection, Connection]:
        """Gives a new worker's id, the line to it, and a line on which its exit code will come.

        The server imports `module` first, once for all workers.
        """
        (ours, theirs), (ended, announce) = socket.socketpair(), socket.socketpair()
        with theirs, announce, contextlib.suppress(OSError):
            socket.send_fds(
                self._control,
                [f"{module or ''}\n".encode()],
                [theirs.fileno(), announce.fileno(), crash_context, output],
            )
        exit_line = Connection(ended.detach())
        try:
            pid = exit_line.recv()
        except (EOFError, OSError) as error:
            raise UsageError("the workers cannot start: see the error above, and check that torch imports.") from error
        self._has_forked = True
        line = Connection(ours.detach())
        with contextlib.suppress(OSError):  # they may have changed since the server started
            line.send((os.getcwd(), _environment(), sys.path))
        return pid, line, exit_line

    def close(self) -> None:
        with self._control, contextlib.suppress(OSError):
            self._control.shutdown(socket.SHUT_RDWR)  # a child that the caller forked may hold it open too
        if not self._has_forked:
            self._process.kill()  # still importing, with nothing to tidy
        self._process.wait()
        shutil.rmtree(self.scratch, ignore_errors=True)


def _environment() -> dict[str, str]:
    # Left to itself, `import torch` would start any vendor's runtime that is installed.
    environment = os.environ | {"TORCH_DEVICE_BACKEND_AUTOLOAD": "0", "PYTHONUNBUFFERED": "1"}
    # Only interpret=true may turn the interpreter on, or its times would pass for a device's.
    environment.pop("TRITON_INTERPRET", None)
    # Large temporaries get huge pages. With small ones, their page faults cost more than their arithmetic.
    environment.setdefault("GLIBC_TUNABLES", "glibc.malloc.hugetlb=1")
    return environment


def kill_group(pid: int) -> None:
    """A worker leads a group that holds whatever its kernel started."""
    for kill in (os.killpg, os.kill):
        with contextlib.suppress(ProcessLookupError, PermissionError):
            kill(pid, signal.SIGKILL)


def serve(descriptor: int, scratch: str) -> NoReturn:
    from runner.workers.worker import preload, work

    preload()
    gc.freeze()  # or each worker's collector would copy every page that it walks
    gc.enable()  # it was off for the imports, which it slows by a fifth
    adopt_orphans()
    control = socket.socket(fileno=descriptor)
    woken, wake = socket.socketpair()
    wake.setblocking(False)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    signal.set_wakeup_fd(wake.fileno(), warn_on_full_buffer=False)
    exit_lines: dict[int, Connection] = {}
    try:
        with contextlib.suppress(OSError):
            os.mkdir(scratch, 0o700)
        while True:
            ready = select.select([control, woken], [], [])[0]
            if woken in ready:
                woken.recv(4096)
                _announce_exits(exit_lines)
            if control not in ready:
                continue
            message, descriptors, _, _ = socket.recv_fds(control, LONGEST_MESSAGE, 4)
            if not message:
                break
            line, announce, crash_context, output = descriptors
            if module := message.decode().strip():
                importlib.import_module(module)
                gc.freeze()
            exit_line = Connection(announce)
            if (pid := os.fork()) == 0:
                signal.set_wakeup_fd(-1)
                signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                inherited: list[socket.socket | Connection] = [control, woken, wake, exit_line, *exit_lines.values()]
                for each in inherited:
                    each.close()
                exit_lines.clear()
                work(Connection(line), crash_context, output, scratch)
            exit_lines[pid] = exit_line
            for theirs in (line, crash_context, output):
                os.close(theirs)
            exit_line.send(pid)
    finally:
        for pid in exit_lines:
            kill_group(pid)
        _kill_children(but=())
        shutil.rmtree(scratch, ignore_errors=True)
        os._exit(0)  # torch's teardown is slow, and there is nothing to save


def _announce_exits(exit_lines: dict[int, Connection]) -> None:
    for pid in list(exit_lines):
        ended, status = os.waitpid(pid, os.WNOHANG)
        if ended:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(pid, signal.SIGKILL)
            with exit_lines.pop(pid) as line, contextlib.suppress(OSError):
                _kill_children(but=exit_lines)
                line.send(os.waitstatus_to_exitcode(status))


def _kill_children(but: Container[int]) -> None:
    """Kills them with all their descendants. A child that is no worker is an orphan of a dead one."""
    for child in psutil.Process().children():
        if child.pid not in but:
            with contextlib.suppress(psutil.Error, OSError):
                for process in [child, *child.children(recursive=True)]:
                    kill_group(process.pid)
                os.waitpid(child.pid, os.WNOHANG)
