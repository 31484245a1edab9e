"""Records as one flat table, a row for each job."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from runner.core.record import Record
from runner.timing.intervals import ratio_of

Runs = Mapping[Path, Sequence[Record]]
Row = dict[str, Any]

IDENTITY = ("case", "model", "tp", "op", "dtype", "backend", "kernel", "task", "seed")
FIGURES = {
    "accuracy": ("rel_err", "max_abs_err", "rel_l1", "cosine", "budget_share", "variation", "failed_checks"),
    "perf": (
        *("median_ms", "noisy", "first_call_ms", "compile_ms", "tflops", "gb_per_s", "intensity", "bound"),
        *("bound_share", "suspect", "baseline_ms", "peak_memory_bytes", "timer", "cache", "graph"),
    ),
    "plan": ("flops", "bytes", "memory_bytes", "floor_ms"),
    "hunt": ("tried",),
    "env": ("device", "host"),
}
DECLARED = ("shape.", "options.", "settings.")
OUTCOME = ("precision", "skip_checks", "status", "known")
DERIVED = ("low_ms", "high_ms", "speedup", "speedup_low", "speedup_high", "baseline", "reason", "id", "run")


class Entry(NamedTuple):
    run: Path  # a run folder, or its results file
    record: Record

    @property
    def folder(self) -> Path:
        return self.run if self.run.is_dir() else self.run.parent


def merged(runs: Runs) -> list[Entry]:
    """Run after run, but the shards of one sweep in that sweep's order."""
    entries = [Entry(run, record) for run, records in runs.items() for record in records]
    positions = {entry.record.get("position") for entry in entries}
    if len(positions) == len(entries) and None not in positions:
        entries.sort(key=lambda entry: entry.record["position"])
    return entries


def jobs_lacking(entries: Sequence[Entry]) -> int:
    """How many jobs of the runs' sweeps have no record in any of them."""
    sweeps: dict[Path, dict[str, Any]] = {}
    for run, record in entries:  # a resumed run may have been widened
        if (_part(record, "sweep").get("jobs") or 0) > sweeps.setdefault(run, {"jobs": 0})["jobs"]:
            sweeps[run] = record["sweep"]
    present: dict[tuple[str, int], set[object]] = {}
    for run, record in entries:
        present.setdefault((str(sweeps[run].get("id")), sweeps[run]["jobs"]), set()).add(record.get("id"))
    return sum(max(0, jobs - len(ids)) for (_, jobs), ids in present.items())


def to_frame(entries: Sequence[Entry]) -> pd.DataFrame:
    """Each shape field, option and setting gets a column, such as shape.batch. What is absent is None."""
    devices = {(run, record["backend"]): device for run, record in entries if (device := _device(record))}
    baselines = _Baselines(entries)
    rows, declared = [], dict[str, None]()
    for entry in entries:
        run, record = entry
        fields = {f"{key}.{name}": value for key in ("shape", "options") for name, value in _part(record, key).items()}
        fields |= {f"settings.{key}": value for key, value in _part(record, "settings").items()}
        declared |= dict.fromkeys(fields)
        row = fields | {name: record.get(name) for name in (*IDENTITY, *OUTCOME, "baseline", "reason", "id")}
        for section, names in FIGURES.items():
            part = _part(record, section)
            row |= {name: part.get(name) for name in names}
        # A worker that died could not say where.
        row["device"], row["run"] = row["device"] or devices.get((run, record["backend"])), str(run)
        row["low_ms"], row["high_ms"] = _part(record, "perf").get("interval_ms") or (None, None)
        row["speedup"], row["speedup_low"], row["speedup_high"] = baselines.speedup(entry)
        rows.append(row)
    figures = [name for names in FIGURES.values() for name in names]
    columns = [
        *IDENTITY,
        *sorted(declared, key=lambda name: DECLARED.index(name.partition(".")[0] + ".")),
        *OUTCOME,
        *figures,
        *DERIVED,
    ]
    return pd.DataFrame([list(map(row.get, columns)) for row in rows], columns=columns, dtype=object)


def _part(record: Record, section: str) -> dict[str, Any]:
    """A job that did not pass has no timing, whatever its record holds."""
    return {} if section == "perf" and record["status"] != "pass" else record.get(section) or {}


def _device(record: Record) -> str | None:
    return _part(record, "env").get("device")


class _Baselines:
    def __init__(self, entries: Sequence[Entry]) -> None:
        names = {record.get("baseline") for _, record in entries}
        self._perfs: dict[object, list[tuple[dict[str, Any], dict[str, Any]]]] = {}
        for entry in (entry for entry in entries if entry.record["kernel"] in names):
            found = self._perfs.setdefault(self._key(entry, entry.record["kernel"]), [])
            found.append((_part(entry.record, "options"), _part(entry.record, "perf")))

    def speedup(self, entry: Entry) -> tuple[float | None, float | None, float | None]:
        """With its interval. From the timing side by side, or else from the baseline's own job."""
        record, own = entry.record, _part(entry.record, "perf")
        if not record.get("baseline") or not own.get("median_ms"):
            return None, None, None
        if record["baseline"] == record["kernel"]:
            return 1.0, None, None
        theirs = self._baselines_own(entry)
        if own.get("speedup") and not theirs.get("suspect"):
            low, high = own.get("speedup_interval") or (None, None)
            return own["speedup"], low, high
        if not theirs.get("median_ms") or theirs.get("suspect"):
            return None, None, None
        top, bottom = (perf.get("samples_ms") or [0] for perf in (theirs, own))
        interval = ratio_of(top, bottom)[1:] if min(*top, *bottom) > 0 else (None, None)
        return theirs["median_ms"] / own["median_ms"], *interval

    def _baselines_own(self, entry: Entry) -> dict[str, Any]:
        """A baseline that takes the swept options is compared setting by setting."""
        options = _part(entry.record, "options")
        for its_options, perf in self._perfs.get(self._key(entry, entry.record["baseline"]), []):
            if all(options.get(name, value) == value for name, value in its_options.items()):
                return perf
        return {}

    @staticmethod
    def _key(entry: Entry, kernel: str) -> object:
        setting = [
            entry.record.get(name)
            for name in ("case", "model", "shape", "dtype", "backend", "task", "seed", "settings")
        ]
        return entry.run, kernel, repr(setting)
