"""The parent's side of one worker."""

import contextlib
import json
import os
import signal
import tempfile
import time
from collections.abc import Mapping
from dataclasses import replace
from multiprocessing.connection import wait
from typing import Any

from runner.core.crash_context import SIZE, CrashContext
from runner.core.host import out_of_memory_kills
from runner.store.loaded_files import Load
from runner.workers.deadline import Deadline
from runner.workers.fork_server import ForkServer, kill_group
from runner.workers.job_log import JobLog
from runner.workers.requests import Request, WorkerExit

# A process that is stuck in a driver can outlast even SIGKILL.
SECONDS_TO_DIE = 10
# A busy worker is interrupted first, so that a build removes its lock file.
SECONDS_TO_TIDY = 0.5
READS_AT_A_TIME = 16


class Worker:
    def __init__(self, server: ForkServer, request: Request) -> None:
        self.request, self.affinity = request, request.affinity
        self.tainted = False  # by what a job left behind
        self.holds_device = self.open_failed = self._is_busy = False
        self.loaded: str | None = None  # the name of the list of what it has loaded
        self.new_loads: list[Load] = []  # those that are not in that list yet
        self.partner: Worker | None = None  # in which the baseline of its job is timed
        self._log = JobLog(None)
        self._output, theirs = os.pipe()
        os.set_blocking(self._output, False)
        self._output_open = True
        self._shared, self._read_to = _shared_file(), SIZE
        with open(theirs, "wb"):
            os.ftruncate(self._shared, SIZE)
            self._crash_context = CrashContext(self._shared)
            self.pid, self._line, self._exit_line = server.fork(self._shared, theirs, request.job.shape.op.code.preload)

    def start(self, request: Request, threads: int, timeout: float, details: Mapping[str, Any] = {}) -> None:
        """`details` are further arguments of the action, for this time only."""
        self.read_output()  # what came between jobs goes into no log
        self.request, self._log, self._is_busy = request, JobLog(request.log), True
        self._crash_context.clear()  # or the last request's note could be taken for this one's
        self.deadline = Deadline(self.pid, timeout, request.compile_seconds, request.limits_wall_time)
        self._kills_before = out_of_memory_kills()
        with contextlib.suppress(OSError):  # a worker that has died is noticed when the answer is awaited
            self._line.send((replace(request, details={**(request.details or {}), **details}), threads))

    def suits(self, request: Request) -> bool:
        return self.affinity == request.affinity

    def lines(self) -> list[Any]:
        """To wait on."""
        lines = [self._line, self._exit_line]
        return lines + [each._output for each in (self, self.partner) if each and each._output_open]

    def release_partner(self) -> "Worker | None":
        """Gives it back if it can take another request, and stops it otherwise."""
        partner, self.partner = self.partner, None
        if partner and partner._line.poll(SECONDS_TO_TIDY) and partner.answer() is None and not partner.tainted:
            return partner
        if partner:
            partner.stop()
        return None

    def has_ended(self, ready: list[Any]) -> bool:
        for each in (self, self.partner):
            if each and each._output in ready:
                each.read_output()
        if self._line in ready or self._exit_line in ready:
            return True
        if (now := time.monotonic()) >= self.deadline.at:
            self.deadline.extend(self._crash_context.read())
        return now >= self.deadline.at

    def progress(self) -> str | None:
        note = self._crash_context.read()
        return (note.get("progress") or "the reference") if note.get("in_reference") else None

    @property
    def is_dead(self) -> bool:
        return self._exit_line.closed or self._exit_line.poll()

    def read_output(self) -> None:
        with contextlib.suppress(BlockingIOError):
            for _ in range(READS_AT_A_TIME):
                if not (output := os.read(self._output, 2**16)):
                    self._output_open = False
                    break
                self._log.write(output)

    def answer(self) -> Any:
        """Gives the request's answer or the worker's exit, once the request has ended."""
        with contextlib.suppress(EOFError, OSError):
            if self._line.poll():
                answer, self.tainted, self.holds_device, self.open_failed = self._line.recv()
                self._is_busy = False
                self._end_request()
                return answer
        late = not self._line.poll() and not self._exit_line.poll()
        if not late:
            self._exit_line.poll(SECONDS_TO_DIE)
        seconds, share = time.monotonic() - self.deadline.start, self.deadline.running_share()
        note, code = self._crash_context.read(), self.stop()
        out_of_memory = code == -signal.SIGKILL and out_of_memory_kills() > self._kills_before
        return WorkerExit(None if late else code, out_of_memory and not late, note, seconds, share)

    def stop(self) -> int:
        code = -signal.SIGKILL.value
        if self.partner:
            self.partner.stop()
        if self._exit_line.closed:
            return code
        if self._is_busy and not self._exit_line.poll():
            with contextlib.suppress(OSError):
                os.killpg(self.pid, signal.SIGINT)
                wait([self._line, self._exit_line], SECONDS_TO_TIDY)
        if not self._exit_line.poll():
            kill_group(self.pid)
        with self._line, self._exit_line, contextlib.suppress(EOFError, OSError):
            if self._exit_line.poll(SECONDS_TO_DIE):
                code = self._exit_line.recv()
        self._end_request()
        os.close(self._output)
        os.close(self._shared)
        return code

    def _end_request(self) -> None:
        self.read_output()
        self._log.close()
        self._log = JobLog(None)
        written = os.pread(self._shared, os.fstat(self._shared).st_size - self._read_to, self._read_to)
        for line in written.split(b"\n")[:-1]:
            self._read_to += len(line) + 1
            with contextlib.suppress(ValueError, TypeError):  # a kernel may write to any descriptor
                self.new_loads.append(Load(*json.loads(line)))


def _shared_file() -> int:
    """Opens one in memory where the system allows, so that it works on a full disk."""
    if hasattr(os, "memfd_create"):
        return os.memfd_create("crash-context")
    with tempfile.TemporaryFile() as file:
        return os.dup(file.fileno())
