"""Import the function that `file.py:function` or `module:function` names."""

import hashlib
import importlib
import importlib.util
import os
import sys
import sysconfig
from functools import cache
from pathlib import Path
from types import ModuleType

from runner.core.backend import load_backend
from runner.core.errors import UsageError, unknown
from runner.core.job import Job
from runner.core.kernel import Kernel

_NOT_USERS = (sysconfig.get_path("stdlib") + os.sep, str(Path(__file__).parents[1]) + os.sep)
_users_modules: dict[str, dict[str, ModuleType]] = {}  # what each source brought in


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


def load_baseline(job: Job) -> Kernel:
    """Beside the job's own kernel. An old and a new version of a kernel may each have a helper of the same name."""
    assert job.against is not None
    own, other = _source(job), _source(job.against)
    hidden = _users_modules.get(own, {}) if Path(own).parent != Path(other).parent else {}
    search_path = list(sys.path)
    for name in hidden:
        sys.modules.pop(name, None)
    try:
        return load_kernel(job.against)
    finally:
        sys.modules.update(hidden)
        sys.path[:] = dict.fromkeys([*search_path, *sys.path])


def source_files(job: Job) -> tuple[str, ...]:
    """Of a kernel that has been loaded: its own file, and those of the user's that it imported."""
    source = _source(job)
    modules = [sys.modules.get(source), *_users_modules.get(source, {}).values()]
    return tuple(filter(None, (getattr(module, "__file__", None) for module in modules)))


def _source(job: Job) -> str:
    return str(job.kernel.target).rpartition(":")[0]


@cache
def _import_users(source: str, backend_package: ModuleType) -> ModuleType:
    before = set(sys.modules)
    for folder in (Path.cwd(), Path(source).parent):
        if (namesake := folder / backend_package.__name__).is_dir() and hasattr(backend_package, "__path__"):
            backend_package.__path__.append(str(namesake.absolute()))
    module = import_source(source)
    _users_modules[source] = {
        name: each for name, each in list(sys.modules.items()) if name not in before and is_users(each)
    }
    return module


def is_users(module: ModuleType) -> bool:
    file = vars(module).get("__file__") if isinstance(module, ModuleType) else None
    if not isinstance(file, str) or not os.path.isabs(file):
        return False
    return not file.startswith(_NOT_USERS) and not {"site-packages", "dist-packages"} & set(Path(file).parts)


def import_source(source: str) -> ModuleType:
    # Cached bytecode is matched by size and second, so it can outlive a quick edit.
    sys.dont_write_bytecode = True
    sys.path.append(str(Path.cwd()))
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
    if getattr(sys.modules.get(name), "__file__", None) == str(path):
        return sys.modules[name]
    if name in sys.modules or not name.isidentifier():
        name = f"kernel_{hashlib.sha256(bytes(path)).hexdigest()[:8]}"
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec is not None and spec.loader is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except BaseException:
        sys.modules.pop(name, None)  # or its next function would be taken from half a module
        raise
    return module
