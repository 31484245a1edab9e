"""Sends one of the caller's functions to a worker, which is another process."""

import hashlib
import os
import pickle
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

from runner.api.pickling import pickled
from runner.core.errors import UsageError, describe
from runner.core.job import KernelRef
from runner.harness.kernel_files import is_users
from runner.standalone.importing import import_source

Settings = dict[str, dict[str, Any]]  # file → global → value


def reference_to(function: Callable[..., Any], folder: Path, by_name: bool) -> KernelRef:
    """Pickles the function with its current globals. If that fails, the worker imports it.

    With `by_name`, an import is preferred, so that a repro script sees later changes to the kernel's file.
    """
    inner = function.func if isinstance(function, partial) else function
    home = sys.modules.get(getattr(inner, "__module__", None) or "")
    imported = _importable(function, home)
    if imported and by_name:
        return imported
    try:
        recipe = pickled(function, home, _file_of(home))
    except Exception as error:
        if not imported:
            raise UsageError(
                f"cannot send {function!r} to a worker ({describe(error)}): "
                "give it a name at the top level of a module that can be imported."
            ) from error
        recipe = pickle.dumps(_Import(str(imported.target)))
    source = (
        f"from runner.api.functions import restore\n\nkernel = restore({recipe!r}, {pickle.dumps(_settings(home))!r})\n"
    )
    file = folder / f"kernel_{hashlib.sha256(source.encode()).hexdigest()[:12]}.py"
    folder.mkdir(parents=True, exist_ok=True)
    file.write_text(source)
    return KernelRef(imported.name if imported else getattr(inner, "__name__", type(inner).__name__), f"{file}:kernel")


def restore(recipe: bytes, settings: bytes) -> Any:
    """Runs in the worker, and returns the function."""
    function, values = pickle.loads(recipe), pickle.loads(settings)
    for module in filter(is_users, list(sys.modules.values())):
        vars(module).update(values.get(module.__file__, {}))
    return function


class _Import:
    """Unpickling this imports the target and returns it."""

    def __init__(self, target: str) -> None:
        self._target = target

    def __reduce__(self) -> tuple[Any, ...]:
        return _named, (self._target,)


def _named(target: str) -> Any:
    source, _, name = target.rpartition(":")
    return getattr(import_source(source), name)


def _file_of(module: ModuleType | None) -> str | None:
    """The file of a user's module. None for the main script, because importing it would run it again."""
    return module.__file__ if module and is_users(module) and module.__name__ != "__main__" else None


def _importable(function: Callable[..., Any], home: ModuleType | None) -> KernelRef | None:
    """Searches all the user's modules, because a decorated function may name the decorator's module."""
    for module in [*filter(None, [home]), *filter(_file_of, list(sys.modules.values()))]:
        name = next((name for name, value in vars(module).items() if value is function), None)
        if name and (file := _file_of(module)):
            shown = os.path.relpath(file) if Path(file).is_relative_to(Path.cwd()) else file
            return KernelRef(f"{shown}:{name}", f"{file}:{name}")
        if name and module.__name__ != "__main__":
            return KernelRef(f"{module.__name__}:{name}", f"{module.__name__}:{name}")
    return None


def _settings(home: ModuleType | None) -> Settings:
    """Module-level numbers, strings and booleans of the user's modules that `home` uses, which an import resets."""
    found: Settings = {}
    waiting = [home]
    while waiting:
        module = waiting.pop()
        if module and is_users(module) and str(module.__file__) not in found:
            own = {name: value for name, value in vars(module).items() if not name.startswith("__")}
            found[str(module.__file__)] = {
                name: each for name, each in own.items() if type(each) in (bool, int, float, str)
            }
            for value in own.values():
                if isinstance(value, FunctionType | type):
                    waiting.append(sys.modules.get(value.__module__))
                elif type(value) is ModuleType:
                    waiting.append(value)
    return found
