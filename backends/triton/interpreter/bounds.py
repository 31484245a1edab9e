"""Stops an access outside all tensors of a launch."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import torch

from backends.triton.arguments import named_tensors


class StrayAccess(Exception):
    """A kernel was about to use an address outside all of its tensors."""


class _Extent(NamedTuple):
    """The addresses of one argument, and of the storage that it is a view of."""

    name: str
    start: int
    end: int
    storage_start: int
    storage_end: int

    @classmethod
    def of(cls, name: str, tensor: torch.Tensor) -> "_Extent":
        storage, start = tensor.untyped_storage(), tensor.data_ptr()
        span = 1 + sum((size - 1) * step for size, step in zip(tensor.shape, tensor.stride(), strict=True))
        end = start + (span * tensor.element_size() if tensor.numel() else 0)
        return cls(name, start, end, storage.data_ptr(), storage.data_ptr() + storage.nbytes())


class Bounds:
    def __init__(self, arguments: Mapping[str, Any]) -> None:
        self._extents = [_Extent.of(name, tensor) for name, tensor in named_tensors(arguments)]
        self._knows_all = True

    def admit_pointers(self, addresses: Any) -> None:
        """Pointers from integers may lead to tensors that we do not know, and then no address can be called wrong."""
        self._knows_all = self._knows_all and not self._outside(addresses, 1).size

    def storage_of(self, verb: str, addresses: Any, lowest: int, highest: int, size: int) -> int:
        """Gives the start of the storage that holds all of these addresses, or 0 if there is no such one."""
        for each in self._extents:
            if each.storage_start <= lowest and highest + size <= each.storage_end:
                return each.storage_start
        if not self._knows_all or not self._extents or not (strays := self._outside(addresses, size)).size:
            return 0
        nearest = self._nearest(addresses)
        past, before = int(strays.max()) + size - nearest.end, nearest.start - int(strays.min())
        count, side = -(-max(past, before) // size), "past the end" if past > before else "before the start"
        raise StrayAccess(f"the kernel {verb} {count:,} element{'s' * (count != 1)} {side} of {nearest.name}")

    def element_at(self, address: int, size: int) -> str:
        for each in self._extents:
            if each.start <= address < each.end:
                return f"{each.name} + {(address - each.start) // size:,}"
        return "one address"

    def _nearest(self, addresses: Any) -> _Extent:
        return min(self._extents, key=lambda x: np.maximum(x.start - addresses, addresses - x.end + 1).clip(0).min())

    def _outside(self, addresses: Any, size: int) -> Any:
        for each in self._extents:
            addresses = addresses[(addresses < each.storage_start) | (addresses > each.storage_end - size)]
        return addresses
