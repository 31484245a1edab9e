"""A pretend accelerator: tensors that keep apart from the host's, events, and errors that stick."""

import contextlib
import os
import time
import weakref
from pathlib import Path
from types import SimpleNamespace

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map_only

MEMORY, CACHE = 2**31, 2**16
# These may take host tensors along with the device's.
MIXING = {"copy_", "__getitem__", "__setitem__"}


class OnDevice(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl


def on_device(tensor):
    return tensor if isinstance(tensor, OnDevice) else torch.Tensor.as_subclass(tensor, OnDevice)


class Device(TorchFunctionMode):
    def __init__(self, kind, has_float64):
        super().__init__()
        self.device, self.has_float64 = torch.device(f"{kind}:0"), has_float64
        self.allocated = self.peak = 0
        self.cache_is_cold = False
        self.captured = None  # the operations of the graph that is being captured

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = dict(kwargs or {})
        name = function.__name__
        tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
        here = any(isinstance(tensor, OnDevice) for tensor in tensors)
        if name == "__get__" and here and function.__self__.__name__ == "device":
            return self.device
        if name in ("cpu", "item") and self.captured is not None:
            raise RuntimeError("operation not permitted when stream is capturing")
        if name == "cpu" or (name == "to" and len(args) > 1 and isinstance(args[1], str | torch.device)):
            target = name == "to" and torch.device(args[1]).type != "cpu"
            if target == here:
                return args[0]
            return self._placed(args[0].clone()) if target else args[0].clone()
        if name == "numpy" and here:
            raise TypeError(f"can't convert {self.device} device type tensor to numpy")
        if name in MIXING:
            here = isinstance(args[0], OnDevice)
        elif here and any(not isinstance(tensor, OnDevice) and tensor.dim() for tensor in tensors):
            raise RuntimeError(f"Expected all tensors to be on the same device, but {name} got {self.device} and cpu")
        if kwargs.get("device") is not None:
            here, kwargs["device"] = torch.device(kwargs["device"]).type != "cpu", "cpu"
        result = function(*args, **kwargs)
        if here and isinstance(result, torch.Tensor | tuple | list) and not isinstance(result, torch.Size):
            result = tree_map_only(torch.Tensor, self._placed, result)
        if here and isinstance(result, torch.Tensor):
            self._account(name, result)
            if self.captured is not None:
                self.captured.append((function, args, kwargs, result))
        return result

    def _account(self, name, result):
        if name == "zero_" and result.nbytes > CACHE:
            self.cache_is_cold = True
        if name == "empty":
            self._allocate(result.nbytes)
            weakref.finalize(result, self._allocate, -result.nbytes)

    def _allocate(self, nbytes):
        self.allocated += nbytes
        self.peak = max(self.peak, self.allocated)

    def _placed(self, tensor):
        if tensor.dtype == torch.float64 and not self.has_float64:
            raise RuntimeError(f"{self.device} has no float64")
        return on_device(tensor)


class Runtime:
    """What torch.cuda and torch.npu have in common."""

    def __init__(self, kind, visible_devices, has_float64, **properties):
        name = f"stand-in for {kind}, on the host"
        self.properties = SimpleNamespace(name=name, total_memory=MEMORY, L2_cache_size=CACHE, **properties)
        self.pending_fault = None
        self._device = Device(kind, has_float64).__enter__()
        self._busy_until = {"own": 0.0, "other": 0.0}
        everything = ",".join(map(str, range(int(os.environ.get("STAND_IN_DEVICES", "1")))))
        self._visible = [each for each in os.environ.get(visible_devices, everything).split(",") if each.isdigit()]

    def queue_work(self, milliseconds, stream="own"):
        """It returns at once, as a launch does."""
        self._busy_until[stream] = self._now_on(stream) + milliseconds / 1e3

    def _now_on(self, stream):
        return max(time.perf_counter(), self._busy_until[stream])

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
        while time.perf_counter() < max(self._busy_until.values()):
            pass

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
        assert str(device).endswith("0")

    def get_device_properties(self, device=None):
        return self.properties

    def empty_cache(self):
        self.synchronize()

    def mem_get_info(self, device=None):
        return MEMORY, MEMORY

    def Event(self, enable_timing=False):
        return Event(enable_timing, lambda: self._now_on("own"))

    Stream = object
    stream = staticmethod(contextlib.nullcontext)

    def CUDAGraph(self):
        return Graph()

    @contextlib.contextmanager
    def graph(self, graph, stream):
        self._device.captured = graph.operations
        try:
            yield
        finally:
            self._device.captured = None


class Event:
    def __init__(self, timing, clock):
        self.timing, self.clock, self.at = timing, clock, None

    def record(self):
        self.at = self.clock()

    def elapsed_time(self, end):
        assert self.timing and end.timing, "Both events must be created with argument 'enable_timing=True'"
        return (end.at - self.at) * 1e3


class Graph:
    """Replays the tensor operations into the same memory, and none of the Python around them."""

    def __init__(self):
        self.operations = []

    def replay(self):
        for function, args, kwargs, result in self.operations:
            again = function(*args, **kwargs)
            if again.data_ptr() != result.data_ptr():
                result.copy_(again)


def need(condition, message):
    if not condition:
        raise RuntimeError(message)


def host(*tensors):
    """Host copies of what must be contiguous tensors on the device."""
    for tensor in tensors:
        need(isinstance(tensor, OnDevice), "a tensor is not on the device")
        need(tensor.is_contiguous(), "a tensor is not contiguous")
    return [tensor.cpu() for tensor in tensors]
