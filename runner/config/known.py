"""The list of known failures, and how a record is matched against it."""

from pathlib import Path
from typing import Annotated, Any

from msgspec import Struct

from runner.core.checks import CHECKS, FAMILY_OF
from runner.core.errors import UsageError, blaming
from runner.core.job import REVISION
from runner.core.record import FAILED, RED, Record
from runner.numerics.formats import ITEM_BYTES
from runner.reading.files import existing_file, place, read_yaml
from runner.reading.structs import Text, as_struct, meaning
from runner.reading.values import dtype_name, one_of


class KnownFailure(Struct, frozen=True):
    reason: Annotated[Text, meaning("Why it is accepted; the tables show it")]
    case: Annotated[Text | None, meaning("The case's name")] = None
    kernel: Annotated[Text | None, meaning("The kernel, as it is typed")] = None
    backend: Annotated[Text | None, meaning("The backend's name")] = None
    dtype: Annotated[Text | None, meaning("Any spelling of the dtype")] = None
    check: Annotated[Text | None, meaning("The check that fails. Any other fault is then a new failure")] = None

    def matches(self, record: Record) -> bool:
        return all(getattr(self, key) in (None, getattr(record, key)) for key in ("case", "kernel", "backend", "dtype"))


def load_known(path: Path) -> list[KnownFailure]:
    entries = read_yaml(existing_file("known-failures file", path))
    if not isinstance(entries, list | None):
        raise UsageError(f"{path} must be a list of known failures.")
    known = []
    for number, entry in enumerate(entries or [], start=1):
        with blaming(f"{place(path, entry)}, entry {number}"):
            known.append(_entry(entry))
    return known


def _entry(content: Any) -> KnownFailure:
    if not isinstance(content, dict):
        raise UsageError("each entry must be a mapping with a reason.")
    as_struct(KnownFailure, content)
    texts = {key: "" if value is None else str(value).strip() for key, value in content.items()}
    if empty := [key for key, text in texts.items() if not text]:  # left out, it would match every job
        raise UsageError(f"{empty[0]} must be one piece of text.")
    if texts.get("dtype", "float32") not in ITEM_BYTES:
        texts["dtype"] = dtype_name(texts["dtype"])
    if "check" in texts:
        texts["check"] = one_of("check", texts["check"], tuple(CHECKS))
    return KnownFailure(**texts)


def mark_known(record: Record, known: list[KnownFailure]) -> None:
    entries = [entry for entry in known if entry.matches(record)]
    failed = record.failed_checks
    if record.status == "pass":
        # A check that was waived, or that this task does not run, has not been seen to pass.
        checked = [entry for entry in entries if entry.check not in record.skip_checks]
        if fixed := [str(entry.reason) for entry in checked if entry.check is None or record.task != "perf"]:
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
            record.known, record.known_reason = True, "; ".join(str(entry.reason) for entry in entries)
