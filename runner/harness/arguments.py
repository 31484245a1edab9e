"""The tensors that a kernel is given, each in a guarded buffer: inputs, results, scratch and what `prepare` made."""

from collections.abc import Collection, Mapping
from typing import Any

import torch
from torch import Tensor

from runner.core.backend import Backend
from runner.core.checks import ALLOCATIONS, BROADCAST, PADDINGS, POISONS
from runner.harness import input_memory
from runner.harness.buffers import PAGE, allocate
from runner.harness.guarded_tensor import (
    CANARY,
    GuardedTensor,
    capacity,
    fill_bytes,
    poison_elements,
)
from runner.harness.input_set import InputSet
from runner.harness.master_inputs import MasterInputs
from runner.numerics.bits import bits
from runner.numerics.formats import ITEM_BYTES
from runner.ops.draw import Tensors, spec_of
from runner.opspec.tensors import TensorSpec, Window
from runner.standalone.allocations import FINITE_POISON, POISON

# What surrounds the values of one call, as check name → setting. With none, all of it is zeros.
#   guard_bands: None for all, or one (tensor, side)    guard_pages: the side    strides: the kind
#   reused_output: the earlier results                  nan_padding, huge_padding: None
#   poisoned_output: None, or "allocations"             those of a backward pass: see BackwardCall
Conditions = Mapping[str, Any]
SIDES = ("before", "after")


def strides_for(name: str, conditions: Conditions, inputs: InputSet) -> str | None:
    """Gives the kind of view that a tensor gets in a call. A module's weights are its own, and are no views."""
    kind = conditions.get("strides")
    is_plain = name in inputs.problem.calling.weights or (kind == BROADCAST and name not in inputs.broadcast)
    return None if is_plain else kind


