"""Lets a kernel and its earlier revision live in one process, each with its own modules of the same names."""

import os
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache
from pathlib import Path
from types import ModuleType

from runner.core.job import KernelRef

OURS = tuple(f"{Path(__file__).parents[2] / name}{os.sep}" for name in ("runner", "backends"))
_LIBRARIES = tuple(os.path.realpath(sysconfig.get_path(name)) + os.sep for name in ("stdlib", "purelib", "platlib"))
_real = cache(os.path.realpath)
_old_modules: dict[str, dict[str, ModuleType]] = {}


def modules_of(kernel: KernelRef) -> AbstractContextManager[None]:
    """Also for its calls, as a function may import inside its body."""
    return _in_revision(*kernel.revision) if kernel.revision else nullcontext()


@contextmanager
def _in_revision(root: str, copy: str) -> Iterator[None]:
    search_path, current = list(sys.path), _taken_from(root)
    folders = [_real(folder) for folder in (*search_path, os.getcwd()) if _is_in(folder or os.getcwd(), root)]
    sys.path[:0] = [str(Path(copy, os.path.relpath(folder, _real(root)))) for folder in folders]
    sys.modules.update(_old_modules.get(copy, {}))
    try:
        yield
    finally:
        _old_modules[copy] = _taken_from(copy)
        # The baseline would otherwise run today's code, such as an extension that was built in place.
        strays = _taken_from(root)
        sys.modules.update(current)
        sys.path[:] = search_path
    if strays:
        raise ImportError(f"the baseline imports {min(strays)}, which that revision does not have")


def _taken_from(folder: str) -> dict[str, ModuleType]:
    def place(module: ModuleType) -> object:
        members = vars(module) if isinstance(module, ModuleType) else {}
        return members.get("__file__") or next(iter(getattr(members.get("__path__"), "_path", ())), None)

    names = [name for name, module in list(sys.modules.items()) if _is_in(place(module), folder)]
    return {name: sys.modules.pop(name) for name in names}


@cache
def _is_in(path: object, folder: str) -> bool:
    if not isinstance(path, str) or not os.path.isabs(path):
        return False
    real = _real(path) + os.sep
    return real.startswith(_real(folder) + os.sep) and not real.startswith(_LIBRARIES + OURS)
