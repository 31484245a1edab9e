"""Calls a kernel under given conditions, and checks the rules of the call."""

from collections.abc import Callable, Mapping
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import partial
from time import monotonic
from typing import Any

import torch
from torch import Tensor

from runner.core.backend import Backend
from runner.core.errors import RuleBroken
from runner.core.kernel import Kernel
from runner.core.openmp_waiting import WAITING
from runner.core.process_state import AT_IMPORT, UserState
from runner.core.toolchain import CallLog, Toolchain
from runner.harness.arguments import Arguments, Conditions
from runner.harness.guarded_tensor import GuardedTensor, live_part
from runner.harness.master_inputs import MasterInputs
from runner.harness.results import checked, overwrote, store_fault, with_zero_gradients
from runner.harness.revision_modules import modules_of
from runner.numerics.random.drawing import GeneratorStates, generator_states, restore_generators
from runner.ops.draw import Tensors
from runner.standalone.allocations import PoisonedAllocations
from runner.standalone.backward_call import BackwardCall, Passes

TUNING = "in the call that tunes it, where a kernel that works in place needs restore_value or reset_to_zero"
# Each call of a random op gets the next seed, as in a training loop. It fits 32 bits.
SEEDS_IN_JOB, LARGEST_SEED = 10_007, 2**30


@dataclass
class Outcome:
    results: Tensors  # copies, where they are judged
    broken_rules: dict[str, str] = field(default_factory=dict)  # check name → what happened


