"""A record: what became of one job, as plain data. Also the reader of stored records."""

import json
import math
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from runner.core.errors import UsageError
from runner.core.job import Job

SCHEMA = 1
RESULTS_FILE = "results.jsonl"

FAILED = ("fail", "crash", "timeout", "oom", "error")
NOT_RUN = ("unsupported", "unavailable")

Record = dict[str, Any]
# We write no NaN, but a script that has filtered the file may have.
_DECODER = json.JSONDecoder(parse_constant=lambda _: None)

_REQUIRED = {"case": str, "op": str, "dtype": str, "backend": str, "kernel": str, "task": str, "status": str}
_SECTIONS = ("shape", "options", "settings", "sweep", "accuracy", "perf", "plan", "hunt", "env")
_TEXTS = ("id", "source", "model", "reason", "baseline", "rerun", "log")
_LISTS = ("precision", "skip_checks", "warnings")
_KINDS: dict[str, Any] = {
    **_REQUIRED,
    **dict.fromkeys(_SECTIONS, dict | None),
    **dict.fromkeys(_TEXTS, str | None),
    **dict.fromkeys(_LISTS, list | None),
    "position": int | None,
}
_FIGURES = {
    "accuracy": ("rel_err", "max_abs_err", "rel_l1", "cosine", "budget_share"),
    "perf": (
        *("median_ms", "tflops", "gb_per_s", "compile_ms", "first_call_ms", "intensity", "bound_share"),
        *("peak_memory_bytes", "speedup", "baseline_ms"),
    ),
    "plan": ("flops", "bytes", "memory_bytes", "floor_ms"),
    "hunt": ("tried",),
    "sweep": ("jobs",),
}
_NUMBERS = {int, float}


def make_record(job: Job, status: str, reason: str | None = None, **parts: Any) -> Record:
    return {
        "schema": SCHEMA,
        "id": job.id,
        "position": job.position,
        "source": job.source,
        "case": job.case.name,
        "model": job.case.model,
        "tp": job.case.tp,
        "op": job.shape.op,
        "dtype": job.shape.dtype,
        "backend": job.backend.name,
        "kernel": job.kernel.name,
        "task": job.task,
        "seed": job.seed,
        "shape": job.shape.fields(),
        "options": job.options,
        "precision": list(job.precision),
        "skip_checks": list(job.skip_checks),
        "baseline": job.baseline,
        "settings": job.settings,
        "status": status,
        "reason": reason,
        "known": False,
        "warnings": [],
        "accuracy": None,
        "perf": None,
        "plan": None,
        "hunt": None,
        "log": None,
        "env": {},
    } | parts


def fail(record: Record, check: str, what: str) -> None:
    """Add a failed check that has no wrong values to show. An earlier failure keeps its status and reason."""
    accuracy = record["accuracy"] = record["accuracy"] or {"rel_err": None, "max_abs_err": None, "failed_checks": []}
    accuracy["failed_checks"].append(check)
    accuracy.setdefault("failures", []).append({"check": check, "what": what, "patterns": []})
    if record["status"] not in FAILED:
        record.update(status="fail", reason=f"Failed {check}: {what}.", perf=None)


def to_line(record: Record) -> str:
    return json.dumps(_finite(record), allow_nan=False) + "\n"


def _finite(value: Any) -> Any:
    if isinstance(value, float) and not math.isfinite(value):
        return None
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(item) for item in value]
    return value


def what_ran(record: Record) -> str:
    """Equal for the records of one job, from any run."""
    names = ("case", "op", "dtype", "backend", "kernel", "seed", "precision")
    sections = [sorted((record.get(name) or {}).items()) for name in ("shape", "options")]
    return repr([[record.get(name) or None for name in names], sections])