class Arguments:
    def __init__(
        self, master: MasterInputs, backend: Backend, buffers: list[str], shared: Mapping[str, GuardedTensor]
    ) -> None:
        self.master, self.backend, self._buffers, layout = master, backend, buffers, master.problem.layout
        specs = layout.whole_inputs | {name: layout.whole_tensors[name] for name in buffers}
        self.tensors = {
            name: shared.get(name) or self._allocate(name, capacity(spec, layout.is_strided, salt), salt)
            for salt, (name, spec) in enumerate(specs.items())
        }
        self.poison = POISON if backend.has_nan else FINITE_POISON
        self.scratch_used = 0
        self.timing = False  # if so, scratch is handed out as it is
        self._conditions: Conditions = {}
        self._scratch: list[GuardedTensor] = []
        self._prepared: dict[str, GuardedTensor] = {}
        self._prepared_in_use: list[GuardedTensor] = []
        self._originals: list[Tensor] = []  # of those, as `prepare` may have passed their addresses on

    def lend_large_inputs(self, written: Collection[str]) -> None:
        """Has large inputs drawn straight into their buffers.

        Only those that fill whole pages stay at one address, wherever the guard page is.
        """
        problem, layout = self.master.problem, self.master.problem.layout
        if (
            not self.backend.shares_host_memory
            or self.backend.immutable
            or self.master.device != "cpu"
            or self.master.version
        ):
            return
        if (
            layout.is_strided
            or layout.windows
            or problem.calling.gradients
            or "inputs_unchanged" in self.master.terms.waived
        ):
            return
        for name, spec in layout.inputs.items():
            if spec.nbytes >= input_memory.SMALLEST_LENT_BYTES and not spec.nbytes % PAGE and name not in written:
                self.tensors[name].buffer.place(spec.nbytes, None)
                self.master.memory.use_kernels_buffer(name, self.tensors[name].buffer.window())

    @property
    def first(self) -> Tensor:
        return next(iter(self.tensors.values())).tensor

    def guarded(self) -> list[GuardedTensor]:
        return [*self.tensors.values(), *self._scratch[: self.scratch_used], *self._prepared_in_use]

    def poisons(self) -> list[str]:
        """Names the kinds of poison and guard that the last call has met."""
        found = [name for name in POISONS if name in self._conditions]
        if self.backend.immutable:  # its kernels get copies, with nothing around them
            found = [name for name in found if name != "guard_bands"]
        if self._conditions.get("poisoned_output"):
            found.append(ALLOCATIONS)
        return found

    def live(self, name: str) -> Tensor:
        """Gives the part of an input or a buffer that holds values."""
        return self.tensors[name].live

    def for_other_call(self, inputs: Tensors) -> dict[str, Any]:
        tensors = {name: each.clone().to(self.backend.device) for name, each in inputs.items()}
        tensors |= {name: torch.zeros_like(self.live(name)) for name in self._buffers}
        return {name: self.backend.to_kernel(each) for name, each in tensors.items()}

    def upload(self, conditions: Conditions, unchanged: bool) -> dict[str, Any]:
        """Starts a call. Gives the tensors and `scratch`."""
        self._conditions, self.scratch_used, self.timing = conditions, 0, False
        self._prepared_in_use, self._originals, inputs = [], [], self.master.current
        self.master.pad(next((check for check in PADDINGS if check in conditions), None))
        tensors, windows, memory = {}, inputs.problem.layout.windows, self.master.memory
        specs = inputs.problem.layout.whole_inputs
        # The guard band behind a smaller tensor would overwrite the rest of the master copy.
        if any(name not in specs or specs[name].nbytes != len(lent) for name, lent in memory.lent.items()):
            memory.take_back()
        for name, spec in specs.items():
            guarded = self.tensors[name]
            tensors[name] = self._arrange(
                guarded, spec, strides_for(name, conditions, inputs), self.poison, windows.get(name, ())
            )
            if name not in memory.lent or self.live(name).data_ptr() != memory.lent[name].data_ptr():
                values = guarded.stored(self.master.for_kernel(name))
                bits(guarded.live.data if unchanged else guarded.live).copy_(bits(values))
            elif not unchanged:
                torch.autograd.graph.increment_version(self.live(name))
        if "poisoned_output" in conditions:
            for name, unread in self.master.unread().items():
                poison_elements(self.live(name), unread, self.poison)
        memory.note_digests()
        for name in self._buffers:
            tensors[name] = self._arrange(
                self.tensors[name],
                inputs.whole_result_specs()[name],
                strides_for(name, conditions, inputs),
                CANARY,
                windows.get(name, ()),
            )
            if "reused_output" in conditions:
                self.live(name).copy_(conditions["reused_output"][name])
            else:
                fill_bytes(self.live(name), self.poison if "poisoned_output" in conditions else 0)
        return {name: self.backend.to_kernel(tensor) for name, tensor in tensors.items()} | {
            "scratch": self._take_scratch
        }

    def _arrange(
        self, guarded: GuardedTensor, spec: TensorSpec, strides: str | None, byte: int, window: Window = ()
    ) -> Tensor:
        poisoned = self._conditions.get("guard_bands", ())
        fills = {side: byte if poisoned in (None, (guarded.name, side)) else 0 for side in SIDES}
        return guarded.arrange(spec, strides, self._conditions.get("guard_pages"), fills, window)

    def guard_prepared(self, name: str, tensor: Tensor) -> Tensor:
        """Makes a copy between guards, if that is the same to the kernel."""
        like = self.first
        if type(tensor) is not type(like) or tensor.device != like.device or not self.backend.is_plain(tensor):
            return tensor
        if (spec := spec_of(tensor)).dtype not in ITEM_BYTES:
            return tensor
        if name not in self._prepared or self._prepared[name].buffer.capacity < tensor.nbytes:
            self._prepared[name] = self._allocate(f"{name} (from prepare)", tensor.nbytes)
        copy = self._arrange(self._prepared[name], spec, None, self.poison)
        bits(copy).copy_(bits(tensor))
        self._prepared_in_use.append(self._prepared[name])
        self._originals.append(tensor)
        self.note_regions()
        return copy

    def _take_scratch(self, nbytes: int, name: str | None = None) -> Tensor:
        """Hands out a workspace.

        The n-th request of each call gets the same memory, so that timing allocates nothing.
        """
        nbytes, index = int(nbytes), self.scratch_used
        if nbytes < 0:
            raise ValueError(f"scratch needs a byte count, not {nbytes}")
        self.scratch_used += 1
        fits = index < len(self._scratch) and self._scratch[index].buffer.capacity >= nbytes
        if fits and self.timing and self._scratch[index].tensor.numel() == nbytes:
            return self._scratch[index].tensor
        if not fits:
            self._scratch[index : index + 1] = [self._allocate(name or f"scratch buffer {index + 1}", nbytes)]
        tensor = self._arrange(self._scratch[index], TensorSpec((nbytes,), "uint8"), None, CANARY)
        fill_bytes(tensor, self.poison if "poisoned_output" in self._conditions else 0)
        self.note_regions()
        return tensor

    def _allocate(self, name: str, nbytes: int, salt: int = 0) -> GuardedTensor:
        has_guard_pages, is_zeroed = (
            "guard_pages" not in self.master.terms.waived,
            self.master.problem.layout.is_zero_filled,
        )
        return GuardedTensor(name, allocate(self.backend, nbytes, has_guard_pages, is_zeroed), salt)

    def note_regions(self) -> None:
        regions = [(each.name, *region) for each in self.guarded() if (region := each.buffer.region())]
        self.master.context.note(regions=regions)
