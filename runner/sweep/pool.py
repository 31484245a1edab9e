"""Hands requests to warm workers, and replaces a worker that dies, hangs or can no longer be trusted."""

import contextlib
import math
import signal
import tempfile
import time
from collections import deque
from collections.abc import Iterable, Iterator
from multiprocessing.connection import wait
from typing import Any

from runner.accuracy.black_box import SIZE, BlackBox
from runner.checks import FAMILY_OF
from runner.host import core_count, out_of_memory_kills
from runner.record import FAILED, Record
from runner.sweep.fork_server import ForkServer, kill_group
from runner.sweep.requests import Death, Request

# Idle workers that are kept for other backends and kernel files. Each may hold a device context.
SPARE_WORKERS = 3
# A process that is stuck in a driver can outlast even SIGKILL.
SECONDS_TO_DIE = 10


class Worker:
    def __init__(self, server: ForkServer, affinity: object) -> None:
        self.affinity = affinity
        with tempfile.TemporaryFile() as file:
            file.truncate(SIZE)
            self.black_box = BlackBox(file.fileno())
            self.pid, self.line, self.exit_line = server.fork(file.fileno())

    def start(self, request: Request, threads: int, timeout: float) -> None:
        self.request, self.deadline = request, time.monotonic() + timeout
        self._kills_before = out_of_memory_kills()
        with contextlib.suppress(OSError):  # a death is noticed when the answer is awaited
            self.line.send((request, threads))

    def answer(self) -> Any:
        """Once a line is ready or the deadline has passed."""
        with contextlib.suppress(EOFError, OSError):
            if self.line.poll():
                return self.line.recv()
        late = not self.line.poll() and not self.exit_line.poll()
        if not late:
            self.exit_line.poll(SECONDS_TO_DIE)
        code = self.stop()
        starved = code == -signal.SIGKILL and out_of_memory_kills() > self._kills_before
        return Death(None if late else code, starved and not late, self.black_box.read())

    def stop(self) -> int:
        if not self.exit_line.poll():
            kill_group(self.pid)
        with self.line, self.exit_line, contextlib.suppress(EOFError, OSError):
            if self.exit_line.poll(SECONDS_TO_DIE):
                return self.exit_line.recv()
        return -signal.SIGKILL


class Pool:
    def __init__(self, server: ForkServer, size: int, timeout: float) -> None:
        self._server, self.size, self._timeout = server, size, timeout
        self._idle: list[Worker] = []
        self._busy: list[Worker] = []
        self._waiting: deque[Request] = deque()

    def __enter__(self) -> "Pool":
        return self

    def __exit__(self, *_: object) -> None:
        self.retire_all()

    def retire_all(self) -> None:
        """Drop all work, so that the next request meets a fresh worker."""
        workers, self._busy, self._idle = self._busy + self._idle, [], []
        self._waiting.clear()
        for worker in workers:
            if not worker.exit_line.closed:
                worker.stop()

    def map(self, requests: Iterable[Request], until: float = math.inf) -> Iterator[tuple[Request, Any]]:
        """Each request with its answer or a Death, as they end, up to the time `until`.

        Meanwhile more can be put first with `urge`.
        """
        waiting = self._waiting
        waiting.extend(requests)
        while (waiting or self._busy) and time.monotonic() < until:
            while waiting and self._may_start(waiting[0]):
                self._start(waiting.popleft())
            lines = [line for worker in self._busy for line in (worker.line, worker.exit_line)]
            patience = min(until, *(worker.deadline for worker in self._busy)) - time.monotonic()
            ready = wait(lines, timeout=min(max(0, patience), 3600))
            for worker in list(self._busy):
                if worker.line in ready or worker.exit_line in ready or time.monotonic() >= worker.deadline:
                    yield worker.request, self._finish(worker)

    def urge(self, request: Request) -> None:
        self._waiting.appendleft(request)

    def _may_start(self, request: Request) -> bool:
        """A timed job has the machine to itself."""
        requests = [request, *(worker.request for worker in self._busy)]
        return not self._busy or (len(self._busy) < self.size and not any(map(_is_timed, requests)))

    def _start(self, request: Request) -> None:
        for dead in [worker for worker in self._idle if worker.exit_line.poll()]:
            self._idle.remove(dead)
            dead.stop()
        worker = next((worker for worker in self._idle if worker.affinity == request.affinity), None)
        if worker:
            self._idle.remove(worker)
        else:
            worker = Worker(self._server, request.affinity)
        self._busy.append(worker)
        threads = core_count() if _is_timed(request) else max(1, core_count() // self.size)
        worker.start(request, threads, request.timeout or self._timeout)

    def _finish(self, worker: Worker) -> Any:
        answer = worker.answer()
        self._busy.remove(worker)
        if isinstance(answer, Death):
            return answer
        # A kernel that went wrong may have spoilt its process's memory or device context.
        if worker.request.action == "run" and answer["status"] in FAILED and not _merely_wrong(worker.request, answer):
            worker.stop()
        else:
            self._idle.append(worker)
            if len(self._idle) > self.size + SPARE_WORKERS:
                self._idle.pop(0).stop()
        return answer


def _is_timed(request: Request) -> bool:
    return request.action == "run" and request.job.timed


def _merely_wrong(request: Request, record: Record) -> bool:
    """A hunt keeps such a worker, as loading a kernel can take seconds, and confirms in a fresh one."""
    if not request.job.is_trial or record["status"] != "fail":
        return False
    return all(FAMILY_OF[check] in ("values", "padding", "mutation") for check in record["accuracy"]["failed_checks"])
