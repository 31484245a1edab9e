"""Sets a kernel's arguments up under given conditions, calls it, and checks the rules of the call."""

from collections.abc import Callable, Mapping
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import partial
from time import monotonic
from typing import Any

import torch
from torch import Tensor

from runner.core.allocations import poisoned_allocations
from runner.core.backend import Backend
from runner.core.backward_call import BackwardCall, Passes
from runner.core.errors import RuleBroken
from runner.core.job import Job
from runner.core.kernel import Kernel, offered_by
from runner.core.process_state import AT_IMPORT, UserState
from runner.harness.buffers import allocate
from runner.harness.guarded_tensor import CANARY, POISON, GuardedTensor, capacity, fill_bytes, live_part
from runner.harness.results import checked, overwrote, store_fault, with_zero_gradients
from runner.inputs.draw import Tensors, bits
from runner.inputs.host_inputs import HostInputs
from runner.inputs.plain_reference import spec_of
from runner.numerics.formats import ITEM_BYTES
from runner.opspec.shape import TensorSpec, Window
from runner.opspec.windowed_shape import WindowedShape

# What surrounds the values of one call, as check name → setting. With none, all of it is zeros.
#   guard_bands: None for all, or one (tensor, side)    guard_pages: the side    strides: the kind
#   reused_output: the earlier results                  nan_padding, huge_padding: None
#   poisoned_output: None, or "allocations"             those of a backward pass: see BackwardCall
Conditions = Mapping[str, Any]
SIDES = ("before", "after")
PADDINGS = ("nan_padding", "huge_padding")


@dataclass
class Outcome:
    results: Tensors  # copies on the host
    broken_rules: dict[str, str] = field(default_factory=dict)  # check name → what happened