class KernelHarness:
    def __init__(
        self,
        master: MasterInputs,
        backend: Backend,
        kernel: Kernel,
        precision: tuple[str, ...],
        shared: Mapping[str, GuardedTensor] | None = None,
    ) -> None:
        """`precision` is what the kernel is told has been declared. `shared` has buffers of another harness's."""
        self.master, self.backend, self.kernel, self.job = master, backend, kernel, kernel.job
        self._options = kernel.offered(precision)
        self.arguments = Arguments(master, backend, kernel.buffers, shared or {})
        self.arguments.lend_large_inputs([*kernel.updates, *kernel.convention.clobbers])
        is_bundled = self.job.kernel.builtin and not self.job.kernel.is_reference
        self.state = UserState(None if is_bundled else AT_IMPORT, partial(modules_of, self.job.kernel))
        self.other_inputs: Tensors = {}  # for a second call between the two passes
        self._both_passes = BackwardCall(kernel, backend.vjp) if kernel.convention.gradients else None
        self.last_call: dict[str, Any] = {}  # enough to make it again
        self.poisons: set[str] = set()  # the kinds of poison and guard that its calls have met
        self.first_call_s = self.slowest_call_s = 0.0
        self.conduct = master.problem.benchmark.conduct_watch()
        self._with_prepare_s: list[float] = []  # of each call
        self.toolchain = backend.toolchain if kernel.is_interpreted(backend) else Toolchain()
        self._log = CallLog()  # of the last call
        self.seed = master.terms.seed * SEEDS_IN_JOB % LARGEST_SEED  # of the last call, for a random op
        self._generators: GeneratorStates = []

    @property
    def build_s(self) -> float:
        """Tells how much longer the first call took than the second, as when the kernel compiles for each shape."""
        times = self._with_prepare_s
        return max(0.0, times[0] - times[1]) if len(times) > 1 else 0.0

    def for_baseline(self, kernel: Kernel) -> "KernelHarness":
        """Makes one that reads the very same input tensors, unless either kernel may write to them."""
        may_write = "inputs_unchanged" in (*self.master.terms.waived, *kernel.job.skip_checks, *kernel.traits.waives)
        own = {*self.kernel.buffers, *self.kernel.convention.clobbers, *kernel.convention.clobbers}
        shared = {name: each for name, each in self.arguments.tensors.items() if name not in own and not may_write}
        return KernelHarness(self.master, self.backend, kernel, kernel.job.precision, shared)

    def with_new_buffers(self) -> "KernelHarness":
        return KernelHarness(self.master, self.backend, self.kernel, self.master.terms.precision)

    def call(self, conditions: Conditions, check: str, rules: bool = True, same_draws: bool = False) -> Outcome:
        """Calls the kernel once on the current values. `check` is the one that a crash would be reported under.

        With `same_draws`, a random op gets the seed and torch's generators as the last call did.
        """
        if same_draws:
            self.seed -= 1
            restore_generators(self._generators)
        elif self.master.current.answer and self.master.answer.is_random:
            self._generators = generator_states()
        offered, before_prepare = self._offer(conditions, check), monotonic()
        # Unaligned or halved tensors would cost a compiler's run each, and are not what the user asked about.
        is_for_chip = check != "resize" and "guard_pages" not in conditions
        self._log = CallLog(int(conditions.get("autotune", 0)), is_for_chip)
        poisons_allocations = bool(conditions.get("poisoned_output"))
        try:
            with self.state.active(), self.toolchain.calling(self._log):
                call = self._bound(offered, conditions, timing=False)
                start = monotonic()
                with PoisonedAllocations(self.arguments.poison) if poisons_allocations else nullcontext():
                    returned = call()
                if self.conduct:
                    self.conduct.after_call(returned, list(map(self.arguments.live, self.kernel.buffers)))
                self.backend.synchronize()
        except Exception as error:
            if (config := self.config_in_use()) and isinstance(error, RuleBroken) and error.check == "guard_bands":
                error.args = (f"{error}, {config}",)
            elif config:
                self.master.context.note(doing=f"in the kernel, {config}, during the {check} check")
            raise
        seconds = monotonic() - start
        self.poisons.update(self.arguments.poisons())
        self._with_prepare_s.append(monotonic() - before_prepare)
        self.first_call_s, self.slowest_call_s = self.first_call_s or seconds, max(self.slowest_call_s, seconds)
        outcome = self.collect(returned, rules)
        if self._log.race:
            outcome.broken_rules["race"] = self._log.race
        return outcome

    def run(self, call: Callable[[], Any]) -> Any:
        """Makes the call under the process-wide settings that the kernel has made."""
        self.master.context.note(checking=False)
        with self.state.active():
            return call()

    def config_in_use(self) -> str:
        configs = "; ".join(self._log.configs) if self.toolchain.job.config_count > 1 else ""
        words = [configs and f"with the autotune config {configs}", TUNING if self._log.has_tuned else ""]
        return ", ".join(filter(None, words))

    def bind(self, unchanged: bool = False) -> Callable[[], Any]:
        """Uploads and prepares, for timing. What is returned runs only the forward pass, and is for `run`.

        With `unchanged`, the values are those of the call before, and torch is not told of their upload.
        """
        offered = self._offer({}, "timed_output", unchanged)
        with self.state.active():
            return self._bound(offered, {}, timing=True)

    def _bound(self, offered: dict[str, Any], conditions: Conditions, timing: bool) -> Callable[[], Any]:
        if self._both_passes and not timing and "no_grad" not in conditions:
            other = self.arguments.for_other_call(self.other_inputs) if "shared_state" in conditions else None
            if other and (name := self.master.problem.calling.seed):
                other.setdefault(name, LARGEST_SEED + self.seed)
            return partial(self._both_passes, offered, conditions, other)
        arguments = self.kernel.arguments(
            offered, None if timing or self.backend.immutable else self.arguments.guard_prepared
        )
        if self.kernel.prepare:
            self.backend.synchronize()
        updates = self.kernel.updates
        call = self.backend.bind(self.kernel.main.function, arguments, updates[0] if len(updates) == 1 else None)
        self.arguments.timing = timing
        if "scratch" not in self.kernel.main.names:
            return call
        kept = self.arguments.scratch_used

        def call_with_same_scratch() -> Any:
            self.arguments.scratch_used = kept
            return call()

        return call_with_same_scratch

    def bind_backward(self) -> Callable[[], Callable[[], Passes]]:
        """Uploads, for timing.

        What is returned runs the forward pass, and gives a function that runs the backward pass.
        """
        offered = self._offer({}, "timed_output")

        def forward() -> Callable[[], Passes]:
            assert self._both_passes
            self.arguments.scratch_used = 0
            backward = self._both_passes.forward(offered)[1]
            self.arguments.timing = True
            return lambda: Passes(backward())

        return forward

    def results_of(self, returned: Any) -> dict[str, Any]:
        if isinstance(returned, Passes):
            return with_zero_gradients(
                self.backend.from_kernel(returned.results), self.master.current, self.backend.device
            )
        tensors = {name: each.tensor for name, each in self.arguments.tensors.items()}
        return self.kernel.named_results(self.backend.from_kernel(returned), tensors)

    def collect(self, returned: Any, rules: bool = True) -> Outcome:
        self.backend.synchronize()
        inputs, like = self.master.current, self.arguments.first
        if self.conduct:
            self.conduct.before_judging(partial(self.results_of, returned), type(like))
        windows, specs = inputs.problem.layout.windows, inputs.whole_result_specs()
        found = {
            name: checked(name, value, specs[name], like, self.backend.narrows)
            for name, value in self.results_of(returned).items()
        }
        found |= {name: live_part(found[name], windows[name]) for name in windows.keys() & found.keys()}
        self.master.context.note(doing="while judging the result", check=None, checking=True)
        lent, overwritten = set(self.master.memory.lent), self.master.overwritten()
        stores = self.master.stores()
        outcome = Outcome(
            {name: _copy(tensor, self.master.device) for name, tensor in found.items() if name not in stores}
        )
        for name in stores.keys() & found.keys():
            cache, axes = found[name].to(self.master.device), specs[name].axes
            if fault := store_fault(name, axes, cache, self.master.tensors[name], stores[name]):
                outcome.broken_rules["cache_update"] = fault
        if isinstance(returned, Passes) and returned.overwritten:
            outcome.broken_rules["saved_tensors"] = f"the backward pass overwrote {returned.overwritten}"
        for each in self.arguments.guarded():
            is_read_only = (
                each.name in self.master.tensors
                and each.name not in self.kernel.updates + self.kernel.convention.clobbers
            )
            if each.reshaped():
                outcome.broken_rules["inputs_unchanged"] = f"the kernel reshaped {each.name} in place"
            elif (
                rules
                and is_read_only
                and (
                    each.name in overwritten
                    if each.name in lent
                    else each.differs_from(self.master.for_kernel(each.name))
                )
            ):
                outcome.broken_rules["inputs_unchanged"] = overwrote(each.name, self.kernel.convention.upstream)
            elif stray := each.stray_write():
                outcome.broken_rules["guard_bands"] = f"the kernel wrote {stray}"
        return outcome

    def _offer(self, conditions: Conditions, check: str, unchanged: bool = False) -> dict[str, Any]:
        WAITING.adapt()
        seeds, self.seed = {}, self.seed + 1
        if name := self.master.problem.calling.seed:
            seeds[name] = self.seed
            self.master.put_seed(name, self.seed)
        tensors = self.arguments.upload(conditions, unchanged)
        offered = {**self._options, **self.master.current.problem.calling.arguments, **seeds, **tensors}
        self.backend.synchronize()
        self._note_call(conditions, check)
        return offered

    def _note_call(self, conditions: Conditions, check: str) -> None:
        inputs, before = self.master.current.recipe(), self.last_call
        self.last_call = {
            "inputs": inputs,
            "earlier_inputs": before.get("earlier_inputs" if before.get("inputs") == inputs else "inputs"),
            "conditions": {name: each if isinstance(each, str) else None for name, each in conditions.items()},
        }
        doing = f"in the kernel, during the {check} check"
        doing += ", with poison in its unused indices" if self.master.has_poisoned_indices else ""
        self.master.context.note(doing=doing, check=check, call=self.last_call, checking=False)
        self.arguments.note_regions()


def _copy(tensor: Tensor, device: str) -> Tensor:
    return torch.empty(tensor.shape, dtype=tensor.dtype, device=device).copy_(tensor)
