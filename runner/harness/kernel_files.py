"""Imports the function that `file.py:function` or `module:function` names."""

import importlib
import os
import sys
import sysconfig
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

from runner.core.backend import load_backend, toolchain_of
from runner.core.errors import UsageError
from runner.core.job import Job
from runner.core.kernel import Kernel, Traits
from runner.core.process_state import AT_IMPORT
from runner.core.users_code import find_function, module_function
from runner.harness.revision_modules import modules_of
from runner.harness.weight_matching import match_weights
from runner.ops.problem import Adapter, Problem
from runner.opspec.outline import Outline
from runner.standalone.importing import import_source
from runner.standalone.module_class import is_module_class

_NOT_USERS = (sysconfig.get_path("stdlib") + os.sep, str(Path(__file__).parents[1]) + os.sep)
_users_modules: dict[str, dict[str, ModuleType]] = {}  # what each source brought in


def load_kernel(job: Job, outline: Outline, adapter: Adapter | None = None) -> Kernel:
    ref = job.kernel
    if ref.error:
        raise UsageError(ref.error)
    with modules_of(ref):
        # The backend's package comes first, before a user's folder of the same name can take its place.
        package = importlib.import_module(job.backend.target.partition(".")[0])
        backend = load_backend(job.backend)
        toolchain = toolchain_of(job)
        if adapter and adapter.is_triton and backend.interprets:
            (toolchain := backend.toolchain).start(job.chip)
        with toolchain.as_device():
            if adapter:
                function = _adapted(adapter, _source(job))
            else:
                is_bundled, source = ref.builtin and not ref.is_reference, _source(job)
                module = importlib.import_module(source) if is_bundled else _import_users(source, package)
                function = find_function(str(ref.target), module)
            compiles = ref.is_reference and ref.name == "compiled"
            if is_module_class(function):
                fields, device = [*job.options, *outline.calling.arguments], _device_of(job)
                function = module_function(function, fields, job.shape.dtype, device=device, compiles=compiles)
            elif compiles:
                function = _compiled(function)
        return kernel_of(function, job, outline)


def kernel_of(function: Callable[..., Any], job: Job, outline: Outline) -> Kernel:
    """Fits a function that has been loaded to a problem."""
    # Where only the kernel's signature is asked for, the problem is not built, and no module need be.
    without_data = job.task == "plan" or not isinstance(outline, Problem)
    with AT_IMPORT.active():
        weights = match_weights(function, outline, job.options, without_data)
    return Kernel(function, job, outline, load_backend(job.backend).immutable, weights)


def adapter_of(job: Job, problem: Problem) -> Adapter | None:
    if job.kernel.error:  # its file cannot be read, as `load_kernel` will say
        return None
    return problem.benchmark.adapter(job, _device_of(job))


def _device_of(job: Job) -> str:
    return "cpu" if job.task == "plan" else load_backend(job.backend).device


def _adapted(adapter: Adapter, source: str) -> Callable[..., Any]:
    with _importing_users(source):
        function = adapter.function(**adapter.arguments)
    vars(function)["shape_matrix_traits"] = Traits(interpreted_on_host=adapter.is_triton)
    return function


def _compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    # After a few shapes of one function, torch would stop compiling without a word.
    torch.compiler.reset()
    return torch.compile(function, dynamic=False)


def load_baseline(baseline: Job, problem: Problem, beside: Job) -> Kernel:
    """Loads it beside another job's kernel. An old and a new version may each have a helper of the same name."""
    own, other = _source(beside), _source(baseline)
    hidden = _users_modules.get(own, {}) if Path(own).parent != Path(other).parent else {}
    search_path = list(sys.path)
    for name in hidden:
        sys.modules.pop(name, None)
    try:
        return load_kernel(baseline, problem, adapter_of(baseline, problem))
    finally:
        sys.modules.update(hidden)
        sys.path[:] = dict.fromkeys([*search_path, *sys.path])


def source_files(job: Job) -> tuple[str, ...]:
    """Lists the file of a kernel that has been loaded, and those of the user's that it imported."""
    source = _source(job)
    modules = [sys.modules.get(source), *_users_modules.get(source, {}).values()]
    return tuple(filter(None, (getattr(module, "__file__", None) for module in modules)))


def _source(job: Job) -> str:
    return str(job.kernel.target).rpartition(":")[0]


@cache
def _import_users(source: str, backend_package: ModuleType) -> ModuleType:
    for folder in (Path.cwd(), Path(source).parent):
        if (namesake := folder / backend_package.__name__).is_dir() and hasattr(backend_package, "__path__"):
            backend_package.__path__.append(str(namesake.absolute()))
    try:
        with _importing_users(source):
            return import_source(source)
    except ModuleNotFoundError as error:
        if error.name and not source.endswith(".py") and f"{source}.".startswith(f"{error.name}."):
            raise UsageError(f"no module named '{source}'. For a file, write path/to/file.py:function.") from error
        raise


@contextmanager
def _importing_users(source: str) -> Iterator[None]:
    """Notes the user's own modules that a source brings in."""
    before = set(sys.modules)
    with AT_IMPORT.active():
        yield
    new = {name: each for name, each in list(sys.modules.items()) if name not in before and is_users(each)}
    _users_modules.setdefault(source, {}).update(new)


def is_users(module: ModuleType) -> bool:
    file = vars(module).get("__file__") if isinstance(module, ModuleType) else None
    if not isinstance(file, str) or not os.path.isabs(file):
        return False
    return not file.startswith(_NOT_USERS) and not {"site-packages", "dist-packages"} & set(Path(file).parts)
