"""Finds the function that a user names."""

from collections.abc import Callable, Collection
from types import ModuleType
from typing import Any

import torch

from runner.core.errors import UsageError, unknown
from runner.core.process_state import AT_IMPORT
from runner.standalone.calling import kind_of
from runner.standalone.importing import import_source
from runner.standalone.module_class import ModuleClass


def find_function(target: str, module: ModuleType | None = None) -> Callable[..., Any]:
    """Imports what file.py:name or module:name names. The name may have dots, as in ops.aten.relu."""
    source, _, path = target.rpartition(":")
    found: Any = module
    if found is None:
        with AT_IMPORT.active():
            found = import_source(source)
    for name in path.split("."):
        if not hasattr(found, name):
            functions = [key for key, value in vars(found).items() if callable(value) and key[0] != "_"]
            raise unknown("function", name, functions, f" in {source}")
        found = getattr(found, name)
    if not callable(found):
        raise UsageError(f"{path} in {source} is {kind_of(found)}, not a function.")
    return found.apply if isinstance(found, type) and issubclass(found, torch.autograd.Function) else found


def module_function(kind: Any, fields: Collection[str], dtype: str, **how: Any) -> ModuleClass:
    """Makes a function of a module's class, whose constructor may name these fields."""
    try:
        return ModuleClass(kind, fields, dtype, **how)
    except TypeError as error:
        raise UsageError(f"{error}.") from error
