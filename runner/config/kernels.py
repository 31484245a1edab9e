"""From the names of a backend and a kernel to what a worker must import."""

import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from runner.config.library import Library, missing_file, read_yaml
from runner.errors import UsageError, unknown
from runner.job import BackendRef, KernelRef


@dataclass(frozen=True)
class BackendConfig:
    ref: BackendRef
    kernels: dict[str, dict[str, str]]  # op → name → module:function, the default first
    workloads: str | None  # the module that runs JAXBench workloads


class Catalogue:
    def __init__(self, library: Library) -> None:
        self._library = library

    @cached_property
    def backends(self) -> dict[str, BackendConfig]:
        return {name: _read_backend(name, self._library) for name in self._library.names("backend")}

    def backend(self, name: str) -> BackendConfig:
        if name not in self.backends:
            raise unknown("backend", name, self.backends)
        return self.backends[name]

    def kernel(self, name: str, backend: BackendConfig, op: str) -> KernelRef:
        """A built-in that exists, but not for this backend and op, gets no target."""
        if ":" in name or name.endswith(".py"):
            return _users_kernel(name)
        own = backend.kernels.get(op, {})
        if name == "default":
            name = next(iter(own), name)
        elif name not in own:
            everywhere = [
                each for config in self.backends.values() for names in config.kernels.values() for each in names
            ]
            if name not in everywhere:
                raise unknown("kernel", name, ["default", *own, *everywhere])
        return KernelRef(name, own.get(name), builtin=True)


def _read_backend(name: str, library: Library) -> BackendConfig:
    _, path = library.find("backend", name)
    content = read_yaml(path)
    if not isinstance(content, dict) or not isinstance(content.get("_target_"), str):
        raise UsageError(f"{path} must name the backend's class as _target_.")
    if "like" in content:
        content = read_yaml(library.find("backend", str(content["like"]))[1]) | content
    return BackendConfig(
        BackendRef(
            name,
            content["_target_"],
            content.get("faults"),
            bool(content.get("on_cores")),
            content.get("visible_devices"),
            bool(content.get("exclusive")),
        ),
        content.get("kernels") or {},
        content.get("workloads"),
    )


def _users_kernel(name: str) -> KernelRef:
    source, _, function = name.rpartition(":")
    if not source or not function.isidentifier():
        raise UsageError(f"the kernel '{name}' must name a function, as in {source or name}:my_kernel.")
    if not source.endswith(".py"):
        if not all(part.isidentifier() for part in source.split(".")):
            raise UsageError(f"the kernel '{name}' is neither path/to/file.py:function nor package.module:function.")
        return KernelRef(name, name)
    path = Path(os.path.expanduser(source))
    if not os.path.isfile(path):
        raise missing_file("kernel file", path)
    return KernelRef(name, f"{os.path.abspath(path)}:{function}")
