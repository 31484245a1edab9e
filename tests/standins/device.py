"""A pretend accelerator's runtime: devices, memory, graphs, a profiler, and errors that stick."""

import contextlib
import fcntl
import os
from pathlib import Path
from types import SimpleNamespace

import torch

from tests.standins.streams import Streams
from tests.standins.tensors import CACHE, Device, need


class Runtime(Streams):
    """What torch.cuda and torch.npu have in common."""

    def __init__(self, kind, visible_devices, has_float64, bad_index, **properties):
        """`bad_index` is the runtime's message for an index that is out of range."""
        super().__init__()
        self.memory = int(float(os.environ.get("STAND_IN_GIB", "2")) * 2**30)
        name = os.environ.get("STAND_IN_NAME", f"stand-in for {kind}, on the host")
        self.properties = SimpleNamespace(name=name, total_memory=self.memory, L2_cache_size=CACHE, **properties)
        self._is_left_capturing = False  # as torch's generator is after a capture that failed
        self.pending_fault, self.bad_index = None, bad_index
        self._device = Device(kind, has_float64, self).__enter__()
        everything = ",".join(map(str, range(int(os.environ.get("STAND_IN_DEVICES", "1")))))
        self._visible = [each for each in os.environ.get(visible_devices, everything).split(",") if each.isdigit()]

    def counts(self):
        return dict(self._device.counts)

    def read_cache(self):
        """Whether it was cold. Now it is warm."""
        was_cold, self._device.cache_is_cold = self._device.cache_is_cold, False
        return was_cold

    def wreck(self):
        """For every process, from now on."""
        self._wreckage.touch()

    @property
    def _wreckage(self):
        return Path(f"wrecked-{self._visible[0]}")

    def fault(self, text):
        """As on hardware, nothing is raised until the next synchronisation, and then at every one."""
        self.pending_fault = text

    def synchronize(self, device=None):
        if self.pending_fault:
            raise RuntimeError(self.pending_fault)
        if self._wreckage.exists():
            raise RuntimeError("CUDA error: uncorrectable ECC error encountered")
        super().synchronize()

    def is_available(self):
        return bool(self._visible)

    def device_count(self):
        return len(self._visible)

    def reset_peak_memory_stats(self):
        self._device.peak = self._device.allocated

    def memory_allocated(self):
        return self._device.allocated

    def max_memory_allocated(self):
        return self._device.peak

    def set_device(self, device):
        """It makes a context, which a file named refuses-DEVICE, or an exclusive device that is in use, refuses."""
        assert str(device).endswith("0")
        if (refusal := Path(f"refuses-{self._visible[0]}")).exists():
            raise RuntimeError(refusal.read_text())
        if os.environ.get("STAND_IN_EXCLUSIVE"):
            self._context = hold_lock(f"context-{self._visible[0]}", BUSY)

    def get_device_properties(self, device=None):
        return self.properties

    def empty_cache(self):
        self.synchronize()

    def mem_get_info(self, device=None):
        return self.memory, self.memory

    Stream = object
    stream = staticmethod(contextlib.nullcontext)

    def CUDAGraph(self):
        return Graph()

    @contextlib.contextmanager
    def graph(self, graph, stream):
        self._device.captured = graph.operations
        need(not self._is_left_capturing, "Offset increment outside graph capture encountered unexpectedly")
        self._is_left_capturing = True
        try:
            yield
        finally:
            self._device.captured = None
        self._is_left_capturing = False


BUSY = "CUDA error: CUDA-capable device(s) is/are busy or unavailable"


def hold_lock(name, refusal):
    """Until this process ends, or drops what is returned."""
    file = open(name, "w")  # noqa: SIM115
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise RuntimeError(refusal) from None
    return file


@contextlib.contextmanager
def profile(streams, activities):
    """In place of torch.profiler.profile."""
    assert activities == [torch.profiler.ProfilerActivity.CUDA]
    events, streams.trace = [], []
    yield SimpleNamespace(events=lambda: events)
    for name, start, end in [] if os.environ.get("STAND_IN_WITHOUT_CUPTI") else reversed(streams.trace):
        span = SimpleNamespace(start=start * 1e6, end=end * 1e6)
        events.append(
            SimpleNamespace(name="cudaLaunchKernel", time_range=span, device_type=torch.autograd.DeviceType.CPU)
        )
        if name:
            events.append(SimpleNamespace(name=name, time_range=span, device_type=torch.autograd.DeviceType.CUDA))
    streams.trace = None


class Graph:
    """Replays the tensor operations into the same memory, and none of the Python around them."""

    def __init__(self):
        self.operations = []

    def replay(self):
        for function, args, kwargs, result in self.operations:
            again = function(*args, **kwargs)
            if again.data_ptr() != result.data_ptr():
                result.copy_(again)
