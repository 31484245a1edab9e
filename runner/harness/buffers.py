"""Memory for one tensor, with a band on each side that shows stray reads and writes."""

import ctypes
import mmap
from collections.abc import Iterator

import torch
from torch import Tensor

from runner.core.backend import Backend
from runner.harness.host_memory import mapping
from runner.opspec.expressions import ceil_div

PAGE = mmap.PAGESIZE
BAND = max(PAGE, 2**14)
# Unreadable address space beyond the bands, wide enough to catch an index that is many rows out.
FAR = 2**26

_mprotect = ctypes.CDLL(None, use_errno=True).mprotect
_mprotect.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]


class Buffer:
    """[band][capacity][band] on any torch device. A tensor takes `start:end`; the rest surrounds it."""

    def __init__(self, capacity: int, raw: Tensor) -> None:
        self.capacity = capacity
        self.raw = raw
        self.start = self.end = BAND
        self.guarded = False

    def place(self, nbytes: int, guard: str | None) -> None:
        """Make room for a tensor. `guard` is the side that should touch an unreadable page, if any."""
        self.start, self.end = BAND, BAND + nbytes

    def window(self) -> Tensor:
        return self.raw[self.start : self.end]

    def surroundings(self) -> Iterator[tuple[str, Tensor]]:
        edge = BAND if self.guarded else 0
        yield "before", self.raw[edge : self.start]
        yield "after", self.raw[self.end : len(self.raw) - edge]

    def region(self) -> tuple[int, ...] | None:
        """The addresses at which the guards begin, the tensor starts and ends, and the guards end."""
        return None


class HostBuffer(Buffer):
    """A private mapping, whose bands can be made unreadable."""

    def __init__(self, capacity: int, far_guards: bool) -> None:
        capacity = ceil_div(capacity, PAGE) * PAGE
        size = capacity + 2 * BAND
        self._map = mapping(size + 2 * FAR, FAR + BAND, capacity)
        super().__init__(capacity, torch.frombuffer(self._map, dtype=torch.uint8, count=size, offset=FAR))
        self._address = self.raw.data_ptr()
        if far_guards:
            self._protect(-FAR, FAR, readable=False)
            self._protect(size, FAR, readable=False)

    def place(self, nbytes: int, guard: str | None) -> None:
        self.start = BAND + (self.capacity - nbytes if guard == "after" else 0)
        self.end = self.start + nbytes
        if self.guarded != bool(guard):
            self.guarded = bool(guard)
            for offset in (0, BAND + self.capacity):
                self._protect(offset, BAND, readable=not guard)

    def window(self) -> Tensor:
        # With a storage of its own, so that a kernel which copies whole storages meets no guard page.
        count = self.end - self.start
        if not count:
            return torch.empty(0, dtype=torch.uint8)
        return torch.frombuffer(self._map, dtype=torch.uint8, count=count, offset=FAR + self.start)

    def region(self) -> tuple[int, ...]:
        return tuple(self._address + offset for offset in (-FAR, self.start, self.end, len(self.raw) + FAR))

    def _protect(self, offset: int, size: int, readable: bool) -> None:
        if _mprotect(self._address + offset, size, mmap.PROT_READ | mmap.PROT_WRITE if readable else 0):
            raise OSError(ctypes.get_errno(), "mprotect failed")


def allocate(backend: Backend, capacity: int, far_guards: bool, zeroed: bool = False) -> Buffer:
    if backend.device == "cpu":
        return HostBuffer(capacity, far_guards)
    return Buffer(
        capacity,
        (torch.zeros if zeroed else torch.empty)(capacity + 2 * BAND, dtype=torch.uint8, device=backend.device),
    )


def holds_only(memory: Tensor, byte: int) -> bool:
    if not memory.numel():
        return True
    if memory.device.type != "cpu":
        return not (memory != byte).any()
    if memory.numel() <= 4 * BAND:
        return memory.numpy().tobytes() == bytes([byte]) * memory.numel()
    return all(int(end) == byte for end in torch.aminmax(memory))
