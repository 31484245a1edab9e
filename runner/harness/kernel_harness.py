"""Sets a kernel's arguments up under given conditions, calls it, and checks the rules of the call."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from time import monotonic
from typing import Any

from torch import Tensor

from runner.core.backend import Backend
from runner.core.job import Job
from runner.core.kernel import Kernel, offered_by
from runner.harness.buffers import allocate
from runner.harness.guarded_tensor import CANARY, POISON, GuardedTensor, capacity, fill_bytes
from runner.harness.results import host_results, update_fault
from runner.inputs.draw import bits
from runner.inputs.host_inputs import HostInputs
from runner.opspec.shape import TensorSpec

# What surrounds the values of one call, as check name → setting. With none, all of it is zeros.
#   guard_bands: None for all, or one (tensor, side)    guard_pages: the side    strides: the kind
#   reused_output: the earlier result                   poisoned_output, nan_padding, huge_padding: None
Conditions = Mapping[str, Any]
SIDES = ("before", "after")


@dataclass
class Outcome:
    results: dict[str, Tensor]  # copies on the host
    broken_rules: dict[str, str] = field(default_factory=dict)  # check name → what happened


class KernelHarness:
    def __init__(
        self,
        host_inputs: HostInputs,
        backend: Backend,
        kernel: Kernel,
        job: Job,
        shared: Mapping[str, GuardedTensor] | None = None,
    ) -> None:
        self.host_inputs, self.backend, self.kernel, self.job = host_inputs, backend, kernel, job
        self._options = offered_by(job)
        shape = host_inputs.job.shape
        specs = shape.presented() | ({"out": shape.outputs()["out"]} if "out" in kernel.names else {})
        self._slots = {
            name: (shared or {}).get(name) or self._new_slot(name, capacity(spec, shape.strided, salt), salt)
            for salt, (name, spec) in enumerate(specs.items())
        }
        self._scratch: list[GuardedTensor] = []
        self._scratch_used = 0
        self._conditions: Conditions = {}
        self._timing = False
        self.last_call: dict[str, Any] = {}  # enough to make it again
        self.first_call_s = self.slowest_call_s = 0.0

    def for_baseline(self, kernel: Kernel) -> "KernelHarness":
        """It reads the very same input tensors, unless either kernel may write to them."""
        baseline = self.job.against
        assert baseline is not None
        may_write = "inputs_unchanged" in (*self.job.skip_checks, *kernel.traits.waives)
        shared = {name: slot for name, slot in self._slots.items() if name != "out" and not may_write}
        return KernelHarness(self.host_inputs, self.backend, kernel, baseline, shared)

    def call(self, conditions: Conditions, check: str, rules: bool = True) -> Outcome:
        """Call the kernel once on the host_inputs's values. `check` is what a crash would be put down to."""
        call = self.bind(conditions, check)
        start = monotonic()
        returned = call()
        self.backend.synchronize()
        seconds = monotonic() - start
        self.first_call_s, self.slowest_call_s = self.first_call_s or seconds, max(self.slowest_call_s, seconds)
        return self.collect(returned, rules)

    def bind(
        self, conditions: Conditions, check: str, timing: bool = False, unchanged: bool = False
    ) -> Callable[[], Any]:
        """Upload and prepare. What is returned does nothing but call the kernel.

        With `unchanged`, the values are those of the call before, and torch is not told of their upload.
        """
        self._conditions, self._scratch_used, self._timing = conditions, 0, False
        sample = self.host_inputs.sample
        offered = self._options | sample.shape.settings() | self._upload(unchanged) | {"scratch": self._take_scratch}
        self.backend.synchronize()
        doing = f"in the kernel, during the {check} check"
        plain = {name: setting if isinstance(setting, str) else None for name, setting in conditions.items()}
        self.last_call = {
            "probe": vars(sample.probe),
            "number": sample.number,
            "mirrored": sample.mirrored,
            "conditions": plain,
        }
        self.host_inputs.crash_context.note(doing=doing, check=check, call=self.last_call, since=monotonic())
        self._note_regions()
        if self.kernel.prepare:
            prepared = self.kernel.prepare(offered)
            if not isinstance(prepared, Mapping | None):
                raise TypeError(f"prepare must return a dict of arguments, not {type(prepared).__name__}")
            offered |= prepared or {}
            self.backend.synchronize()
        call = self.backend.bind(self.kernel.main.function, self.kernel.main.select(offered), sample.shape.updates)
        self._timing = timing
        if "scratch" not in self.kernel.main.names:
            return call
        kept = self._scratch_used

        def call_with_same_scratch() -> Any:
            self._scratch_used = kept
            return call()

        return call_with_same_scratch

    def collect(self, returned: Any, rules: bool = True) -> Outcome:
        self.backend.synchronize()
        shape, tensors = self.host_inputs.sample.shape, {name: slot.tensor for name, slot in self._slots.items()}
        results = host_results(self.backend.from_kernel(returned), shape, tensors, "out" in self.kernel.main.names)
        outcome = Outcome(results)
        self.host_inputs.crash_context.note(doing="while judging the result", check=None)
        if shape.updates and (fault := update_fault(results.pop(shape.updates), self.host_inputs)):
            outcome.broken_rules["cache_update"] = fault
        for slot in self.slots():
            host_inputs = (
                self.host_inputs.presented(slot.name)
                if slot.name in self.host_inputs.tensors and slot.name != shape.updates
                else None
            )
            if slot.reshaped():
                outcome.broken_rules["inputs_unchanged"] = f"the kernel reshaped {slot.name} in place"
            elif rules and host_inputs is not None and slot.differs_from(host_inputs):
                outcome.broken_rules["inputs_unchanged"] = f"the kernel overwrote its input {slot.name}"
            elif stray := slot.stray_write():
                outcome.broken_rules["guard_bands"] = f"the kernel wrote {stray}"
        return outcome

    def slots(self) -> list[GuardedTensor]:
        return [*self._slots.values(), *self._scratch[: self._scratch_used]]

    def _upload(self, unchanged: bool) -> dict[str, Any]:
        conditions, shape = self._conditions, self.host_inputs.sample.shape
        self.host_inputs.pad(next((check for check in ("nan_padding", "huge_padding") if check in conditions), None))
        tensors = {}
        idle = shape.idle_rows()
        for name, spec in shape.presented().items():
            slot = self._slots[name]
            tensors[name] = self._arrange(slot, spec, conditions.get("strides"), POISON, idle.get(name, 0))
            bits(slot.live.data if unchanged else slot.live).copy_(bits(self.host_inputs.presented(name)))
        if out := self._slots.get("out"):
            tensors["out"] = self._arrange(out, shape.outputs()["out"], conditions.get("strides"), CANARY)
            if "reused_output" in conditions:
                out.tensor.copy_(conditions["reused_output"])
            else:
                fill_bytes(out.tensor, POISON if "poisoned_output" in conditions else 0)
        return {name: self.backend.to_kernel(tensor) for name, tensor in tensors.items()}

    def _arrange(self, slot: GuardedTensor, spec: TensorSpec, strides: str | None, byte: int, idle: int = 0) -> Tensor:
        poisoned = self._conditions.get("guard_bands", ())
        fills = {side: byte if poisoned in (None, (slot.name, side)) else 0 for side in SIDES}
        return slot.arrange(spec, strides, self._conditions.get("guard_pages"), fills, idle)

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
            self._scratch[index : index + 1] = [self._new_slot(name or f"scratch buffer {index + 1}", nbytes)]
        slot = self._scratch[index]
        self._arrange(slot, TensorSpec((nbytes,), "uint8"), None, CANARY)
        fill_bytes(slot.tensor, POISON if "poisoned_output" in self._conditions else 0)
        self._note_regions()
        return slot.tensor

    def _new_slot(self, name: str, nbytes: int, salt: int = 0) -> GuardedTensor:
        return GuardedTensor(
            name, allocate(self.backend, nbytes, "guard_pages" not in self.host_inputs.job.skip_checks), salt
        )

    def _note_regions(self) -> None:
        regions = [(slot.name, *region) for slot in self.slots() if (region := slot.buffer.region())]
        self.host_inputs.crash_context.note(regions=regions)
