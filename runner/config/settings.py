"""The keys of the command line: applying overrides to them, and those that hold for a whole run."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from runner.config.known import KnownFailure, load_known
from runner.config.library import BUNDLED, read_yaml
from runner.config.overrides import Assignment
from runner.config.values import boolean, field_types, number, whole_number
from runner.errors import UsageError, unknown
from runner.ops import op_names, shape_class

RUN_KEYS = ("out", "known", "timeout", "workers", "strict")

# The root config with one job's overrides applied. `case.FIELD=` overrides are kept apart, under "fields".
Cell = dict[str, Any]


@cache
def _defaults() -> dict[str, Any]:
    return {key: value for key, value in read_yaml(BUNDLED / "config.yaml").items() if key not in ("defaults", "hydra")}


def make_cell(root: Mapping[str, Any], assignments: Iterable[Assignment]) -> Cell:
    for key in root:
        if key not in _defaults():
            raise _unknown_key(key)
    cell: Cell = {**_defaults(), **root, "fields": {}}
    cell["options"] = dict(cell["options"] or {})
    cell["hunt"] = _defaults()["hunt"] | dict(cell["hunt"] or {})
    for each in assignments:
        head, _, rest = each.key.partition(".")
        if head == "case" and rest:
            cell["fields"][rest] = each.value
        elif head == "options" and rest:
            cell["options"][rest] = each.value
        elif head == "hunt":
            cell["hunt"] = _with_hunt_key(cell["hunt"], rest, each.value)
        elif each.key == "options":
            if not isinstance(each.value, dict | None):
                raise UsageError("options takes names, as in options.tile=64.")
            cell["options"] |= each.value or {}
        elif each.key in _defaults():
            cell[each.key] = _defaults()[each.key] if each.value is None else each.value
        else:
            raise _unknown_key(each.key)
    return cell


def _with_hunt_key(hunt: dict[str, Any], key: str, value: Any) -> dict[str, Any]:
    end, _, name = key.partition(".")
    if end not in _defaults()["hunt"] or (name and end not in ("min", "max")):
        raise unknown(
            "key", f"hunt.{key}", ["hunt.seconds", "hunt.failures", "hunt.fix", "hunt.min.FIELD", "hunt.max.FIELD"]
        )
    return hunt | {end: hunt[end] | {name: value} if name else _defaults()["hunt"][end] if value is None else value}


def _unknown_key(key: str) -> UsageError:
    if any(key in field_types(shape_class(op)) for op in op_names()):
        return UsageError(f"unknown key '{key}'. Did you mean 'case.{key}'?")
    head, dot, _ = key.partition(".")
    return unknown("key", head if dot and head not in _defaults() else key, _defaults())


@dataclass(frozen=True)
class RunSettings:
    out: Path | None
    known: list[KnownFailure]
    timeout: float | None  # None leaves it to the task
    workers: int | None
    strict: bool

    @classmethod
    def of(cls, cell: Cell) -> "RunSettings":
        timeout = None if cell["timeout"] is None else number("timeout", cell["timeout"])
        if timeout is not None and timeout <= 0:
            raise UsageError(f"timeout must be a positive number of seconds, not {cell['timeout']}.")
        return cls(
            out=Path(os.path.expanduser(str(cell["out"]))) if cell["out"] else None,
            known=load_known(str(cell["known"])) if cell["known"] else [],
            timeout=timeout,
            workers=None if cell["workers"] is None else whole_number("workers", cell["workers"], 1),
            strict=boolean("strict", cell["strict"]),
        )
