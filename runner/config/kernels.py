"""From the names of a backend and a kernel to what a worker must import."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path

from runner.config.readers.files import existing_file
from runner.config.readers.library import Library
from runner.config.readers.op_description import mapping
from runner.config.readers.op_files import kernels_of_op, names_of_ops, read_extension
from runner.config.readers.problems.solutions import solution_kernel
from runner.config.readers.values import one_of
from runner.core.errors import UsageError, unknown
from runner.core.job import OF_REFERENCE, BackendRef, KernelRef
from runner.opspec.op import Op


@dataclass(frozen=True)
class BackendConfig:
    ref: BackendRef
    kernels: dict[str, dict[str, str]]  # op → name → module:function, the default first
    torch_device: str | None  # the type of torch's tensors on it, if that is not its name
    workloads: str | None  # the module that runs JAXBench workloads
    faulty_kernels: str  # the module with the kernels that `doctor` expects to be caught


class Catalogue:
    def __init__(self, library: Library) -> None:
        self._library = library

    @cached_property
    def backends(self) -> dict[str, BackendConfig]:
        return {name: _read_backend(name, self._library) for name in self._library.names("backend")}

    def backend(self, name: str) -> BackendConfig:
        return self.backends.get(name) or self.backends[one_of("backend", name, tuple(self.backends))]

    def folders_behind(self, backend: BackendConfig, op: str) -> list[Path]:
        """The config folders without which a job could not be run again."""
        files = [self._library.names("backend")[backend.ref.name], self._library.names("op").get(op)]
        return list(dict.fromkeys(folder for file in files if file and (folder := self._library.folder_of(file))))

    def kernel(self, given: object, backend: BackendConfig, op: Op | None) -> KernelRef:
        """A built-in that exists, but not for this backend and op, gets no target."""
        if isinstance(given, KernelRef):
            return given
        name = str(given)
        if name.lower().endswith(".json"):
            if op and not (op.problem and op.problem.format != "kernelbench"):
                raise UsageError(f"the kernel '{name}' is a solution, so its case must be a definition or a workload.")
            return solution_kernel(name)
        if name.endswith(".py") and op and op.problem:
            return _users_kernel(f"{name}:{op.problem.entry}")
        if ":" in name or name.endswith(".py"):
            return _users_kernel(name)
        # A case with its own reference may have the name of a bundled op, but not its kernels.
        own = backend.kernels.get(op.name, {}) if op and not (op.case_keys or op.samples or op.problem) else {}
        if op and op.reference:
            own = own | dict.fromkeys(OF_REFERENCE, op.reference)
        if name == "default":
            name = default_kernel(op, own)
        elif name not in own:
            everywhere = [
                each for config in self.backends.values() for names in config.kernels.values() for each in names
            ]
            if name not in (*everywhere, *OF_REFERENCE):
                raise unknown("kernel", name, ["default", *own, *everywhere])
        return KernelRef(name, own.get(name), builtin=True)


def default_kernel(op: Op | None, names: Iterable[str]) -> str:
    """The other kernels of a bundled op with a plain reference are libraries', which may be missing or wrong."""
    return "reference" if op and op.is_bundled and op.reference else next(iter(names), "default")


def _read_backend(name: str, library: Library) -> BackendConfig:
    _, path = library.find("backend", name)
    content = read_extension(library, path)
    if "." not in str(content.get("_target_")):
        raise UsageError(f"{path} must name the backend's class, as in _target_: my_module.MyClass")
    like = str(content.get("like", name))
    inherited = read_extension(library, library.find("backend", like)[1])
    # A backend's own kernels come first, and so are the defaults.
    tables = [content["kernels"], inherited["kernels"]]
    for op in names_of_ops(library):
        listed = kernels_of_op(library, op)
        tables += [{op: kernels} for wanted in (name, like) for backend, kernels in listed if backend == wanted]
    kernels: dict[str, dict[str, str]] = {}
    for op, own in (item for table in tables for item in table.items()):
        for kernel, target in own.items():
            kernels.setdefault(op, {}).setdefault(str(kernel), str(target))
    content = inherited | content
    return BackendConfig(
        BackendRef(
            name,
            content["_target_"],
            content.get("faults"),
            bool(content.get("on_cores")),
            content.get("visible_devices"),
            bool(content.get("exclusive") or (content.get("exclusive_with") and find_spec(content["exclusive_with"]))),
            like,
            tuple((str(key), str(value)) for key, value in mapping(content.get("plan_environment")).items()),
        ),
        kernels,
        content.get("torch_device"),
        content.get("workloads"),
        content.get("faulty_kernels", "backends.common.faulty_kernels"),
    )


def _users_kernel(name: str) -> KernelRef:
    source, _, function = name.rpartition(":")
    if not source or not all(part.isidentifier() for part in function.split(".")):
        raise UsageError(f"the kernel '{name}' must name a function, as in {source or name}:my_kernel.")
    if not source.endswith(".py"):
        if not all(part.isidentifier() for part in source.split(".")):
            raise UsageError(f"the kernel '{name}' is neither path/to/file.py:function nor package.module:function.")
        return KernelRef(name, name)
    path = existing_file("kernel file", Path(os.path.expanduser(source)))
    return KernelRef(name, f"{os.path.abspath(path)}:{function}")
