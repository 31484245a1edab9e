"""A forward or a backward pass that can be timed again and again."""

import math
import random
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from time import monotonic
from typing import Any

from runner.core.backend import Stopwatch
from runner.harness.host_memory import heap_shifted
from runner.harness.kernel_harness import KernelHarness

# A turn starts with untimed calls for this long, unless one call is so slow that a cold start cannot show.
REWARMING_S, LONGEST_WARMED_MS = 1e-3, 100.0


class TimedCall:
    """A call that keeps what it last returned."""

    def __init__(self, harness: KernelHarness) -> None:
        self.harness, self.call = harness, harness.bind()
        self.returned: Any = None
        self.calls_in_one = 1  # more, if `call` replays a graph of several
        # Storing the same rows again changes nothing. Other updates would build on their own result.
        changing = {*harness.kernel.updates, *harness.kernel.convention.clobbers} - set(harness.master.stores())
        self._originals = {name: harness.arguments.live(name).clone() for name in changing}

    def __call__(self) -> None:
        self.returned = self.call()

    def restore(self) -> None:
        for name, original in self._originals.items():
            self.harness.arguments.live(name).copy_(original)
        if self._originals and self.harness.backend.immutable:
            self.call = self.harness.bind()

    def one_call_ms(self) -> float:
        return self.harness.run(partial(self.harness.backend.time_ms, self.call, 1))

    def capture(self, calls: int) -> None:
        """Records a graph of so many calls in a row."""

        def several() -> Any:
            for _ in range(calls - 1):
                self.call()
            return self.call()

        self._graph = self.harness.run(partial(self.harness.backend.capture, several)), calls

    def use_graph(self) -> None:
        self.call, self.calls_in_one = self._graph

    def stopwatch(self, cache: str, by_profiler: bool = False) -> Stopwatch:
        """Inputs that the kernel updates are restored before each call, outside the timed region."""
        with self.harness.state.active():
            self.restore()
            backend = self.harness.backend
            watch = (backend.profiler_stopwatch if by_profiler else backend.stopwatch)(self, cache)
        job, last_ms, chance = self.harness.job, 0.0, random.Random(0)
        has_revision = job.kernel.revision or (job.against and job.against.kernel.revision)
        counts = [math.prod(spec.dims) for spec in self.harness.master.problem.layout.tensors.values()]

        def one_ms() -> float:
            self.restore()
            return watch.totals_ms(1, 1)[0]

        @contextmanager
        def around_turn() -> Iterator[None]:
            with self.harness.state.active(), heap_shifted(counts if has_revision else (), chance):
                # During the other revision's turn the host's caches were emptied, and our threads fell asleep.
                warm_at = monotonic() + REWARMING_S
                while has_revision and last_ms < LONGEST_WARMED_MS and monotonic() < warm_at:
                    one_ms()
                yield

        def totals_ms(repeats: int, count: int) -> list[float]:
            nonlocal last_ms
            if self.needs_restoring():
                totals = [sum(one_ms() for _ in range(repeats)) for _ in range(count)]
            else:
                totals = [total / self.calls_in_one for total in watch.totals_ms(repeats, count)]
            last_ms = min(totals) / repeats
            return totals

        def facts() -> dict[str, Any]:
            found = dict(watch.facts() if watch.facts else {})
            if "host_us" in found:
                found["host_us"] /= self.calls_in_one
            if "kernels_ms" in found:
                found["kernels_ms"] = {name: ms / self.calls_in_one for name, ms in found["kernels_ms"].items()}
            return found

        return watch._replace(totals_ms=totals_ms, around_turn=around_turn, facts=watch.facts and facts)

    def needs_restoring(self) -> bool:
        return bool(self._originals)


class TimedBackward(TimedCall):
    """The backward pass alone. Each gets a forward pass of its own first, as it may use up what that saved."""

    def __init__(self, harness: KernelHarness) -> None:
        super().__init__(harness)
        self._forward, self._is_ready = harness.bind_backward(), False

    def __call__(self) -> None:
        if not self._is_ready:
            self.restore()
        self._is_ready = False
        super().__call__()

    def restore(self) -> None:
        super().restore()
        if self.harness.backend.immutable and self.harness.kernel.updates:  # they may have been donated
            self._forward = self.harness.bind_backward()
        self.call, self._is_ready = self._forward(), True

    def needs_restoring(self) -> bool:
        return True
