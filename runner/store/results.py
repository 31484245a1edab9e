"""A results file: one record on each line, as JSON."""

import io
import json
import logging
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import msgspec

from runner.core.errors import UsageError, blaming, counted
from runner.core.record import SCHEMA, Record, to_plain, what_ran

_log = logging.getLogger(__name__)

RESULTS_FILE = "results.jsonl"
DEEPEST, LONGEST_INTEGER = 100, 120
_STORED_FIELDS = frozenset(Record.__struct_fields__) - {"unstored"}


def _integer(text: str) -> float:
    """A very long one is read as a float, so that its field refuses it by name."""
    return int(text) if len(text) <= LONGEST_INTEGER else float(text)


# A user's script may write NaN, which is no figure.
_decode = json.JSONDecoder(parse_constant=lambda _: None, parse_int=_integer).decode


def as_dict(record: Record) -> dict[str, Any]:
    """The stored form. A record that was read comes back as it was, with any fields that this release does not know."""
    return _decode(record.unstored.line) if record.unstored.line else to_plain(record)


def as_json(record: Record) -> str:
    """The line that it was read from, if that is strict JSON in ASCII."""
    line = record.unstored.line
    is_strict = line and line.isascii() and "NaN" not in line and "Infinity" not in line
    return line.strip() if line and is_strict else to_json(as_dict(record))


def from_dict(fields: dict[str, Any]) -> Record:
    return _checked(fields, to_line(fields))


def to_line(fields: dict[str, Any]) -> str:
    return to_json(fields) + "\n"


def to_json(fields: dict[str, Any]) -> str:
    try:
        return json.dumps(fields, allow_nan=False)
    except ValueError:  # a figure is not finite, which is too rare to look for first
        return json.dumps(to_plain(fields))


def read_records(run: Path, change: Callable[[Record], object] | None = None) -> list[Record]:
    """Reads each job's last record, in the sweep's order, unless its kernel has run since in another version.

    `change` is given each record as soon as it is read.
    """
    latest: dict[object, Record] = {}
    versions: dict[object, str] = {}
    for record in _every_record(run):
        if change:
            change(record)
        latest[what_ran(record), record.task, record.id or repr(record.settings)] = record
        versions |= _versions(record)
    current = [record for record in latest.values() if _versions(record).items() <= versions.items()]
    if stale := len(latest) - len(current):
        _log.warning(f"{run}: left out {counted(stale, 'record')} of a kernel that has changed.")
    return sorted(current, key=lambda record: record.position or 0)


def _versions(record: Record) -> dict[object, str]:
    """The digests of its kernel and of its baseline. A built-in kernel has a file for each op."""
    names, digests = (record.kernel, record.baseline or ""), (record.source or "").split("+")
    return {
        name if ":" in name else (name, record.op, record.backend): digest
        for name, digest in zip(names, digests, strict=False)
        if digest
    }


def _every_record(run: Path) -> Iterator[Record]:
    """`run` is a run folder, or a results file."""
    path = run / RESULTS_FILE if run.is_dir() else run
    for number, whole in enumerate(_lines(run, path), start=1):
        line = whole.removesuffix("\n")
        if not line.strip():
            continue
        try:
            fields = _decode(line)
        except RecursionError as error:
            raise UsageError(f"{path}, line {number}: the record is nested too deeply.") from error
        except ValueError as error:
            # After a power cut, a file may end in zeros. Two records in one line are not one that was cut off.
            if line != whole or not line.startswith(("{", "\0")) or "Extra data" in str(error):
                raise UsageError(f"{path}, line {number}: not a JSON record.") from error
            _log.warning(f"{path}, line {number}: left out a last line that was cut off.")
        else:
            with blaming(f"{path}, line {number}"):
                record = _checked(fields, line)
            yield record


def _lines(run: Path, path: Path) -> Iterator[str]:
    try:
        with path.open("rb") as file:
            yield from io.TextIOWrapper(file, json.detect_encoding(file.peek(4)[:4]), errors="replace")
    except OSError as error:
        raise UsageError(f"{run} is not a run folder: cannot read {path} ({error.strerror}).") from error


def _checked(fields: Any, line: str) -> Record:
    schema = fields.get("schema") if isinstance(fields, dict) else None
    if not isinstance(schema, int):
        raise UsageError("not a shape-matrix record, as it has no schema number.")
    if schema > SCHEMA:
        raise UsageError(f"schema {schema} is newer than this release reads; upgrade shape-matrix.")
    may_be_deep = line.count("[") + line.count("{") > DEEPEST
    if may_be_deep and (deep := [name for name, value in fields.items() if _is_deeper(value, DEEPEST)]):
        raise UsageError(f"the record's {deep[0]!r} is nested too deeply.")
    # Null counts as absent, as that is how pandas writes a field that only some records have.
    given = {name: value for name, value in fields.items() if value is not None and name in _STORED_FIELDS}
    try:
        record = msgspec.convert(given, Record)
    except UnicodeEncodeError as error:
        name = next(name for name, value in given.items() if ascii(error.object)[1:-1] in ascii(value))
        raise UsageError(f"not a valid record: `{name}` has broken text in place of a key or a number.") from error
    except msgspec.ValidationError as error:
        raise UsageError(f"not a valid record: {str(error).replace('`$.', '`')}.") from error
    if not isinstance(record.env.get("device"), str | None):
        raise UsageError("not a valid record: `env.device` must be text.")
    record.unstored.line = line
    return record


def _is_deeper(value: Any, levels: int) -> bool:
    if isinstance(value, dict):
        value = list(value.values())
    return isinstance(value, list) and (levels == 0 or any(_is_deeper(item, levels - 1) for item in value))
