"""What accelerators that follow torch.cuda's interface have in common."""

from collections.abc import Callable
from typing import Any

from runner.adapter import Backend


class TorchAccelerator(Backend):
    timer = "device_events"
    runtime: Any  # torch.cuda or its like, once open

    def free_memory(self) -> int:
        self.runtime.empty_cache()
        return self.runtime.mem_get_info()[0]

    def synchronize(self) -> None:
        self.runtime.synchronize()

    def time_ms(self, call: Callable[[], object], repeats: int) -> float:
        start, end = (self.runtime.Event(enable_timing=True) for _ in range(2))
        self.synchronize()
        start.record()
        for _ in range(repeats):
            call()
        end.record()
        self.synchronize()
        return start.elapsed_time(end)
