"""What passes between the parent and a worker."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from runner.core.job import Job


@dataclass(frozen=True)
class Request:
    # run → a record. plan → a list of them. inspect → a Signature. check → why the kernel cannot run here, or None.
    # sanitize → the findings, or a sentence on why there are none to be had.
    # count_devices → a number, or the error. check_health → what is wrong with the device, or None.
    # measure_peaks → Peaks. run_function → a record.
    # Any other is a module:function that takes the executor and the job.
    action: str
    job: Job
    log: Path | None = None
    timeout: float | None = None  # if not the pool's
    details: dict[str, Any] | None = None  # the action's own arguments
    device: str | None = None  # as the backend's variable for visible devices takes it; the pool chooses
    compile_seconds: float = 0.0  # for this long, its timeout starts again while a compiler runs
    limits_wall_time: bool = False  # whether our own work and waiting count towards its timeout

    @property
    def affinity(self) -> tuple[object, ...]:
        """Requests share a worker only if this is equal. Users' files meet only as kernel and baseline."""
        jobs = [self.job, *filter(None, [self.job.against])]
        sources = {str(job.kernel.target).rpartition(":")[0]: None for job in jobs if not job.kernel.builtin}
        kind = self.job.interpret, self.job.chip, bool(self.job.task == "plan" and self.job.backend.plan_environment)
        return self.job.backend.name, self.device, kind, *sources, self.job.shape.op.code.source

    @property
    def users_files(self) -> tuple[str, ...]:
        """Names the user's code that it may run, in a way that stays the same from run to run."""
        jobs = [self.job, *filter(None, [self.job.against])]
        names = [job.kernel.name.rpartition(":")[0] or job.kernel.name for job in jobs if not job.kernel.builtin]
        op = self.job.shape.op
        return tuple(names or ([op.name] if op.code.is_users else []))

    @property
    def partner(self) -> Job | None:
        """Gives the baseline, if that is to be timed in a worker of its own."""
        baseline = self.job.against if self.action == "run" and not self.job.backend.exclusive else None
        return baseline if baseline and baseline.kernel.revision else None

    @property
    def place(self) -> tuple[str, str | None] | None:
        """The device that it may open. A plan opens none."""
        return None if self.job.task == "plan" else (self.job.backend.hardware, self.device)

    @property
    def gives_record(self) -> bool:
        return self.action in ("run", "run_function")

    @property
    def is_timed(self) -> bool:
        return self.action == "measure_peaks" or (self.gives_record and self.job.timed)


@dataclass(frozen=True)
class Signature:
    names: frozenset[str] | None = None  # None if the kernel does not load; its jobs will say why
    usage_error: str | None = None
    files: tuple[str, ...] = ()  # its source


@dataclass(frozen=True)
class WorkerExit:
    """Stands in for the answer of a worker that gave none."""

    exit_code: int | None  # negative for a signal; None if it was killed for taking too long
    out_of_memory: bool
    note: dict[str, Any]  # from its crash context
    seconds: float
    running_share: float  # of those, in which it was not waiting for a core


class NoDevice:
    """Stands in for the answer to a request whose backend has had all its devices retired."""
