"""Which devices a run uses, and what becomes of one after a fault."""

import logging
import os
from collections.abc import Sequence
from dataclasses import replace

from runner.core.errors import UsageError
from runner.core.job import Job
from runner.core.record import FAILED, Record
from runner.workers.pool import Pool
from runner.workers.requests import Request, WorkerExit

_log = logging.getLogger(__name__)

# A device that is being reset needs a moment, so each check waits a second longer than the one before.
HEALTH_CHECKS, SECONDS_TO_ANSWER = 3, 60


def pin_devices(jobs: Sequence[Job], wanted: tuple[int, ...] | str | None, pool: Pool) -> None:
    """The numbers count among the devices that are visible."""
    if wanted is None:
        return
    samples = {job.backend: job for job in jobs if job.backend.visible_devices and job.task != "plan"}
    if not samples:
        _log.warning("devices= has no effect on this run. On the CPU, use workers=.")
    for request, count in list(pool.map(Request("count_devices", job) for job in samples.values())):
        if isinstance(count, WorkerExit | str):
            why = count if isinstance(count, str) else "it crashed or hung"
            raise UsageError(
                f"devices= needs the number of {request.job.backend.name} devices, but counting failed ({why})."
            )
        if not count:  # its jobs will say why
            continue
        name, variable = request.job.backend.name, str(request.job.backend.visible_devices)
        if variable not in os.environ:
            variable = request.job.backend.inherited_visible_devices or variable
        listed = [part.strip() for part in os.environ.get(variable, "").split(",") if part.strip()]
        visible = listed[:count] or [str(index) for index in range(count)]
        indices = range(len(visible)) if isinstance(wanted, str) else wanted
        if max(indices) >= len(visible):
            limit = f", those of {variable}={os.environ[variable]}" if listed else ""
            seen = f"the {name} backend sees {len(visible)}{limit}"
            raise UsageError(f"there is no device {max(indices)}: {seen}, numbered from 0.")
        pool.clear_device(request)  # its worker has seen all devices
        pool.placement.pin(name, [visible[index] for index in indices])


def needs_health_check(request: Request, record: Record) -> bool:
    """Whether the device should be checked before the record is stored."""
    if not request.job.backend.visible_devices or request.job.task == "plan":
        return False
    return record.status in FAILED or (record.status == "unavailable" and request.device is not None)


def health_check(request: Request, failed_checks: int) -> Request:
    details = {"after_seconds": failed_checks}
    return replace(request, action="check_health", log=None, timeout=SECONDS_TO_ANSWER, details=details)


def retirement(request: Request, problem: str | WorkerExit) -> str:
    why = problem if isinstance(problem, str) else "the check died or hung"
    device = "device" if request.device is None else f"device {request.device}"
    return f"The {request.job.backend.name} {device} was retired after {HEALTH_CHECKS} failed health checks ({why})."
