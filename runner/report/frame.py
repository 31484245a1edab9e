"""Records as one flat table, a row for each job."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from runner.record import Record

Runs = Mapping[Path, Sequence[Record]]

IDENTITY = ("case", "op", "dtype", "backend", "kernel", "task", "seed")
FIGURES = {
    "accuracy": ("rel_err", "max_abs_err", "rel_l1", "cosine", "budget_share", "variation", "failed_checks"),
    "perf": ("median_ms", "tflops", "gb_per_s", "compile_ms", "timer"),
    "plan": ("flops", "bytes", "memory_bytes"),
    "hunt": ("tried",),
    "env": ("device",),
}


def to_frame(runs: Runs) -> pd.DataFrame:
    """Shape fields and options get the columns shape.NAME and options.NAME. What is absent is None."""
    rows = [row for run, records in runs.items() for row in _rows(run, records)]
    declared = [name for prefix in ("shape.", "options.") for row in rows for name in row if name.startswith(prefix)]
    columns = list(dict.fromkeys([*IDENTITY, *declared, *(rows[0] if rows else ["status"])]))
    return pd.DataFrame([[row.get(column) for column in columns] for row in rows], columns=columns, dtype=object)


def _rows(run: Path, records: Sequence[Record]) -> list[dict[str, Any]]:
    times = {(_setting(record), record["kernel"]): _median(record) for record in records}
    # A baseline that takes the swept options is compared setting by setting.
    times_by_options = {
        (_setting(record), record["kernel"], str(record.get("options"))): _median(record) for record in records
    }
    rows = []
    for record in records:
        row = {name: record.get(name) for name in IDENTITY}
        for section in ("shape", "options"):
            row |= {f"{section}.{name}": value for name, value in (record.get(section) or {}).items()}
        row |= {name: record.get(name) for name in ("precision", "skip_checks", "status", "known")}
        for section, names in FIGURES.items():
            row |= {name: (record.get(section) or {}).get(name) for name in names}
        key = (_setting(record), record.get("baseline"))
        base = times_by_options.get((*key, str(record.get("options"))), times.get(key))
        row["speedup"] = base / row["median_ms"] if base and row["median_ms"] else None
        rows.append(row | {"baseline": record.get("baseline"), "reason": record.get("reason"), "run": str(run)})
    return rows


def _setting(record: Record) -> str:
    return json.dumps([record.get(name) for name in ("case", "shape", "dtype", "backend", "task", "seed")])


def _median(record: Record) -> float | None:
    return (record.get("perf") or {}).get("median_ms")
