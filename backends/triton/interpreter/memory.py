"""Sees each load, store and atomic operation of a launch, for the checks of bounds and of races."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
from triton.runtime import interpreter

from backends.triton.interpreter.bounds import Bounds
from backends.triton.interpreter.programs import Programs
from backends.triton.interpreter.races import Access, AccessLog, Kind
from backends.triton.interpreter.syntax import current_line
from backends.triton.patching import around

_watches: list["MemoryWatch"] = []


class MemoryWatch:
    def __init__(self, arguments: Mapping[str, Any], programs: Programs, finds_races: bool) -> None:
        self.bounds, self.programs = Bounds(arguments), programs
        self.log = AccessLog() if finds_races else None

    @contextmanager
    def active(self) -> Iterator[None]:
        _watches.append(self)
        try:
            yield
        finally:
            _watches.pop()

    def race(self) -> str | None:
        if not self.log or not (race := self.log.first_race()):
            return None
        first, second = (f"program {self._name(each.program)} {each.kind.value}" for each in race[:2])
        element = self.bounds.element_at(race.address, race.first.size)
        return f"{first} {element} at {race.first.line}, {second} it at {race.second.line}, and nothing orders them"

    def _name(self, program: int) -> str:
        axes = max(axis for axis, size in enumerate(self.programs.grid) if size > 1) + 1
        index = self.programs.index_of(program)[:axes]
        return str(index if axes > 1 else index[0])

    def see(self, kind: Kind, pointers: Any, mask: Any, values: Any = None) -> Access | None:
        """Call it before the access. A plain store gives its `values`."""
        addresses, size = pointers.data.view(np.int64), max(1, pointers.get_element_ty().primitive_bitwidth // 8)
        lanes = np.ones(addresses.shape, bool) if mask is None else np.asarray(mask.data, bool)
        if not (addresses := addresses[lanes]).size:
            return None
        lowest, highest = int(addresses.min()), int(addresses.max())
        verb = "read" if kind is Kind.READ else "wrote" if kind is Kind.WRITE else "atomically wrote"
        storage = self.bounds.storage_of(verb, addresses, lowest, highest, size)
        if not self.log:
            return None
        parts = {kind: addresses}
        if values is not None:
            new = np.broadcast_to(values.data, lanes.shape)[lanes].view(f"u{size}")
            is_same = interpreter._interpreter.load(addresses.view(np.uint64), lanes[lanes], new, new.dtype) == new
            if is_same.any():
                parts = {Kind.WRITE: addresses[~is_same], Kind.REWRITE: addresses[is_same]}
        line, access = current_line(), None
        for own_kind, own in parts.items():
            if own.size:
                access = Access(own_kind, self.programs.current, line, own, lowest, highest, size)
                self.log.add(storage, access)
        return access


class _Found(interpreter.TensorHandle):  # type: ignore[misc]
    """The result of an atomic operation, which orders programs only if the kernel uses it."""

    def __init__(self, handle: Any, on_use: Callable[[], None]) -> None:
        self._data, self._on_use, self.dtype, self.attr = handle.data, [on_use], handle.dtype, handle.attr

    @property
    def data(self) -> Any:
        if self._on_use:
            self._on_use.pop()()
        return self._data


def _synchronising(handle: Any, access: Access | None, semantics: str) -> Any:
    programs = _watches[-1].programs
    if access:
        access.releases = "RELEASE" in semantics

    def on_use() -> None:
        programs.note_poll(handle.data.tobytes())
        if access:
            access.acquires = "ACQUIRE" in semantics

    return _Found(handle, on_use)


def patch_memory() -> None:
    builder = interpreter.InterpreterBuilder

    @around(builder, "create_int_to_ptr")
    def to_pointer(old: Any, self: Any, addresses: Any, dtype: Any) -> Any:
        _watches[-1].bounds.admit_pointers(addresses.data.astype(np.int64).ravel())
        return old(self, addresses, dtype)

    @around(builder, "create_masked_load")
    def load(old: Any, self: Any, pointers: Any, mask: Any, *args: Any, **kwargs: Any) -> Any:
        access, result = _watches[-1].see(Kind.READ, pointers, mask), old(self, pointers, mask, *args, **kwargs)
        if not args or args[-1] is not True:  # the last argument says whether it is volatile
            return result
        if access:
            access.kind = Kind.POLL
        return _synchronising(result, access, "ACQUIRE")

    @around(builder, "create_masked_store")
    def store(old: Any, self: Any, pointers: Any, values: Any, mask: Any, *args: Any, **kwargs: Any) -> Any:
        _watches[-1].see(Kind.WRITE, pointers, mask, values)
        return old(self, pointers, values, mask, *args, **kwargs)

    @around(builder, "create_atomic_store")
    def atomic_store(old: Any, self: Any, pointers: Any, values: Any, mask: Any, semantics: Any, scope: Any) -> None:
        _synchronising(values, _watches[-1].see(Kind.ATOMIC, pointers, mask), semantics.name)
        interpreter._interpreter.store(pointers.data, values.data, mask.data)

    @around(builder, "create_atomic_rmw")
    def update(old: Any, self: Any, operation: Any, pointers: Any, values: Any, mask: Any, *how: Any) -> Any:
        access = _watches[-1].see(Kind.ATOMIC, pointers, mask)
        return _synchronising(old(self, operation, pointers, values, mask, *how), access, how[0].name)

    @around(builder, "create_atomic_cas")
    def swap(old: Any, self: Any, pointers: Any, expected: Any, values: Any, *how: Any) -> Any:
        access = _watches[-1].see(Kind.POLL, pointers, None)
        return _synchronising(old(self, pointers, expected, values, *how), access, how[0].name)
