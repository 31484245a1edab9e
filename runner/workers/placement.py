"""Which requests may run side by side, on which device, and with how many threads."""

from collections.abc import Sequence
from dataclasses import replace

from runner.core.host import core_count, free_host_memory
from runner.execution.plan import declared_host_bytes
from runner.workers.requests import Request

# A worker's own memory and a kernel's temporaries come on top of what a shape tells.
WORKER_BYTES, USABLE_SHARE = 2**28, 0.8


class Placement:
    def __init__(self, size: int) -> None:
        """`size` is for the backends without pinned devices. A pinned device takes one request at a time."""
        self.size, self.cores = size, core_count()
        self._devices: dict[str, list[str | None]] = {}
        self._memory = USABLE_SHARE * free_host_memory()

    def width(self, backend: str) -> int:
        """How many of the backend's requests may run at once."""
        devices = self._devices.get(backend)
        return self.size if devices is None else len(devices)

    def pin(self, backend: str, devices: Sequence[str]) -> None:
        self._devices[backend] = list(devices)

    def retire(self, backend: str, device: str | None) -> None:
        self._devices[backend] = [each for each in self._devices.get(backend, []) if each != device]

    def choices(self, request: Request, running: Sequence[Request]) -> list[Request]:
        """The request on each device where it could start now."""
        devices = self._devices.get(request.job.backend.name)
        # Without a device of its own, a timed job has the whole machine.
        if any(other.is_timed and other.device is None for other in running):
            return []
        if request.job.backend.exclusive and request.place and any(other.place == request.place for other in running):
            return []
        if running and sum(map(_memory_of, [request, *running])) > self._memory:
            return []
        if devices is not None:
            taken = {other.device for other in running if _kind(other) == _kind(request)}
            return [replace(request, device=device) for device in devices if device not in taken]
        full = running if request.is_timed else sum(other.device is None for other in running) >= self.size
        return [] if full else [request]

    def threads(self, request: Request) -> int:
        width = max(1, self.width(request.job.backend.name))
        if width == 1 or (request.is_timed and request.device is None):
            return self.cores
        # A job that keeps others out of the memory gets their cores.
        return max(1, self.cores // width, int(self.cores * min(1, _memory_of(request) / self._memory)))


def _memory_of(request: Request) -> int:
    job = request.job
    allocates = request.action == "run" and job.task != "plan"
    return WORKER_BYTES + (declared_host_bytes(job.shape, job.backend.on_cores, job.is_trial) if allocates else 0)


def _kind(request: Request) -> str | None:
    return request.job.backend.visible_devices