class KernelHarness:
    def __init__(
        self,
        host: HostInputs,
        backend: Backend,
        kernel: Kernel,
        job: Job,
        shared: Mapping[str, GuardedTensor] | None = None,
    ) -> None:
        self.host, self.backend, self.kernel, self.job = host, backend, kernel, job
        self._options = offered_by(job)
        shape = host.job.shape
        specs = shape.presented() | {name: shape.presented_outputs()[name] for name in self.kernel.buffers}
        self._arguments = {
            name: (shared or {}).get(name) or self._allocate(name, capacity(spec, shape.strided, salt), salt)
            for salt, (name, spec) in enumerate(specs.items())
        }
        self.state = UserState(None if job.kernel.builtin and not job.kernel.is_reference else AT_IMPORT)
        self._prepared: dict[str, GuardedTensor] = {}
        self._prepared_in_use: list[GuardedTensor] = []
        self._originals: list[Tensor] = []  # of those, as `prepare` may have passed their addresses on
        self._scratch: list[GuardedTensor] = []
        self._scratch_used = 0
        self._conditions: Conditions = {}
        self._timing = False
        self.other_inputs: Tensors = {}  # on the host, for a second call between the two passes
        self._both_passes = BackwardCall(kernel, backend.vjp) if shape.gradients else None
        self.last_call: dict[str, Any] = {}  # enough to make it again
        self.first_call_s = self.slowest_call_s = 0.0

    def for_baseline(self, kernel: Kernel) -> "KernelHarness":
        """It reads the very same input tensors, unless either kernel may write to them."""
        baseline = self.job.against
        assert baseline is not None
        may_write = "inputs_unchanged" in (*self.job.skip_checks, *kernel.traits.waives)
        own = {*self.kernel.buffers, *self.kernel.convention.clobbers, *kernel.convention.clobbers}
        shared = {name: each for name, each in self._arguments.items() if name not in own and not may_write}
        return KernelHarness(self.host, self.backend, kernel, baseline, shared)

    def call(self, conditions: Conditions, check: str, rules: bool = True) -> Outcome:
        """Call the kernel once on the host's values. `check` is the one that a crash would be reported under."""
        offered = self._offer(conditions, check)
        try:
            with self.state.active():
                call = self._bound(offered, timing=False)
                start = monotonic()
                with poisoned_allocations() if conditions.get("poisoned_output") else nullcontext():
                    returned = call()
                self.backend.synchronize()
        except Exception as error:
            config = self.config_in_use()
            if stray := self.backend.stray_access(error):
                raise RuleBroken("guard_bands", f"{stray}, {config}" if config else stray) from error
            if config:
                self.host.context.note(doing=f"in the kernel, {config}, during the {check} check")
            raise
        seconds = monotonic() - start
        self.first_call_s, self.slowest_call_s = self.first_call_s or seconds, max(self.slowest_call_s, seconds)
        return self.collect(returned, rules)

    def run(self, call: Callable[[], Any]) -> Any:
        """Under the process-wide settings that the kernel has made."""
        with self.state.active():
            return call()

    def config_in_use(self) -> str:
        configs = self.backend.configs_used() if self.backend.config_count() > 1 else ""
        return configs and f"with the autotune config {configs}"

    def bind(self, unchanged: bool = False) -> Callable[[], Any]:
        """For timing: upload and prepare. What is returned runs only the forward pass, and is for `run`.

        With `unchanged`, the values are those of the call before, and torch is not told of their upload.
        """
        offered = self._offer({}, "timed_output", unchanged)
        with self.state.active():
            return self._bound(offered, timing=True)

    def _bound(self, offered: dict[str, Any], timing: bool) -> Callable[[], Any]:
        conditions = self._conditions
        if self._both_passes and not timing and "no_grad" not in conditions:
            other = self._other_call() if "shared_state" in conditions else None
            return partial(self._both_passes, offered, conditions, other)
        arguments = self.kernel.arguments(offered, None if timing or self.backend.immutable else self._guard_prepared)
        if self.kernel.prepare:
            self.backend.synchronize()
        updates = self.kernel.updates
        call = self.backend.bind(self.kernel.main.function, arguments, updates[0] if len(updates) == 1 else None)
        self._timing = timing
        if "scratch" not in self.kernel.main.names:
            return call
        kept = self._scratch_used

        def call_with_same_scratch() -> Any:
            self._scratch_used = kept
            return call()

        return call_with_same_scratch

    def bind_backward(self) -> Callable[[], Callable[[], Passes]]:
        """For timing. What is returned runs the forward pass, and gives a function that runs the backward pass."""
        offered = self._offer({}, "timed_output")

        def forward() -> Callable[[], Passes]:
            assert self._both_passes
            self._scratch_used = 0
            backward = self._both_passes.forward(offered)[1]
            self._timing = True
            return lambda: Passes(backward())

        return forward

    def results_of(self, returned: Any) -> dict[str, Any]:
        if isinstance(returned, Passes):
            return with_zero_gradients(
                self.backend.from_kernel(returned.results), self.host.current, self.backend.device
            )
        tensors = {name: each.tensor for name, each in self._arguments.items()}
        return self.kernel.named_results(self.backend.from_kernel(returned), tensors)

    def collect(self, returned: Any, rules: bool = True) -> Outcome:
        self.backend.synchronize()
        inputs, like = self.host.current, next(iter(self._arguments.values())).tensor
        windows, specs = inputs.shape.windows(), inputs.presented_results()
        found = {
            name: checked(name, value, specs[name], like, self.backend.narrows)
            for name, value in self.results_of(returned).items()
        }
        found |= {name: live_part(found[name], windows[name]) for name in windows.keys() & found.keys()}
        self.host.context.note(doing="while judging the result", check=None)
        stores = self.host.definition.stores(inputs.shape, self.host.tensors)
        outcome = Outcome({name: _copy_to_host(tensor) for name, tensor in found.items() if name not in stores})
        for name in stores.keys() & found.keys():
            if fault := store_fault(name, found[name].cpu(), self.host.tensors[name], stores[name]):
                outcome.broken_rules["cache_update"] = fault
        if isinstance(returned, Passes) and returned.overwritten:
            outcome.broken_rules["saved_tensors"] = f"the backward pass overwrote {returned.overwritten}"
        for each in self.guarded():
            is_read_only = (
                each.name in self.host.tensors
                and each.name not in self.kernel.updates + self.kernel.convention.clobbers
            )
            if each.reshaped():
                outcome.broken_rules["inputs_unchanged"] = f"the kernel reshaped {each.name} in place"
            elif rules and is_read_only and each.differs_from(self.host.presented(each.name)):
                outcome.broken_rules["inputs_unchanged"] = overwrote(each.name, inputs.shape)
            elif stray := each.stray_write():
                outcome.broken_rules["guard_bands"] = f"the kernel wrote {stray}"
        return outcome

    def guarded(self) -> list[GuardedTensor]:
        return [*self._arguments.values(), *self._scratch[: self._scratch_used], *self._prepared_in_use]

    def live(self, name: str) -> Tensor:
        """The part of an input or a buffer that holds values."""
        return self._arguments[name].live

    def _offer(self, conditions: Conditions, check: str, unchanged: bool = False) -> dict[str, Any]:
        self._conditions, self._scratch_used, self._timing = conditions, 0, False
        self._prepared_in_use, self._originals = [], []
        self.backend.use_config(int(conditions.get("autotune", 0)))
        settings = self.host.current.shape.settings()
        offered = self._options | settings | self._upload(unchanged) | {"scratch": self._take_scratch}
        self.backend.synchronize()
        self._note_call(check)
        return offered

    def _other_call(self) -> dict[str, Any]:
        tensors = {name: each.clone().to(self.backend.device) for name, each in self.other_inputs.items()}
        tensors |= {name: torch.zeros_like(self.live(name)) for name in self.kernel.buffers}
        return {name: self.backend.to_kernel(each) for name, each in tensors.items()}

    def _upload(self, unchanged: bool) -> dict[str, Any]:
        conditions, inputs = self._conditions, self.host.current
        self.host.pad(next((check for check in PADDINGS if check in conditions), None))
        tensors, windows = {}, inputs.shape.windows()
        for name, spec in inputs.shape.presented().items():
            tensors[name] = self._arrange(
                self._arguments[name], spec, conditions.get("strides"), POISON, windows.get(name, ())
            )
            bits(self.live(name).data if unchanged else self.live(name)).copy_(bits(self.host.presented(name)))
        for name in self.kernel.buffers:
            tensors[name] = self._arrange(
                self._arguments[name],
                inputs.presented_results()[name],
                conditions.get("strides"),
                CANARY,
                windows.get(name, ()),
            )
            if "reused_output" in conditions:
                self.live(name).copy_(conditions["reused_output"][name])
            else:
                fill_bytes(self.live(name), POISON if "poisoned_output" in conditions else 0)
        return {name: self.backend.to_kernel(tensor) for name, tensor in tensors.items()}

    def _arrange(
        self, guarded: GuardedTensor, spec: TensorSpec, strides: str | None, byte: int, window: Window = ()
    ) -> Tensor:
        poisoned = self._conditions.get("guard_bands", ())
        fills = {side: byte if poisoned in (None, (guarded.name, side)) else 0 for side in SIDES}
        return guarded.arrange(spec, strides, self._conditions.get("guard_pages"), fills, window)

    def _guard_prepared(self, name: str, tensor: Tensor) -> Tensor:
        """A copy between guards, if that is the same to the kernel."""
        like = next(iter(self._arguments.values())).tensor
        if type(tensor) is not type(like) or tensor.device != like.device or not self.backend.is_plain(tensor):
            return tensor
        if (spec := spec_of(tensor)).dtype not in ITEM_BYTES:
            return tensor
        if name not in self._prepared or self._prepared[name].buffer.capacity < tensor.nbytes:
            self._prepared[name] = self._allocate(f"{name} (from prepare)", tensor.nbytes)
        copy = self._arrange(self._prepared[name], spec, None, POISON)
        bits(copy).copy_(bits(tensor))
        self._prepared_in_use.append(self._prepared[name])
        self._originals.append(tensor)
        self._note_regions()
        return copy

    def _take_scratch(self, nbytes: int, name: str | None = None) -> Tensor:
        """A workspace. The n-th request of each call gets the same memory, so that timing allocates nothing."""
        nbytes, index = int(nbytes), self._scratch_used
        if nbytes < 0:
            raise ValueError(f"scratch needs a byte count, not {nbytes}")
        self._scratch_used += 1
        fits = index < len(self._scratch) and self._scratch[index].buffer.capacity >= nbytes
        if fits and self._timing and self._scratch[index].tensor.numel() == nbytes:
            return self._scratch[index].tensor
        if not fits:
            self._scratch[index : index + 1] = [self._allocate(name or f"scratch buffer {index + 1}", nbytes)]
        tensor = self._arrange(self._scratch[index], TensorSpec((nbytes,), "uint8"), None, CANARY)
        fill_bytes(tensor, POISON if "poisoned_output" in self._conditions else 0)
        self._note_regions()
        return tensor

    def _allocate(self, name: str, nbytes: int, salt: int = 0) -> GuardedTensor:
        job = self.host.job
        buffer = allocate(
            self.backend, nbytes, "guard_pages" not in job.skip_checks, isinstance(job.shape, WindowedShape)
        )
        return GuardedTensor(name, buffer, salt)

    def _note_call(self, check: str) -> None:
        inputs, before = self.host.current.recipe(), self.last_call
        self.last_call = {
            "inputs": inputs,
            "earlier_inputs": before.get("earlier_inputs" if before.get("inputs") == inputs else "inputs"),
            "conditions": {name: each if isinstance(each, str) else None for name, each in self._conditions.items()},
        }
        doing = f"in the kernel, during the {check} check"
        self.host.context.note(doing=doing, check=check, call=self.last_call, since=monotonic())
        self._note_regions()

    def _note_regions(self) -> None:
        regions = [(each.name, *region) for each in self.guarded() if (region := each.buffer.region())]
        self.host.context.note(regions=regions)


def _copy_to_host(tensor: Tensor) -> Tensor:
    return torch.empty(tensor.shape, dtype=tensor.dtype).copy_(tensor)