def read_records(run: Path) -> list[Record]:
    """Each job's last record, in the order of the sweep, unless its kernel has run since in another version."""
    latest: dict[object, Record] = {}
    versions: dict[object, str] = {}
    for record in stored_records(run):
        latest[what_ran(record), record["task"], record.get("id") or repr(record.get("settings"))] = record
        versions |= _versions(record)
    current = [record for record in latest.values() if _versions(record).items() <= versions.items()]
    if stale := len(latest) - len(current):
        print(
            f"warning: {run}: left out {stale:,} record{'s' * (stale > 1)} of a kernel that has changed.",
            file=sys.stderr,
        )
    return sorted(current, key=lambda record: record.get("position") or 0)


def _versions(record: Record) -> dict[object, str]:
    """Of its kernel, and of the baseline that it was to be timed beside. A built-in's name has a file for each op."""
    names, digests = (record["kernel"], record.get("baseline") or ""), (record.get("source") or "").split("+")
    return {
        name if ":" in name else (name, record["op"], record["backend"]): digest
        for name, digest in zip(names, digests, strict=False)
        if digest
    }


def stored_records(run: Path) -> Iterator[Record]:
    """Every line of a run folder's results, or of a results file."""
    path = run / RESULTS_FILE if run.is_dir() else run
    try:
        content = path.read_bytes()
        text = content.decode(json.detect_encoding(content), errors="replace")
    except OSError as error:
        raise UsageError(f"{run} is not a run folder: cannot read {path} ({error.strerror}).") from error
    lines = text.replace("\r\n", "\n").replace("\r", "\n").split("\n")
    for number, line in enumerate(lines, start=1):
        if not line.strip():
            continue
        try:
            record = _DECODER.decode(line)
        except (ValueError, RecursionError) as error:
            # After a power cut, a file may end in zeros. Two records in one line are not a torn one.
            if number < len(lines) or not line.startswith(("{", "\0")) or "Extra data" in str(error):
                raise UsageError(f"{path}, line {number}: not a JSON record.") from error
            print(f"warning: {path}, line {number}: left out a last line that was cut off.", file=sys.stderr)
        else:
            yield _validated(record, f"{path}, line {number}")


def _validated(record: Any, where: str) -> Record:
    schema = record.get("schema") if isinstance(record, dict) else None
    if not isinstance(schema, int):
        raise UsageError(f"{where}: not a shape-matrix record, as it has no schema number.")
    if schema > SCHEMA:
        raise UsageError(f"{where}: schema {schema} is newer than this release reads; upgrade shape-matrix.")
    for name, kind in _KINDS.items():
        if not isinstance(record.get(name), kind):
            raise UsageError(f"{where}: the record's '{name}' is missing or of the wrong type.")
    for section, names in _FIGURES.items():
        for name in names if (part := record.get(section)) else ():
            if part.get(name) is not None and type(part[name]) not in _NUMBERS:
                raise UsageError(f"{where}: the record's {section}.{name} is not a number.")
    for name in ("samples_ms", "interval_ms", "speedup_interval") if record.get("perf") else ():
        values = record["perf"].get(name) or []
        is_list = isinstance(values, list) and set(map(type, values)) <= _NUMBERS
        if not is_list or ("interval" in name and len(values) not in (0, 2)):
            raise UsageError(f"{where}: the record's perf.{name} is not a list of numbers.")
    pace = (record.get("perf") or {}).get("pace") or {}
    for times in pace.values() if isinstance(pace, dict) else [None]:
        if not isinstance(times, list) or len(times) != 3 or not set(map(type, times)) <= _NUMBERS:
            raise UsageError(f"{where}: the record's perf.pace does not hold lists of three times.")
    return record


def exit_status(records: Sequence[Record], strict: bool = False) -> int:
    statuses = [record["status"] for record in records if not record.get("known")]
    if any(status in FAILED for status in statuses):
        return 1
    not_run = sum(status in NOT_RUN for status in statuses)
    return 3 if not_run == len(records) or (strict and not_run) else 0
