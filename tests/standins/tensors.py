"""Tensors that compute on the host, but keep apart from the host's as those of a device do."""

import os
import sys
import time
import weakref
from collections import Counter

import torch
from torch.overrides import TorchFunctionMode
from torch.utils import _device as default_device
from torch.utils._pytree import tree_leaves, tree_map_only

CACHE, EVICTION_SECONDS = 2**16, 3e-4
# These may take host tensors along with the device's.
MIXING = {"copy_", "__getitem__", "__setitem__"}
# These hand values to the host, and so wait for the device.
READING = {"item", "tolist", "__bool__", "__int__", "__float__", "__index__", "equal", "nonzero", "unique"}
ALLOCATING = {"empty", "empty_like", "new_empty"}


class OnDevice(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl


def on_device(tensor):
    return tensor if isinstance(tensor, OnDevice) else torch.Tensor.as_subclass(tensor, OnDevice)


def need(condition, message):
    if not condition:
        raise RuntimeError(message)


def host(*tensors):
    """Host copies of what must be contiguous tensors on the device."""
    for tensor in tensors:
        need(isinstance(tensor, OnDevice), "a tensor is not on the device")
        need(tensor.is_contiguous(), "a tensor is not contiguous")
    return [tensor.cpu() for tensor in tensors]


class Device(TorchFunctionMode):
    def __init__(self, kind, has_float64, runtime):
        super().__init__()
        self.device, self.has_float64, self.runtime = torch.device(f"{kind}:0"), has_float64, runtime
        self.allocated = self.peak = 0
        self.cache_is_cold, self.planned = False, set()
        self.captured = None  # the operations of the graph that is being captured
        self.counts = Counter()  # bytes "up" and "down", and "launches": torch calls that compute on the device

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs, name = dict(kwargs or {}), function.__name__
        tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
        here = any(isinstance(tensor, OnDevice) for tensor in tensors)
        if name == "__get__" and here and function.__self__.__name__ == "device":
            return self.device
        if name == "cpu" or (name == "to" and len(args) > 1 and isinstance(args[1], str | torch.device)):
            moved = self._moved(args[0], name == "to" and torch.device(args[1]).type != "cpu")
            dtype = args[2] if len(args) > 2 else kwargs.get("dtype", moved.dtype)
            return self._placed(moved.to(dtype)) if isinstance(moved, OnDevice) else moved.to(dtype)
        if name == "numpy" and here:
            raise TypeError(f"can't convert {self.device} device type tensor to numpy")
        if here:
            here = self._check_mixing(name, args, tensors)
        if name in READING and here:
            self._wait()
            self.counts["down"] += args[0].nbytes if name == "tolist" else 8
        if kwargs.get("device") is None and function in default_device._device_constructors():
            kwargs["device"] = default_device.CURRENT_DEVICE
        if kwargs.get("device") is not None:
            here, kwargs["device"] = torch.device(kwargs["device"]).type != "cpu", "cpu"
        need(not (here and kwargs.get("generator")), "Expected a generator of the device, but found one of the cpu")
        return self._run(function, args, kwargs, tensors) if here else function(*args, **kwargs)

    def _run(self, function, args, kwargs, tensors):
        name, start = function.__name__, time.perf_counter()
        if name == "_scaled_mm":
            return self._placed(_scaled_mm(self.runtime.properties, *args, **kwargs))
        if name == "scaled_dot_product_attention":
            self._plan_in_cudnn(*args[:2])
        try:
            is_widening = name == "mm" and "out_dtype" in kwargs  # the CPU has no such product
            result = (
                kwargs["out"].copy_(args[0].float() @ args[1].float()) if is_widening else function(*args, **kwargs)
            )
        except IndexError:
            if name != "index_select":
                raise
            self.runtime.fault(self.runtime.bad_index)
            return args[0]
        # Without its own flag, torch_npu fills nothing in deterministic mode.
        is_unfilled = self.device.type == "npu" and torch.are_deterministic_algorithms_enabled()
        if name in ALLOCATING and (is_unfilled or os.environ.get("STAND_IN_WITHOUT_POISON")):
            result.untyped_storage().fill_(0)
        seconds = EVICTION_SECONDS if _is_eviction(name, result) else time.perf_counter() - start
        if isinstance(result, torch.Tensor | tuple | list) and not isinstance(result, torch.Size):
            result = tree_map_only(torch.Tensor, self._placed, result)
        if _is_launch(name, result, tensors, kwargs):
            self.counts["launches"] += 1
            self.runtime.occupy(start, seconds, "own", name)
        if isinstance(result, torch.Tensor):
            self._account(name, result)
            if self.captured is not None:
                self.captured.append((function, args, kwargs, result))
        return result

    def _plan_in_cudnn(self, q, k):
        """From sm90, SDPA prefers cuDNN, which takes up to half a second to plan for each new shape."""
        if torch.backends.cuda.cudnn_sdp_enabled() and getattr(self.runtime.properties, "major", 0) >= 9:
            self.planned.add((q.shape, k.shape))
            need(len(self.planned) <= int(os.environ.get("STAND_IN_MOST_PLANS", sys.maxsize)), "too many cuDNN plans")

    def _check_mixing(self, name, args, tensors):
        """Whether the result is on the device."""
        guests = [tensor for tensor in tensors if not isinstance(tensor, OnDevice) and tensor.dim()]
        if name not in MIXING:
            need(not guests, f"Expected all tensors to be on the same device, but {name} got {self.device} and cpu")
            return True
        indices = [] if name == "copy_" else [each for each in tree_leaves(args[1]) if isinstance(each, torch.Tensor)]
        if name == "__setitem__" and indices and isinstance(args[2], torch.Tensor) and args[2].dim():
            is_same = isinstance(args[0], OnDevice) == isinstance(args[2], OnDevice)
            need(is_same, f"Expected all tensors to be on the same device, but index_put got {self.device} and cpu")
        if isinstance(args[0], OnDevice):
            self.counts["up"] += sum(tensor.nbytes for tensor in guests)
            return True
        need(not any(isinstance(each, OnDevice) and each.dim() for each in indices), "indices should be on the cpu")
        self._wait()
        self.counts["down"] += sum(tensor.nbytes for tensor in tensors if isinstance(tensor, OnDevice))
        return False

    def _moved(self, tensor, to_device):
        if to_device == isinstance(tensor, OnDevice):
            return tensor
        self._wait()
        self.counts["up" if to_device else "down"] += tensor.nbytes
        return self._placed(tensor.clone()) if to_device else tensor.clone()

    def _wait(self):
        need(self.captured is None, "operation not permitted when stream is capturing")
        self.runtime.synchronize()

    def _account(self, name, result):
        if _is_eviction(name, result):
            self.cache_is_cold = True
        if name == "empty":
            self._allocate(result.nbytes)
            weakref.finalize(result, self._allocate, -result.nbytes)

    def _allocate(self, nbytes):
        self.allocated += nbytes
        self.peak = max(self.peak, self.allocated)

    def _placed(self, tensor):
        need(tensor.dtype != torch.float64 or self.has_float64, f"{self.device} has no float64")
        return on_device(tensor)


def _scaled_mm(gpu, a, b, scale_a, scale_b, bias=None, out_dtype=None):
    is_gfx942, sm = getattr(gpu, "gcnArchName", "").startswith("gfx942"), 10 * gpu.major + gpu.minor
    need(sm >= 89, "torch._scaled_mm is only supported on CUDA devices with compute capability >= 9.0 or 8.9")
    need(a.dtype == (torch.float8_e4m3fnuz if is_gfx942 else torch.float8_e4m3fn), f"{a.dtype} is not supported")
    need(bias is None or out_dtype != torch.float32, "Bias is not supported when out_dtype is set to Float32")
    product = fp8_product(a, b, 128) if sm in (89, 90) else a.float() @ b.float()
    return (product * scale_a * scale_b + (0 if bias is None else bias)).to(out_dtype)


def fp8_product(a, b, promoted_every):
    """As Hopper's tensor cores sum: 32 terms and the running sum are cut at 13 bits below the largest of them."""
    a, b, total = a.double(), b.double(), 0
    for start in range(0, len(b), promoted_every):
        running = a.new_zeros(len(a), 1, b.shape[1])
        for step in range(start, min(len(b), start + promoted_every), 32):
            terms = torch.cat([running, a[:, step : step + 32, None] * b[step : step + 32]], 1)
            unit = (terms.abs().amax(1, keepdim=True).clamp(min=1e-30).log2().floor() - 13).exp2()
            running = (terms / unit).trunc().sum(1, keepdim=True) * unit
        total = total + running[:, 0].float()
    return total


def _is_eviction(name, result):
    return name == "zero_" and result.nbytes > CACHE


def _is_launch(name, result, tensors, kwargs):
    if name in ("__setitem__", "equal") or "out" in kwargs or (name.startswith("__i") and name not in READING):
        return True
    results = [leaf for leaf in tree_leaves(result) if isinstance(leaf, torch.Tensor)]
    if not results or name in ALLOCATING:
        return False
    given = {tensor.untyped_storage().data_ptr() for tensor in tensors}
    return (name.endswith("_") and not name.endswith("__")) or results[0].untyped_storage().data_ptr() not in given
