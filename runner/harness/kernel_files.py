"""Import the function that `file.py:function` or `module:function` names."""

import importlib
import os
import sys
import sysconfig
from collections.abc import Callable
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

from runner.core import problem_kernels
from runner.core.backend import Backend, load_backend
from runner.core.errors import UsageError
from runner.core.importing import import_source
from runner.core.job import Job
from runner.core.kernel import Kernel, Traits, convention_for
from runner.core.process_state import AT_IMPORT
from runner.harness.revision_modules import modules_of
from runner.inputs.plain_reference import find_function
from runner.inputs.problem_code import Adapter, problem_code

_NOT_USERS = (sysconfig.get_path("stdlib") + os.sep, str(Path(__file__).parents[1]) + os.sep)
_users_modules: dict[str, dict[str, ModuleType]] = {}  # what each source brought in


def load_kernel(job: Job) -> Kernel:
    with modules_of(job.kernel):
        return _load_kernel(job)


def _load_kernel(job: Job) -> Kernel:
    ref = job.kernel
    # The backend's package comes first, before a user's folder of the same name can take its place.
    package = importlib.import_module(job.backend.target.partition(".")[0])
    backend = load_backend(job.backend)
    if job.interpret:
        backend.start_interpreter()
    assert ref.target is not None
    is_bundled, source = ref.builtin and not ref.is_reference, _source(job)
    if adapter := adapter_of(job, backend.device):
        function = _adapted(adapter, job, backend)
    else:
        module = importlib.import_module(source) if is_bundled else _import_users(source, package)
        function = find_function(ref.target, module)
    if ref.is_reference and ref.name == "compiled":
        function = _compiled(function)
    return Kernel(function, convention_for(job, backend.immutable))


def adapter_of(job: Job, device: str) -> Adapter | None:
    """None if the kernel's function is called as it is."""
    if job.kernel.error:
        raise UsageError(job.kernel.error)
    op = job.shape.spec
    return problem_code(op).adapter(job, "cpu" if job.task == "plan" else device) if op.problem else None


def _adapted(adapter: Adapter, job: Job, backend: Backend) -> Callable[..., Any]:
    if adapter.is_triton and backend.interprets:
        backend.start_interpreter()
    given = [find_function(str(job.kernel.target))] if adapter.function == "by_position" else []
    with AT_IMPORT.active():
        function = getattr(problem_kernels, adapter.function)(*given, **adapter.arguments)
    vars(function)["shape_matrix_traits"] = Traits(interpreted_on_host=adapter.is_triton)
    return function


def _compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    # After a few shapes of one function, torch would stop compiling without a word.
    torch.compiler.reset()
    return torch.compile(function, dynamic=False)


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
    try:
        with AT_IMPORT.active():
            module = import_source(source)
    except ModuleNotFoundError as error:
        if error.name and not source.endswith(".py") and f"{source}.".startswith(f"{error.name}."):
            raise UsageError(f"no module named '{source}'. For a file, write path/to/file.py:function.") from error
        raise
    _users_modules[source] = {
        name: each for name, each in list(sys.modules.items()) if name not in before and is_users(each)
    }
    return module


def is_users(module: ModuleType) -> bool:
    file = vars(module).get("__file__") if isinstance(module, ModuleType) else None
    if not isinstance(file, str) or not os.path.isabs(file):
        return False
    return not file.startswith(_NOT_USERS) and not {"site-packages", "dist-packages"} & set(Path(file).parts)
