"""A pretend accelerator: tensors that keep apart from the host's, events, and errors that stick."""

import time
from types import SimpleNamespace

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map_only

MEMORY = 2**31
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

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = dict(kwargs or {})
        name = function.__name__
        tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
        here = any(isinstance(tensor, OnDevice) for tensor in tensors)
        if name == "__get__" and here and function.__self__.__name__ == "device":
            return self.device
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
            return tree_map_only(torch.Tensor, self._placed, result)
        return result

    def _placed(self, tensor):
        if tensor.dtype == torch.float64 and not self.has_float64:
            raise RuntimeError(f"{self.device} has no float64")
        return on_device(tensor)


class Runtime:
    """What torch.cuda and torch.npu have in common."""

    def __init__(self, kind, has_float64, **properties):
        self.properties = SimpleNamespace(name=f"stand-in for {kind}, on the host", total_memory=MEMORY, **properties)
        self.pending_fault = None
        Device(kind, has_float64).__enter__()

    def fault(self, text):
        """As on hardware, nothing is raised until the next synchronisation, and then at every one."""
        self.pending_fault = text

    def synchronize(self, device=None):
        if self.pending_fault:
            raise RuntimeError(self.pending_fault)

    def is_available(self):
        return True

    def set_device(self, device):
        assert str(device).endswith("0")

    def get_device_properties(self, device=None):
        return self.properties

    def empty_cache(self):
        self.synchronize()

    def mem_get_info(self, device=None):
        return MEMORY, MEMORY

    class Event:
        def __init__(self, enable_timing=False):
            self.timing, self.at = enable_timing, None

        def record(self):
            self.at = time.perf_counter()

        def elapsed_time(self, end):
            assert self.timing and end.timing, "Both events must be created with argument 'enable_timing=True'"
            return (end.at - self.at) * 1e3


def need(condition, message):
    if not condition:
        raise RuntimeError(message)


def host(*tensors):
    """Host copies of what must be contiguous tensors on the device."""
    for tensor in tensors:
        need(isinstance(tensor, OnDevice), "a tensor is not on the device")
        need(tensor.is_contiguous(), "a tensor is not contiguous")
    return [tensor.cpu() for tensor in tensors]
