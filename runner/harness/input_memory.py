"""The memory of the master copy of the inputs, on one device or two.

Large inputs on the CPU are drawn straight into the kernel's buffers. A digest then stands in for a second copy.
"""

from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor

import torch
import xxhash
from torch import Tensor

from runner.harness.host_memory import raw_memory
from runner.numerics.bits import bits
from runner.ops.draw import Tensors, torch_dtype
from runner.opspec.tensors import Layout

# Below the first size a copy costs less than two digests. The second gives each thread some pieces to hash.
SMALLEST_LENT_BYTES, PIECE_BYTES = 2**26, 2**25


class InputMemory:
    def __init__(self, layout: Layout, device: str, copy_device: str) -> None:
        """Inputs are drawn on `device`, and go up to `copy_device` once for each set of values."""
        self.device, self._copy_device = device, copy_device
        self._memory = {
            each: {name: raw_memory(spec.nbytes, each) for name, spec in layout.inputs.items()}
            for each in {device, copy_device}
        }
        self._views: dict[tuple[Layout, str], Tensors] = {}
        self._current_on = {device}  # the devices whose copy has the current values
        self.lent: Tensors = {}  # the bytes of those inputs that lie in the kernel's own buffers
        self._digests: dict[str, list[bytes]] = {}

    def tensors(self, layout: Layout, device: str | None = None) -> Tensors:
        """Views the front of the memory as the layout's inputs."""
        device = device or self.device
        if (layout, device) not in self._views:
            self._views[layout, device] = {
                name: self._memory[device][name].view(torch_dtype(spec))[: spec.numel].view(spec.dims)
                for name, spec in layout.inputs.items()
            }
        return self._views[layout, device]

    def outdate_copy(self) -> None:
        self._current_on = {self.device}

    def copy_for_kernel(self, layout: Layout) -> Tensors:
        """Gives the current values on the kernel's device, if that has room for them."""
        copies = self.tensors(layout, self._copy_device)
        if self._copy_device not in self._current_on:
            self._current_on.add(self._copy_device)
            for name, tensor in self.tensors(layout).items():
                bits(copies[name]).copy_(bits(tensor))
        return copies

    def current_copies(self, layout: Layout, names: Iterable[str]) -> list[tuple[str, Tensor]]:
        """Lists each copy that has the current values. A small change is cheaper to make in both than to upload."""
        return [(name, self.tensors(layout, device)[name]) for name in names for device in self._current_on]

    def use_kernels_buffer(self, name: str, memory: Tensor) -> None:
        """Draws an input there from now on. Call it before the first draw."""
        self.lent[name] = self._memory["cpu"][name] = memory

    def note_digests(self) -> None:
        self._digests = {name: _digest_of(memory) for name, memory in self.lent.items()}

    def changed_since_digests(self) -> list[str]:
        return [name for name, memory in self.lent.items() if _digest_of(memory) != self._digests[name]]

    def take_back(self) -> None:
        """Moves the lent inputs into memory of our own."""
        for name, memory in self.lent.items():
            self._memory["cpu"][name] = raw_memory(len(memory), "cpu")
            self._memory["cpu"][name][: len(memory)] = memory
        self.lent, self._views = {}, {}


def _digest_of(memory: Tensor) -> list[bytes]:
    pieces = [piece.numpy() for piece in memory.split(PIECE_BYTES)]
    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        return list(pool.map(xxhash.xxh3_128_digest, pieces))
