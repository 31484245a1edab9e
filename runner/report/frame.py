"""Records as one flat table, a row for each job."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy
import pandas as pd

from runner.core.record import INCONCLUSIVE, SMALLEST_FIGURE, Launch, Perf, Record, Sweep
from runner.timing.intervals import median_of, ratio_of

Runs = Mapping[Path, Sequence[Record]]
Row = dict[str, Any]

IDENTITY = ("case", "model", "tp", "op", "dtype", "backend", "kernel", "task", "seed")
FIGURES = {
    "accuracy": ("rel_err", "max_abs_err", "rel_l1", "cosine", "budget_share", "variation", "failed_checks"),
    "perf": (
        *("median_ms", "noisy", "first_call_ms", "compile_ms", "tflops", "gb_per_s", "intensity", "bound"),
        *("bound_share", "suspect", "baseline_ms", "peak_memory_bytes", "timer", "cache", "graph"),
        *("launch_bound", "throttled"),
    ),
    "plan": ("flops", "bytes", "memory_bytes", "floor_ms"),
    "hunt": ("tried",),
}
BACKWARD = {"backward_ms": "median_ms"} | {f"backward_{name}": name for name in ("tflops", "gb_per_s", "speedup")}
DECLARED_PARTS = ("shape", "options", "settings")
DECLARED = tuple(f"{part}." for part in DECLARED_PARTS)
SHARED_WITH_BASELINE = ("case", "model", "shape", "dtype", "backend", "task", "seed", "settings")
OF_MODELS = ("ep", "calls", "steps", "coverage")
RESOURCES = ("shared_bytes", "registers", "spill_bytes")
NOT_TIMED = Perf()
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
    positions = {entry.record.position for entry in entries}
    if len(positions) == len(entries) and None not in positions:
        entries.sort(key=lambda entry: entry.record.position or 0)
    return entries


def jobs_lacking(entries: Sequence[Entry]) -> int:
    """How many jobs of the runs' sweeps have no record in any of them."""
    sweeps = {run: Sweep() for run in {entry.run for entry in entries}}
    for run, record in entries:  # a resumed run may have been widened
        if record.sweep and record.sweep.jobs > sweeps[run].jobs:
            sweeps[run] = record.sweep
    present: dict[tuple[str | None, int], set[object]] = {}
    for run, record in entries:
        present.setdefault((sweeps[run].id, sweeps[run].jobs), set()).add(record.id)
    return sum(max(0, jobs - len(ids)) for (_, jobs), ids in present.items())


def to_frame(entries: Sequence[Entry]) -> pd.DataFrame:
    """Makes a column of each shape field, option and setting, such as shape.batch. What is absent is None."""
    devices = {(run, record.backend): device for run, record in entries if (device := record.env.get("device"))}
    baselines = _Baselines(entries)
    declared = {
        f"{part}.{name}": None for part in DECLARED_PARTS for _, record in entries for name in getattr(record, part)
    }
    figures = [name for names in FIGURES.values() for name in names]
    columns = [*IDENTITY, *declared, *OUTCOME, *figures, "device", "host", *DERIVED, *BACKWARD, "severity", "untried"]
    columns += [*OF_MODELS, "busy", "seconds", *RESOURCES]
    cells, run_names = (
        numpy.empty((len(entries), len(columns)), object),
        {run: str(run) for run in {entry.run for entry in entries}},
    )
    for number, entry in enumerate(entries):
        run, record = entry
        fields = {f"{part}.{name}": value for part in DECLARED_PARTS for name, value in getattr(record, part).items()}
        row = fields | {
            name: getattr(record, name) for name in (*IDENTITY, *OUTCOME, "baseline", "reason", "id", *OF_MODELS)
        }
        for section, names in FIGURES.items():
            if part := _timing(record) if section == "perf" else getattr(record, section):
                row |= {name: getattr(part, name) for name in names}
        if backward := _timing(record).backward:
            row |= {column: getattr(backward, name) for column, name in BACKWARD.items()}
        row["severity"], row["untried"] = (
            record.accuracy and record.accuracy.severity,
            record.hunt and record.hunt.untried,
        )
        row["busy"], row["seconds"] = _timing(record).busy or (backward and backward.busy), record.seconds
        if record.plan and record.plan.launches:
            row |= zip(RESOURCES, resources_of(record.plan.launches), strict=True)
        # A worker that died could not say where.
        row["device"] = record.env.get("device") or devices.get((run, record.backend))
        row["host"], row["run"] = record.env.get("host"), run_names[run]
        row["low_ms"], row["high_ms"] = _timing(record).interval_ms or (None, None)
        row["speedup"], row["speedup_low"], row["speedup_high"] = baselines.speedup(entry)
        cells[number] = numpy.fromiter(map(row.get, columns), object, len(columns))
    return pd.DataFrame(cells, columns=columns, dtype=object, copy=False)


