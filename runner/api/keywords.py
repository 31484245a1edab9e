"""From a Python call's arguments to the points of a sweep."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from runner.api.functions import reference_to
from runner.config.keys import DEFAULTS, KEYS
from runner.config.overrides import Assignment, assignment, expand, is_for_hydra
from runner.config.sweep_points import SweepPoints, make_point
from runner.core.errors import UsageError
from runner.core.host import BUNDLED, cache_folder
from runner.core.job import KernelRef
from runner.ops.files.field_names import meanings
from runner.ops.files.op_files import fields_of_any_op
from runner.ops.files.own_reference import FUNCTION_KEYS
from runner.opspec.op import Op
from runner.reading.library import Library


def points_of(overrides: Sequence[str], keys: Mapping[str, Any], library: Library, scratch: Path) -> SweepPoints:
    words = [word for word in overrides if word not in ("-m", "--multirun")]
    if word := next(filter(is_for_hydra, words), None):
        raise UsageError(f"{word} is for the command line: from Python, jobs run on this machine.")
    texts = expand(words, library, keys.get("max_jobs", DEFAULTS["max_jobs"]))
    axes = {assignment(axis[0]).key: list(map(assignment, axis)) for axis in texts}
    is_hunt = "hunt" in str([keys.get("task"), axes.get("task")])
    named: dict[str, KernelRef] = {}
    for name, given in keys.items():
        key = (
            f"case.{name}"
            if name not in (*DEFAULTS, "atol") and "." not in name and _is_field(name, library, keys.get("case"))
            else name
        )
        values = (
            list(given)
            if key in KEYS and KEYS[key].is_swept_by_list and isinstance(given, list | tuple | range)
            else [given]
        )
        if not values:
            raise UsageError(f"{name} has no values.")
        values = [_with_targets(each, scratch, is_hunt) if key == "case" else each for each in values]
        axes[key] = [
            Assignment(key, _kernel(value, scratch, is_hunt, named) if callable(value) else _plain(value))
            for value in values
        ]
    return SweepPoints(list(axes.values()), lambda chosen: make_point({}, chosen))


def _is_field(name: str, library: Library, cases: Any) -> bool:
    """A case of the caller's own may have fields of any name. A wrong name is refused when the case is read."""
    given = cases if isinstance(cases, list | tuple) else [cases]
    is_own = any(
        each is not None and not library.names("case").get(str(each), Path()).is_relative_to(BUNDLED) for each in given
    )
    return is_own or bool(meanings(name, fields_of_any_op(library)))


def _with_targets(case: Any, scratch: Path, is_hunt: bool) -> Any:
    """A case's `reference` and `make` may be functions."""
    if not isinstance(case, Mapping):
        return case
    folder = cache_folder() / "kernels" if is_hunt else scratch
    sent = {key: reference_to(case[key], folder, is_hunt) for key in FUNCTION_KEYS if callable(case.get(key))}
    names = {"op": sent["reference"].name.rpartition(":")[2]} if "reference" in sent else {}
    return names | dict(case) | {key: each.target for key, each in sent.items()}


def _kernel(function: Any, scratch: Path, is_hunt: bool, named: dict[str, KernelRef]) -> KernelRef:
    """Records tell kernels apart by name, so two functions never share one."""
    # A hunt's repro script needs the file after this call has returned.
    reference = first = reference_to(function, cache_folder() / "kernels" if is_hunt else scratch, by_name=is_hunt)
    number = 1
    while named.setdefault(reference.name, reference) != reference:
        number += 1
        reference = KernelRef(f"{first.name} #{number}", first.target)
    return reference


def _plain(value: Any) -> Any:
    """Converts a value to the types that the command line gives."""
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple | range):
        return list(map(_plain, value))
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if hasattr(value, "tolist"):
        return value.tolist()
    if value is None or isinstance(value, bool | int | float | str | Op | KernelRef):
        return value
    if type(value).__name__ == "dtype":
        return str(value)
    raise UsageError(
        f"cannot take a {type(value).__name__} as a setting. Bind it to the kernel with functools.partial."
    )
