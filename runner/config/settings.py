"""The keys that apply to a whole run."""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from runner.config.readers.known import KnownFailure, load_known
from runner.config.readers.library import Library
from runner.config.readers.peaks import PeakBook
from runner.config.readers.values import boolean, positive, some_of, whole_number
from runner.config.sweep_points import SweepPoint
from runner.core.errors import UsageError
from runner.core.record import NOT_RUN, RED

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
        retry = some_of("status to retry", point["retry"], (*RED, *NOT_RUN))
        resume = boolean("resume", point["resume"]) or bool(retry)
        if resume and not point["out"]:
            raise UsageError("resume= and retry= need out=, the folder of the run to continue.")
        return cls(
            out=Path(os.path.expanduser(str(point["out"]))) if point["out"] else None,
            known=load_known(str(point["known"])) if point["known"] else [],
            timeout=None if point["timeout"] is None else positive("timeout", point["timeout"]),
            workers=None if point["workers"] is None else whole_number("workers", point["workers"], 1),
            strict=boolean("strict", point["strict"]),
            peaks=PeakBook.of(library, point["peaks"]),
            devices=_devices(point["devices"]),
            resume=resume,
            retry=retry,
            shard=None if point["shard"] is None else _shard(str(point["shard"])),
            batches=None if point["batches"] is None else whole_number("batches", point["batches"], 1),
        )

    @property
    def job_timeout(self) -> float:
        return self.timeout or USUAL_TIMEOUT


def _devices(value: Any) -> tuple[int, ...] | str | None:
    if value is None or str(value).lower() == "all":
        return value and "all"
    listed = value if isinstance(value, list) else [value]
    devices = tuple(whole_number("each of devices", each, 0) for each in listed)
    if not devices or len(set(devices)) < len(devices):
        raise UsageError("devices must be all, or list each device once, as in devices=[0,1].")
    return devices


def _shard(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"\s*(\d{1,6})\s*/\s*(\d{1,6})\s*", text)
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise UsageError(f"shard must be K/N, with K from 1 to N, not {text}.")
    return int(match[1]), int(match[2])
