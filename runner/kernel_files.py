"""Import the function that `file.py:function` or `module:function` names."""

import hashlib
import importlib
import importlib.util
import sys
from functools import cache
from pathlib import Path
from types import ModuleType

from runner.adapter import Kernel, load_backend
from runner.errors import UsageError, unknown
from runner.job import Job


def load_kernel(job: Job) -> Kernel:
    ref = job.kernel
    # The backend's package comes first, before a user's folder of the same name can take its place.
    package = importlib.import_module(job.backend.target.partition(".")[0])
    if job.interpret:
        load_backend(job.backend).start_interpreter()
    assert ref.target is not None
    source, _, name = ref.target.rpartition(":")
    module = importlib.import_module(source) if ref.builtin else _import_users(source, package)
    function = getattr(module, name, None)
    if not callable(function):
        functions = [key for key, value in vars(module).items() if callable(value) and key[0] != "_"]
        raise unknown("function", name, functions, f" in {source}")
    try:
        return Kernel(function)
    except (TypeError, ValueError) as error:
        raise UsageError(
            f"cannot read the argument names of {ref.name}: wrap it in a Python function that names them."
        ) from error


@cache
def _import_users(source: str, backend_package: ModuleType) -> ModuleType:
    # Cached bytecode is matched by size and second, so it can outlive a quick edit.
    sys.dont_write_bytecode = True
    sys.path.append(str(Path.cwd()))
    for folder in (Path.cwd(), Path(source).parent):
        if (namesake := folder / backend_package.__name__).is_dir():
            backend_package.__path__.append(str(namesake.absolute()))
    if source.endswith(".py"):
        return _import_file(Path(source))
    local = Path(*source.split(".")).with_suffix(".py")
    if local.is_file():
        return _import_file(local.absolute())
    try:
        return importlib.import_module(source)
    except ModuleNotFoundError as error:
        if error.name and f"{source}.".startswith(f"{error.name}."):
            raise UsageError(f"no module named '{source}'. For a file, write path/to/file.py:function.") from error
        raise


def _import_file(path: Path) -> ModuleType:
    sys.path.insert(0, str(path.parent))
    top = path
    while (top.parent / "__init__.py").is_file() and top.parent != top:
        top = top.parent
    if top != path and top.name.isidentifier() and top.name not in sys.modules:
        # As part of its package, so that relative imports work.
        sys.path.insert(0, str(top.parent))
        return importlib.import_module(".".join(path.relative_to(top.parent).with_suffix("").parts))

    name = path.stem
    if name in sys.modules or not name.isidentifier():
        name = f"kernel_{hashlib.sha256(bytes(path)).hexdigest()[:8]}"
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec is not None and spec.loader is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
