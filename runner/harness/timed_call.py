"""A forward or a backward pass that can be timed again and again."""

from typing import Any

from runner.core.backend import Stopwatch
from runner.harness.kernel_harness import KernelHarness


class TimedCall:
    """A call that keeps what it last returned."""

    def __init__(self, harness: KernelHarness) -> None:
        self.harness, self.call = harness, harness.bind()
        self.returned: Any = None
        host = harness.host
        # Storing the same rows again changes nothing. Other updates would build on their own result.
        changing = {*harness.kernel.updates, *harness.kernel.convention.clobbers} - set(
            host.definition.stores(host.current.shape, host.tensors)
        )
        self._originals = {name: harness.arguments.live(name).clone() for name in changing}

    def __call__(self) -> None:
        self.returned = self.call()

    def restore(self) -> None:
        for name, original in self._originals.items():
            self.harness.arguments.live(name).copy_(original)
        if self._originals and self.harness.backend.immutable:
            self.call = self.harness.bind()

    def stopwatch(self, cache: str) -> Stopwatch:
        """Inputs that the kernel updates are restored before each call, outside the timed region."""
        with self.harness.state.active():
            self.restore()
            watch = self.harness.backend.stopwatch(self, cache)

        def one_ms() -> float:
            self.restore()
            return watch.totals_ms(1, 1)[0]

        def totals_ms(repeats: int, count: int) -> list[float]:
            with self.harness.state.active():
                if not self._needs_restoring():
                    return watch.totals_ms(repeats, count)
                return [sum(one_ms() for _ in range(repeats)) for _ in range(count)]

        return watch._replace(totals_ms=totals_ms)

    def _needs_restoring(self) -> bool:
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

    def _needs_restoring(self) -> bool:
        return True
