"""Has a kernel's earlier revision use its own modules and libraries, and never today's of the same names."""

import os
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from functools import cache
from pathlib import Path
from types import ModuleType

import psutil

from runner.core.host import cache_folder
from runner.core.job import Job, KernelRef
from runner.opspec.shape import Shape

OURS = tuple(f"{Path(__file__).parents[2] / name}{os.sep}" for name in ("runner", "backends"))
_LIBRARIES = tuple(os.path.realpath(sysconfig.get_path(name)) + os.sep for name in ("stdlib", "purelib", "platlib"))
_real = cache(os.path.realpath)
_old_modules: dict[str, dict[str, ModuleType]] = {}


def modules_of(kernel: KernelRef) -> AbstractContextManager[None]:
    """Puts a revision's modules in place. Its calls need that too, as a function may import inside its body."""
    return _in_revision(*kernel.revision) if kernel.revision else nullcontext()


@contextmanager
def reference_beside(job: Job) -> Iterator[Shape]:
    """Gives the shape to build. A revision takes its own reference where today's could load today's extension."""
    root, copy = job.kernel.revision or ("", "")

    def moved(target: str) -> str:
        source, _, function = target.rpartition(":")
        if not root or not _is_in(source, root):
            return target
        old = Path(copy, os.path.relpath(_real(source), _real(root)))
        is_beside = job.build or str(job.kernel.target).startswith(f"{old}:")
        is_there = old.is_file() and function.partition(".")[0].encode() in old.read_bytes()
        if is_beside and is_there:
            in_revision.append(target := f"{old}:{function}")
        return target

    op, in_revision = job.shape.op, list[str]()
    code = op.code.with_functions(moved) if root else op.code
    if not in_revision:
        yield job.shape
        return
    with _in_revision(root, copy, is_strict=False):
        yield Shape(replace(op, code=code), job.shape.values)


def check_libraries(kernel: KernelRef) -> None:
    """Refuses a process that holds a compiled library of today's, which the earlier revision may be calling."""
    root, copy = kernel.revision or ("", "")
    own = {file.name for file in Path(copy).rglob("*.so")}
    # The copy lies in the first. What is built while it runs goes into one of these.
    caches = [str(cache_folder()), *map(os.environ.get, ("TORCH_EXTENSIONS_DIR", "TRITON_CACHE_DIR"))]
    for path in (each.path for each in psutil.Process().memory_maps() if each.path.endswith(".so")):
        if not any(_is_in(path, folder) for folder in caches if folder) and (
            _is_in(path, root) or Path(path).name in own
        ):
            raise ImportError(f"it loads {path}, which was not built from that revision: give build=COMMAND")


@contextmanager
def _in_revision(root: str, copy: str, is_strict: bool = True) -> Iterator[None]:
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
    if strays and is_strict:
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
