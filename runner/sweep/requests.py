"""What passes between the parent and a worker."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from runner.job import Job


@dataclass(frozen=True)
class Request:
    # run → a record. inspect → a Signature. check → why the kernel cannot run here, or None.
    # sanitize → the findings, or a sentence on why there are none to be had. write_repro → True.
    action: Literal["run", "inspect", "check", "sanitize", "write_repro"]
    job: Job
    log: Path | None = None
    timeout: float | None = None  # if not the pool's
    details: dict[str, Any] | None = None  # for write_repro

    @property
    def affinity(self) -> tuple[str, str, bool]:
        """Requests share a worker only if this is equal. Users' files do not meet: they may clash."""
        kernel = self.job.kernel
        source = "" if kernel.builtin else str(kernel.target).rpartition(":")[0]
        return self.job.backend.name, source, self.job.interpret


@dataclass(frozen=True)
class Signature:
    names: frozenset[str] | None = None  # None if the kernel does not load; its jobs will say why
    usage_error: str | None = None


@dataclass(frozen=True)
class Death:
    """Stands in for the answer of a worker that gave none."""

    exit_code: int | None  # negative for a signal; None if it was killed for taking too long
    out_of_memory: bool
    note: dict[str, Any]  # from its black box
