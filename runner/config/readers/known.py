"""The list of known failures, and how a record is matched against it."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from runner.config.readers.files import existing_file, place, read_yaml
from runner.config.readers.values import dtype_name, one_of
from runner.core.checks import CHECKS, FAMILY_OF
from runner.core.errors import UsageError, blaming, unknown
from runner.core.job import REVISION
from runner.core.record import FAILED, RED, Record
from runner.numerics.formats import ITEM_BYTES

MATCHED = ("case", "kernel", "backend", "dtype")


@dataclass(frozen=True)
class KnownFailure:
    reason: str
    fields: dict[str, str]
    check: str | None


def load_known(reference: str) -> list[KnownFailure]:
    path = existing_file("known-failures file", Path(os.path.expanduser(reference)))
    entries = read_yaml(path)
    if not isinstance(entries, list | None):
        raise UsageError(f"{path} must be a list of known failures.")
    known = []
    for number, entry in enumerate(entries or [], start=1):
        with blaming(f"{place(path, entry)}, entry {number}"):
            known.append(_entry(entry))
    return known


def _entry(entry: Any) -> KnownFailure:
    if not isinstance(entry, dict):
        raise UsageError("each entry must be a mapping with a reason.")
    keys = ("reason", *MATCHED, "check")
    for key, value in entry.items():
        if key not in keys:
            raise unknown("key", key, keys)
        if isinstance(value, list | dict) or not str("" if value is None else value).strip():
            raise UsageError(f"{key} must be one piece of text.")
    if "reason" not in entry:
        raise UsageError("a known failure needs a reason.")
    fields = {key: str(entry[key]).strip() for key in MATCHED if key in entry}
    if "dtype" in fields and fields["dtype"] not in ITEM_BYTES:
        fields["dtype"] = dtype_name(fields["dtype"])
    check = one_of("check", entry["check"], CHECKS) if "check" in entry else None
    return KnownFailure(str(entry["reason"]).strip(), fields, check)


def mark_known(record: Record, known: list[KnownFailure]) -> None:
    entries = [entry for entry in known if all(getattr(record, key) == value for key, value in entry.fields.items())]
    failed = record.failed_checks
    if record.status == "pass":
        # A check that was waived, or that this task does not run, has not been seen to pass.
        checked = [entry for entry in entries if entry.check not in record.skip_checks]
        if fixed := [entry.reason for entry in checked if entry.check is None or record.task != "perf"]:
            record.known_but_passed = "; ".join(fixed)
    elif record.status in FAILED and record.status != "error" and record.kernel.startswith(REVISION):
        # Or the commit that mends a kernel would be red. An error is more likely a revision that cannot be loaded.
        record.known, record.known_reason = True, "it is the earlier revision that fails, not today's kernel"
    elif record.status in RED:
        entries = [entry for entry in entries if entry.check in (None, *failed)]
        named = {entry.check for entry in entries}
        # An entry covers the checks that follow it in its family, but a fault of another kind is a new failure.
        firsts = {FAMILY_OF.get(check): check for check in reversed(failed)}.values()
        if entries and (None in named or set(firsts) <= named):
            record.known, record.known_reason = True, "; ".join(entry.reason for entry in entries)
