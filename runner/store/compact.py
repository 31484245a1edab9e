"""Records in a tenth of their memory, for reports on large runs. Equal parts are shared, so none may be changed."""

from array import array
from pathlib import Path
from typing import Any, Literal

from runner.core.record import Accuracy, Perf, Record, Unstored
from runner.store.results import read_records

OFTEN_EQUAL = (
    *("source", "loaded", "case", "op", "dtype", "backend", "kernel", "task", "baseline", "status", "reason"),
    *("coverage", "shape", "options", "settings", "precision", "skip_checks", "warnings", "env", "sweep"),
)
TIMES = ("median_ms", "samples_ms", "pace", "timer", "cache", "graph", "busy", "suspect")
_NO_LINE = Unstored()


def read_compact(run: Path, purpose: Literal["tables", "lines", "times"] = "tables") -> list[Record]:
    """Reads records in little memory. Only `lines` keeps each one's line, and `times` keeps no other figures."""
    seen: dict[str, Any] = {}

    def share(part: object, *names: str) -> None:
        for name in names:
            if (value := getattr(part, name)) is not None:
                setattr(part, name, seen.setdefault(repr(value), value))

    def compact_perf(perf: Perf) -> None:
        share(perf, "timer", "cache", "bound")
        perf.samples_ms = perf.samples_ms and array("d", perf.samples_ms)  # type: ignore[assignment]
        perf.pace = perf.pace if purpose == "times" else None
        if perf.backward:
            compact_perf(perf.backward)

    def compact(record: Record) -> None:
        share(record, *OFTEN_EQUAL)
        record.unstored = record.unstored if purpose == "lines" else _NO_LINE
        if purpose == "times":
            record.plan, record.accuracy = None, Accuracy(failed_checks=record.failed_checks)
            record.perf = record.perf and _times(record.perf)
            share(record, "accuracy")
        if record.perf:
            compact_perf(record.perf)
        if record.accuracy and purpose != "times":
            record.accuracy.outputs = {}
            share(record.accuracy, "outputs", "failed_checks", "failures", "weak", "half_size_call")
        if record.plan:
            record.plan.tensors = record.plan.tensors if record.status in ("planned", "unavailable") else {}
            share(record.plan, "tensors", "peaks")

    return read_records(run, compact)


def _times(perf: Perf) -> Perf:
    kept = {name: getattr(perf, name) for name in TIMES}
    return Perf(**kept, backward=perf.backward and _times(perf.backward))