def resources_of(launches: Sequence[Launch]) -> list[int | None]:
    """Gives the most that a launch takes of each. Of a kernel whose configs are all too large, the smallest counts."""
    counted = [launch for launch in launches if launch.fits]
    for name in {launch.name for launch in launches} - {launch.name for launch in counted}:
        counted.append(min((each for each in launches if each.name == name), key=lambda each: each.shared_bytes or 0))
    figures = ([getattr(launch, name) for launch in counted] for name in RESOURCES)
    return [max((each for each in own if each is not None), default=None) for own in figures]


def _timing(record: Record) -> Perf:
    """A wrong kernel has no timing, whatever its record holds. A job may be inconclusive only about its speed."""
    return record.perf if record.perf and (record.is_right or record.status == INCONCLUSIVE) else NOT_TIMED


def has_trusted_time(row: Any) -> bool:
    """Whether a conclusion may rest on the time in this row of a frame."""
    return bool(row.median_ms) and not (row.suspect or row.busy or row.status == INCONCLUSIVE)


class _Baselines:
    def __init__(self, entries: Sequence[Entry]) -> None:
        names = {record.baseline for _, record in entries}
        self._perfs: dict[object, list[tuple[dict[str, Any], Perf]]] = {}
        for entry in (entry for entry in entries if entry.record.kernel in names):
            found = self._perfs.setdefault(self._key(entry, entry.record.kernel), [])
            found.append((entry.record.options, _timing(entry.record)))

    def speedup(self, entry: Entry) -> tuple[float | None, float | None, float | None]:
        """Gives the speed-up and its interval, from the timing side by side, or else from the baseline's own job."""
        record, own = entry.record, _timing(entry.record)
        if not record.baseline or not own.median_ms or own.busy:
            return None, None, None
        if record.baseline == record.kernel:
            return 1.0, None, None
        theirs = self._baselines_own(entry)
        if own.speedup and not theirs.suspect:
            low, high = own.speedup_interval or (None, None)
            return own.speedup, low, high
        if not theirs.median_ms or not theirs.is_trusted:
            return None, None, None
        top, bottom = (perf.samples_ms or [0] for perf in (theirs, own))
        has_samples = min(*top, *bottom) >= SMALLEST_FIGURE
        low, high = ratio_of(median_of(top), median_of(bottom))[1:] if has_samples else (None, None)
        return theirs.median_ms / own.median_ms, low, high

    def _baselines_own(self, entry: Entry) -> Perf:
        """A baseline that takes the swept options is compared setting by setting."""
        options = entry.record.options
        for its_options, perf in self._perfs.get(self._key(entry, entry.record.baseline), []):
            if all(options.get(name, value) == value for name, value in its_options.items()):
                return perf
        return NOT_TIMED

    @staticmethod
    def _key(entry: Entry, kernel: str | None) -> object:
        return entry.run, kernel, repr([getattr(entry.record, name) for name in SHARED_WITH_BASELINE])
