"""The cells of a sweep: the root config with one choice from each axis applied."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

from runner.config.library import BUNDLED, read_yaml
from runner.config.overrides import Assignment
from runner.config.values import field_types
from runner.errors import UsageError, unknown
from runner.ops import op_names, shape_class

# Keys that hold keys of their own. Those of these that are mappings take any field's name.
SECTIONS = ("hunt", "perf", "peaks")

# Beside the config's keys: "fields" has the `case.FIELD=` overrides, and "given" the keys that were set.
Cell = dict[str, Any]


@dataclass(frozen=True)
class Cells:
    """Made one at a time, but counted beforehand."""

    choices: Sequence[Any]
    make: Callable[[Any], Cell]

    def __len__(self) -> int:
        return len(self.choices)

    def __iter__(self) -> Iterator[Cell]:
        return map(self.make, self.choices)


@cache
def defaults() -> dict[str, Any]:
    return {key: value for key, value in read_yaml(BUNDLED / "config.yaml").items() if key not in ("defaults", "hydra")}


def make_cell(root: Mapping[str, Any], assignments: Iterable[Assignment]) -> Cell:
    for key in root:
        if key not in defaults():
            raise _unknown_key(key)
    cell: Cell = {**defaults(), **root, "fields": {}}
    cell["given"] = {key for key, value in root.items() if value != defaults()[key]}
    cell["options"] = dict(cell["options"] or {})
    for section in SECTIONS:
        _set_in_section(cell, section, "", cell[section], defaults()[section])
    for each in assignments:
        head, _, rest = each.key.partition(".")
        if head == "case" and rest:
            cell["fields"][rest] = each.value
        elif head == "options":
            _set_option(cell["options"], rest, each)
        elif head in SECTIONS:
            _set_in_section(cell, head, rest, each.value, cell[head])
        elif each.key in defaults():
            cell[each.key] = defaults()[each.key] if each.value is None else each.value
            cell["given"].add(each.key)
        else:
            raise _unknown_key(each.key)
    return cell


def _set_option(options: dict[str, Any], name: str, assignment: Assignment) -> None:
    if name and assignment.deletes:
        options.pop(name, None)
    elif name:
        options[name] = assignment.value
    elif isinstance(assignment.value, dict):
        options |= assignment.value
    elif assignment.value is None:
        options.clear()
    else:
        raise UsageError("options takes names, as in options.tile=64.")


def _set_in_section(cell: Cell, section: str, key: str, value: Any, before: dict[str, Any]) -> None:
    usual = defaults()[section]
    cell[section] = dict(before)
    if not key and isinstance(value, dict | None):
        for name, item in (usual if value is None else value).items():
            _set_in_section(cell, section, str(name), item, cell[section])
        return
    name, _, field = key.partition(".")
    if name not in usual or (field and not isinstance(usual[name], dict)):
        valid = [f"{section}.{name}" + ".FIELD" * isinstance(item, dict) for name, item in usual.items()]
        raise unknown("key", f"{section}.{key}".rstrip("."), valid)
    cell[section][name] = before[name] | {field: value} if field else usual[name] if value is None else value


def _unknown_key(key: str) -> UsageError:
    if any(key in field_types(shape_class(op)) for op in op_names()):
        return UsageError(f"unknown key '{key}'. Did you mean 'case.{key}'?")
    head, dot, _ = key.partition(".")
    return unknown("key", head if dot and head not in defaults() else key, defaults())
