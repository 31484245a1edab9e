"""One argument of a kernel: a tensor laid out in a guarded buffer."""

import ctypes
import math
from dataclasses import dataclass

import torch
from torch import Tensor

from runner.core.checks import BROADCAST, STRIDES
from runner.harness.buffers import Buffer, holds_only
from runner.numerics.bits import INTEGERS, bits
from runner.ops.draw import torch_dtype
from runner.opspec.tensors import TensorSpec, Window

# Around what a kernel writes: a tiny number, because adding to NaN would leave no mark.
CANARY = 0xA5
BYTES_AT_A_TIME = 2**28
FIRST_ROW: Window = ((0, 1),)

_memcmp = ctypes.CDLL(None).memcmp  # a tenth of the time that torch takes for a small tensor
_memcmp.argtypes = [ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t]


def fill_bytes(tensor: Tensor, byte: int) -> None:
    bits(tensor).fill_(_repeated(byte, tensor))


def poison_elements(tensor: Tensor, mask: Tensor, byte: int) -> None:
    """`mask` is over the tensor's leading axes."""
    mask = mask.to(tensor.device).reshape([*mask.shape, *[1] * (tensor.dim() - mask.dim())])
    bits(tensor).masked_fill_(mask, _repeated(byte, tensor))


def _repeated(byte: int, tensor: Tensor) -> int:
    return int.from_bytes([byte] * tensor.element_size(), "little", signed=True)


def live_part(tensor: Tensor, window: Window) -> Tensor:
    return tensor[tuple(slice(*ends) for ends in window)] if window else tensor


def strides_of(dims: tuple[int, ...], strides: str | None, salt: int) -> tuple[tuple[int, ...], int]:
    """Gives the strides of a view, and the elements that it spans. `salt` makes two tensors differ."""
    order, step, gap = list(range(len(dims))), 1, 0
    if strides == "swapped" and len(dims) > 1:
        first = max(0, len(dims) - 3)
        order[first : first + 2] = first + 1, first
    elif strides == "permuted":
        turn = 1 + salt % max(1, len(dims) - 1)
        order = order[turn:] + order[:turn]
    elif strides == "stepped":
        step = 2
    elif strides == "padded":
        gap = 8 * (1 + salt)
    result = [0] * len(dims)
    for axis in reversed(order):
        result[axis] = step
        step, gap = step * max(1, dims[axis]) + gap, 0
    if strides == BROADCAST:
        result[0] = 0
    span = offset_of(strides) + 1 + sum((size - 1) * stride for size, stride in zip(dims, result, strict=True))
    return tuple(result), span if math.prod(dims) else 0


def offset_of(strides: str | None) -> int:
    """Counts the elements before the first of a view."""
    return int(strides == "unaligned")


def capacity(spec: TensorSpec, strided: bool, salt: int) -> int:
    spans = [strides_of(spec.dims, strides, salt)[1] for strides in (None, *(STRIDES if strided else ()))]
    return max(spans) * torch_dtype(spec).itemsize


@dataclass
class GuardedTensor:
    name: str
    buffer: Buffer
    salt: int = 0

    def __post_init__(self) -> None:
        self._placement: object = None
        self._fills: dict[str, int] = {}

    def arrange(
        self, spec: TensorSpec, strides: str | None, guard: str | None, fills: dict[str, int], window: Window = ()
    ) -> Tensor:
        """The tensor, with the given byte on each side. `live` is its `window`, and the rest is never touched.

        It stays the same object, as a weight does in real use, unless the kernel has put it under autograd.
        """
        if self._placement != (spec, strides, guard, window) or self._is_tracked():
            self._placement, self._fills = (spec, strides, guard, window), {}
            steps, span = strides_of(spec.dims, strides, self.salt)
            dtype = torch_dtype(spec)
            self.buffer.place(span * dtype.itemsize, guard)
            self._window = self.buffer.window()
            self._flat = self._window.view(dtype) if span else self._window.new_empty(0, dtype=dtype)
            self.tensor = self._flat[offset_of(strides) :].as_strided(spec.dims, steps).detach()
            self._part = FIRST_ROW if strides == BROADCAST else ()
            self.live = live_part(self.tensor.detach(), window or self._part)
            self._form = self._current_form()
            self._sides = dict(self.buffer.surroundings())
        if self._fills != fills:
            self._fills = fills
            for side, memory in self._sides.items():
                memory.fill_(fills[side])
        if self._has_gaps():
            self._window.fill_(fills["after"])
        return self.tensor

    def stored(self, values: Tensor) -> Tensor:
        """Gives as much of an input's values as its memory holds."""
        return live_part(values, self._part)

    def reshaped(self) -> bool:
        """Whether the kernel changed the tensor's sizes, strides or address."""
        if self._current_form() == self._form:
            return False
        self._placement = None
        return True

    def differs_from(self, original: Tensor) -> bool:
        if not (original := self.stored(original)).numel():
            return False
        if self._has_gaps() or not (self.tensor.is_contiguous() and self.live.is_contiguous()):
            return not torch.equal(bits(self.live.to(original.device)), bits(original))
        if original.is_cpu and self.live.is_cpu and original.is_contiguous() and original.nbytes <= BYTES_AT_A_TIME:
            return bool(_memcmp(self.live.data_ptr(), original.data_ptr(), original.nbytes))
        word = INTEGERS[math.gcd(original.nbytes, self.tensor.nbytes, 8)]
        start = (self.live.storage_offset() - self.tensor.storage_offset()) * original.element_size()
        ours, theirs = self._window[start : start + original.nbytes], original.view(-1).view(torch.uint8)
        parts = zip(ours.split(BYTES_AT_A_TIME), theirs.split(BYTES_AT_A_TIME), strict=True)
        return not all(torch.equal(part.to(original.device).view(word), wanted.view(word)) for part, wanted in parts)

    def stray_write(self) -> str | None:
        """Where the kernel wrote outside the tensor. A view with gaps loses its contents to this check."""
        found = None
        for side, place in (("before", "before the start of"), ("after", "after the end of")):
            if not holds_only(self._sides[side], self._fills[side]):
                found = f"{place} {self.name}"
        if not found and self._has_gaps():
            fill_bytes(self.live, self._fills["after"])
            if not holds_only(self._window, self._fills["after"]):
                found = f"between the elements of {self.name}"
        if found:
            self._fills = {}
        return found

    def _is_tracked(self) -> bool:
        return self.tensor.requires_grad or self.tensor.grad is not None

    def _has_gaps(self) -> bool:
        return self._flat.numel() > self.tensor.numel()

    def _current_form(self) -> object:
        return self.tensor.shape, self.tensor.stride(), self.tensor.data_ptr()
