"""The ops that a run can name: the bundled ones, and those in users' config folders."""

import importlib
import sys
from functools import cache
from pathlib import Path
from typing import Any

from runner.config.readers.files import read_yaml
from runner.config.readers.library import Library
from runner.config.readers.values import field_types, one_of
from runner.core.errors import UsageError, describe, unknown
from runner.ops import op_names, shape_class
from runner.opspec.shape import Shape


def names_of_ops(library: Library) -> tuple[str, ...]:
    return tuple(dict.fromkeys([*op_names(), *library.names("op")]))


def shape_class_named(library: Library, op: object) -> type[Shape]:
    name = one_of("op", op, names_of_ops(library))
    if name not in library.names("op"):
        return shape_class(name)
    path = library.names("op")[name]
    module, _, attribute = read_extension(library, path, "shape")["_target_"].rpartition(".")
    try:
        found = getattr(importlib.import_module(module), attribute)
    except Exception as error:
        raise UsageError(f"{path}: cannot load its _target_ ({describe(error)}).") from error
    if not (isinstance(found, type) and issubclass(found, Shape) and getattr(found, "op", None) == name):
        raise UsageError(f"{path}: _target_ must be a subclass of runner.extend.Shape whose op is '{name}'.")
    if "__dataclass_fields__" not in vars(found):
        raise UsageError(f"{path}: {attribute} needs the decorator @dataclass(frozen=True, kw_only=True).")
    if found.__abstractmethods__:
        raise UsageError(f"{path}: {attribute} lacks the method {min(found.__abstractmethods__)}.")
    for field in {*found.counts, *found.extents} - set(fields_of(found)):
        raise unknown("field", field, fields_of(found), f" in the counts or extents of {attribute}")
    return found


@cache
def fields_of(kind: type[Shape]) -> tuple[str, ...]:
    return (*field_types(kind), "op", "name")


def fields_of_any_op(library: Library) -> tuple[str, ...]:
    kinds = [shape_class_named(library, op) for op in names_of_ops(library)]
    return tuple(dict.fromkeys(field for kind in kinds for field in fields_of(kind)))


def read_extension(library: Library, path: Path, what: str) -> dict[str, Any]:
    """An op's or a backend's file. The modules that a user's names may lie in its config folder."""
    content = read_yaml(path)
    if not isinstance(content, dict) or "." not in str(content.get("_target_")):
        raise UsageError(f"{path} must name the {what}'s class, as in _target_: my_module.MyClass")
    for key in ("_target_", "faults", "visible_devices", "workloads"):
        if not isinstance(content.get(key), str | None):
            raise UsageError(f"{path}: {key} must be text.")
    kernels = content.get("kernels") or {}
    if not isinstance(kernels, dict) or not all(isinstance(each, dict) for each in kernels.values()):
        level = "backend" if what == "shape" else "op"
        raise UsageError(f"{path}: kernels must give, for each {level}, a mapping of names to module:function.")
    if (folder := library.folder_of(path)) and str(folder.absolute()) not in sys.path:
        sys.path.append(str(folder.absolute()))
    return content | {"kernels": kernels}
