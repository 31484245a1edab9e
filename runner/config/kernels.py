"""From the names of a backend and a kernel to what a worker must import."""

import os
from dataclasses import dataclass
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Any

from msgspec import Struct

from runner.benchmarks.formats import solution_named
from runner.core.errors import UsageError, blaming, unknown
from runner.core.job import OF_REFERENCE, BackendRef, KernelRef
from runner.ops.files.op_files import kernels_of_op, names_of_ops, read_extension
from runner.opspec.op import Op
from runner.reading.files import existing_file
from runner.reading.library import Library
from runner.reading.structs import Text, as_struct, meaning
from runner.reading.values import one_of


class BackendKeys(Struct):
    _target_: Annotated[str, meaning("The class")]
    like: Annotated[Text, meaning("A backend whose kernels and keys it starts from")] = ""
    kernels: Annotated[Any, meaning("For each op, names with their `module:function`")] = None
    faults: Annotated[str | None, meaning("A module whose `decode(text)` gives a `Fault` or None")] = None
    visible_devices: Annotated[str | None, meaning("The variable that chooses a device")] = None
    runtime: Annotated[str | None, meaning("A module that is imported before any file of yours")] = None
    torch_device: Annotated[str | None, meaning("Its tensors' device type, if not its name")] = None
    on_cores: Annotated[bool, meaning("Whether it is the host's cores")] = False
    exclusive: Annotated[bool, meaning("Whether only one process can open it")] = False
    exclusive_with: Annotated[str | None, meaning("A module that makes it so, if it is installed")] = None
    plan_environment: Annotated[dict[str, Text], meaning("Variables that keep a plan from opening a device")] = {}
    workloads: Annotated[str | None, meaning("The module that runs JAXBench's workloads on it")] = None
    faulty_kernels: Annotated[str, meaning("The module with the kernels that `doctor` expects to be caught")] = (
        "backends.common.faulty_kernels"
    )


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
        """Lists the config folders without which a job could not be run again."""
        files = [self._library.names("backend")[backend.ref.name], self._library.names("op").get(op)]
        return list(dict.fromkeys(folder for file in files if file and (folder := self._library.folder_of(file))))

    def kernel(self, given: object, backend: BackendConfig, op: Op | None) -> KernelRef:
        """A built-in that exists, but not for this backend and op, gets no target."""
        if isinstance(given, KernelRef):
            return given
        name = solution_named(str(given), op)
        if isinstance(name, KernelRef):
            return name
        if ":" in name or name.endswith(".py"):
            return _users_kernel(name)
        own = backend.kernels.get(op.name, {}) if op and op.code.takes_listed_kernels else {}
        own = own | op.code.own_kernels() if op else own
        if name == "default":
            name = op.code.default_kernel(own) if op else name
        elif name not in own:
            everywhere = [
                each for config in self.backends.values() for names in config.kernels.values() for each in names
            ]
            if name not in (*everywhere, *OF_REFERENCE):
                raise unknown("kernel", name, ["default", *own, *everywhere])
        return KernelRef(name, own.get(name), builtin=True)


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
    with blaming(path):
        keys = as_struct(BackendKeys, inherited | content)
    is_exclusive = keys.exclusive or bool(keys.exclusive_with and find_spec(keys.exclusive_with))
    environment = tuple((key, str(value)) for key, value in keys.plan_environment.items())
    ref = BackendRef(
        name=name,
        target=keys._target_,
        faults=keys.faults,
        on_cores=keys.on_cores,
        visible_devices=keys.visible_devices,
        exclusive=is_exclusive,
        like=like,
        plan_environment=environment,
        inherited_visible_devices=inherited.get("visible_devices"),
        runtime=keys.runtime,
    )
    return BackendConfig(ref, kernels, keys.torch_device, keys.workloads, keys.faulty_kernels)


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
