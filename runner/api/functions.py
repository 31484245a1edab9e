"""Gets one of the caller's functions to a worker, which is another process."""

import contextlib
import hashlib
import os
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

import cloudpickle

from runner.errors import UsageError, describe
from runner.job import KernelRef
from runner.kernel_files import is_users


def reference_to(function: Callable[..., Any], folder: Path, by_name: bool) -> KernelRef:
    """By value, with the globals as they are now. Failing that, the worker imports it afresh.

    `by_name` prefers the import, as a repro script must follow changes to the kernel's file.
    """
    inner = function.func if isinstance(function, partial) else function
    module = sys.modules.get(getattr(inner, "__module__", ""))
    imported = _importable(function, module)
    if imported and by_name:
        return imported
    try:
        pickled = _pickled(function, module)
    except Exception as error:
        if imported:
            return imported
        raise UsageError(
            f"cannot send {function!r} to a worker ({describe(error)}): define it at the top level of a module."
        ) from error
    file = folder / f"kernel_{hashlib.sha256(pickled).hexdigest()[:12]}.py"
    file.write_text(f"import pickle\n\nkernel = pickle.loads({pickled!r})\n")
    return KernelRef(imported.name if imported else getattr(inner, "__name__", type(inner).__name__), f"{file}:kernel")


def _importable(function: Callable[..., Any], module: ModuleType | None) -> KernelRef | None:
    """Importing a script would run it again."""
    file = getattr(module, "__file__", None)
    if not module or not file or module.__name__ == "__main__":
        return None
    name = next((name for name, value in vars(module).items() if value is function), None)
    if name is None:
        return None
    if not is_users(module):
        return KernelRef(f"{module.__name__}:{name}", f"{module.__name__}:{name}")
    shown = os.path.relpath(file) if Path(file).is_relative_to(Path.cwd()) else file
    return KernelRef(f"{shown}:{name}", f"{file}:{name}")


def _pickled(function: Callable[..., Any], module: ModuleType | None) -> bytes:
    with contextlib.ExitStack() as stack:
        if module and is_users(module) and module.__name__ not in cloudpickle.list_registry_pickle_by_value():
            cloudpickle.register_pickle_by_value(module)
            stack.callback(cloudpickle.unregister_pickle_by_value, module)
        return cloudpickle.dumps(function)
