"""Hands requests to warm workers, and replaces a worker that dies, hangs or can no longer be trusted."""

import math
import os
import time
import uuid
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from multiprocessing.connection import wait
from typing import Any

from runner.core.checks import FAMILY_OF
from runner.core.record import FAILED, Record
from runner.store.loaded_files import LoadedFiles
from runner.workers.fork_server import ForkServer
from runner.workers.placement import Placement
from runner.workers.requests import NoDevice, Request, WorkerExit
from runner.workers.worker_handle import Worker

# Idle workers that are kept for other kernel files. On a device each holds a context.
SPARE_ON_CORES, SPARE_ON_DEVICE = 8, 4
# At the progress of the running jobs. It is rare enough not to disturb a timing.
SECONDS_BETWEEN_LOOKS = 2
STAND_BY = "runner.execution.partner:stand_by"  # by name, as it imports torch


class Pool:
    def __init__(self, server: ForkServer, size: int, timeout: float) -> None:
        self.server, self.timeout = server, timeout
        self.placement = Placement(size)
        self.loaded_files: LoadedFiles | None = None
        self.loaded: dict[str, set[str | None]] = {}  # for each job's id, the lists of what its workers had loaded
        self.on_progress: Callable[[str], None] | None = None  # is told what the references of long jobs are at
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
            worker.stop()

    def map(
        self, requests: Iterable[Request], until: Callable[[], float] = lambda: math.inf
    ) -> Iterator[tuple[Request, Any]]:
        """Gives each request as it ends, with its answer, a WorkerExit or NoDevice, up to the time that `until` gives.

        Requests are drawn as they are needed. Meanwhile more can be put first with `urge`.
        """
        waiting, upcoming = self._waiting, iter(requests)
        while time.monotonic() < until():
            while request := waiting.popleft() if waiting else next(upcoming, None):
                if not self.placement.width(request.job.backend.name):
                    yield request, NoDevice()
                elif choices := self.placement.choices(request, [worker.request for worker in self._busy]):
                    warm = {worker.affinity for worker in self._idle}
                    self.start(next((each for each in choices if each.affinity in warm), choices[0]))
                else:
                    waiting.appendleft(request)
                    break
            if not self._busy:
                return
            seconds_left = min(until(), *(worker.deadline.at for worker in self._busy)) - time.monotonic()
            seconds = min(max(0, seconds_left), SECONDS_BETWEEN_LOOKS if self.on_progress else 3600)
            ready = wait([line for worker in self._busy for line in worker.lines()], seconds)
            if self.on_progress and not ready:
                self.on_progress("; ".join(filter(None, (worker.progress() for worker in self._busy))))
            for worker in [worker for worker in self._busy if worker.has_ended(ready)]:
                answer = self._finish(worker)
                if not self._tries_again(worker):
                    yield worker.request, answer

    def submit_first(self, *requests: Request) -> None:
        self._waiting.extendleft(reversed(requests))

    def start(self, request: Request) -> None:
        """At once, on the device that it names."""
        self._stop_idle([worker for worker in self._idle if worker.is_dead])
        worker, threads = self._worker_for(request), self.placement.threads(request)
        self._busy.append(worker)
        pipes = {}
        if request.partner:
            pipes["pipes"] = tuple(self.server.scratch / f"{worker.pid}-{uuid.uuid4().hex}" for _ in range(2))
            for pipe in pipes["pipes"]:
                os.mkfifo(pipe)
            standing_by = Request(STAND_BY, request.partner, details=pipes, device=request.device)
            worker.partner = self._worker_for(standing_by)
            worker.partner.start(standing_by, threads, math.inf)
        worker.start(request, threads, request.timeout or self.timeout, pipes)

    def _worker_for(self, request: Request) -> Worker:
        worker = next((worker for worker in self._idle if worker.suits(request)), None)
        if worker:
            self._idle.remove(worker)
        if request.job.backend.exclusive and request.place:
            self.clear_device(request)
        return worker or Worker(self.server, request)

    def clear_device(self, request: Request) -> None:
        """Stops the device's other workers after a fault, as their contexts may be gone too."""
        self._stop_idle(self._idle_beside(request))

    def _tries_again(self, worker: Worker) -> bool:
        """An idle worker's context may be why a device does not open, as when it is in exclusive mode."""
        if not worker.open_failed or not any(each.holds_device for each in self._idle_beside(worker.request)):
            return False
        self.clear_device(worker.request)
        self.start(worker.request)
        return True

    def _finish(self, worker: Worker) -> Any:
        answer, request = worker.answer(), worker.request
        self._busy.remove(worker)
        if partner := worker.release_partner():
            self._idle.append(partner)
        if self.loaded_files and request.action in ("run", "plan"):
            worker.loaded, worker.new_loads = self.loaded_files.add([worker.loaded], worker.new_loads), []
            self.loaded.setdefault(request.job.id, set()).add(worker.loaded)
        if isinstance(answer, WorkerExit):
            return answer
        # A kernel that went wrong may have tainted its process's memory or device context.
        went_wrong = request.gives_record and answer.status in FAILED and not _is_harmless(request, answer)
        if went_wrong or worker.tainted:
            worker.stop()
        else:
            self._idle.append(worker)
            spare = SPARE_ON_CORES if request.job.backend.on_cores else SPARE_ON_DEVICE
            self._stop_idle(self._idle_beside(request)[: -spare - (1 if request.device else self.placement.size)])
        return answer

    def _idle_beside(self, request: Request) -> list[Worker]:
        return [worker for worker in self._idle if worker.request.place == request.place]

    def _stop_idle(self, workers: list[Worker]) -> None:
        for worker in workers:
            self._idle.remove(worker)
            worker.stop()


def _is_harmless(request: Request, record: Record) -> bool:
    """A slow kernel. In a hunt also wrong values or a refusal, as loading a kernel can take seconds."""
    if record.is_right:
        return True
    if not request.job.is_trial or record.status != "fail":
        return request.job.is_trial and record.unstored.is_refusal
    return all(FAMILY_OF[check] in ("values", "padding", "mutation", "race", "chip") for check in record.failed_checks)
