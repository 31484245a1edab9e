"""The keys that apply to a whole run."""

from dataclasses import dataclass
from pathlib import Path

from runner.config.keys import KeyScope, values_of
from runner.config.known import KnownFailure, load_known
from runner.config.peaks import PeakBook
from runner.config.sweep_points import SweepPoint
from runner.core.errors import UsageError
from runner.reading.library import Library

USUAL_TIMEOUT = 600.0


@dataclass(frozen=True)
class RunSettings:
    out: Path | None
    known: list[KnownFailure]
    timeout: float | None  # None means the task's default
    workers: int | None
    strict: bool
    peaks: PeakBook
    devices: tuple[int, ...] | str | None  # or "all"
    resume: bool
    retry: tuple[str, ...]
    shard: tuple[int, int] | None
    batches: int | None

    @classmethod
    def of(cls, point: SweepPoint, library: Library) -> "RunSettings":
        values = values_of(point, KeyScope.RUN)
        del values["max_jobs"]  # it is checked while the sweep is expanded
        values["resume"] = values["resume"] or bool(values["retry"])
        if values["resume"] and not values["out"]:
            raise UsageError("resume= and retry= need out=, the folder of the run to continue.")
        values["known"] = load_known(values["known"]) if values["known"] else []
        return cls(**values, peaks=PeakBook.of(library, **values_of(point, KeyScope.RUN, "peaks")))

    @property
    def job_timeout(self) -> float:
        return self.timeout or USUAL_TIMEOUT
