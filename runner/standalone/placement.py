"""Runs code where its inputs are, whatever device its own code names."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode, _pop_mode_temporarily
from torch.utils._device import _device_constructors
from torch.utils._python_dispatch import _disable_current_modes
from torch.utils.weak import WeakIdKeyDictionary

from runner.standalone.tensor_trees import Call, Tensors, device_of, each, tensors_in

MOVING = frozenset({"cpu", "cuda", "npu", "xpu"})
# These take a tensor on the host, whatever the others are.
TO_HOST, INDEXING = frozenset({"numpy", "__array__"}), frozenset({"__getitem__", "__setitem__"})
# What CUDA's autocast runs in its own dtype, and what in float32. The CPU's has other lists.
AUTOCAST_DOWN = frozenset(
    [
        "matmul",
        "__matmul__",
        "__rmatmul__",
        "mm",
        "bmm",
        "mv",
        "addmm",
        "addbmm",
        "addmv",
        "addr",
        "baddbmm",
        "linear",
        "einsum",
        "prelu",
        "conv1d",
        "conv2d",
        "conv3d",
        "conv_transpose1d",
        "conv_transpose2d",
        "conv_transpose3d",
        "scaled_dot_product_attention",
    ]
)
AUTOCAST_UP = frozenset(
    [
        "softmax",
        "log_softmax",
        "softmin",
        "logsumexp",
        "sum",
        "prod",
        "cumsum",
        "cumprod",
        "exp",
        "expm1",
        "log",
        "log2",
        "log10",
        "log1p",
        "pow",
        "__pow__",
        "__rpow__",
        "reciprocal",
        "rsqrt",
        "softplus",
        "sinh",
        "cosh",
        "tan",
        "acos",
        "asin",
        "erfinv",
        "norm",
        "normalize",
        "layer_norm",
        "group_norm",
        "cosine_similarity",
        "dist",
        "cdist",
        "cross_entropy",
        "nll_loss",
        "kl_div",
        "l1_loss",
        "mse_loss",
        "smooth_l1_loss",
        "huber_loss",
        "binary_cross_entropy_with_logits",
    ]
)


def placed(call: Call) -> Call:
    """Wraps a reference. Each tensor that it holds, such as a weight, is copied once to the device of the inputs."""
    copies = WeakIdKeyDictionary()

    def run(tensors: Tensors) -> Tensors:
        with on(device_of(tensors), copies):
            return call(tensors)

    return run


@contextmanager
def on(device: torch.device, copies: WeakIdKeyDictionary | None = None) -> Iterator[None]:
    with cuda_autocast_allowed(), Placement(device, WeakIdKeyDictionary() if copies is None else copies):
        yield


@contextmanager
def without_function_modes() -> Iterator[None]:
    with ExitStack() as stack:
        for _ in range(torch._C._len_torch_function_stack()):
            stack.enter_context(_pop_mode_temporarily())
        yield


@contextmanager
def cuda_autocast_allowed() -> Iterator[None]:
    """Keeps a reference's `autocast("cuda")` on without a GPU, or its results would get other dtypes."""
    amp, cuda = torch.cuda.amp.common, torch.cuda
    before = amp.amp_definitely_not_available, cuda.is_bf16_supported
    amp.amp_definitely_not_available, cuda.is_bf16_supported = lambda: False, lambda *_, **__: True
    try:
        yield
    finally:
        amp.amp_definitely_not_available, cuda.is_bf16_supported = before


@contextmanager
def importing_a_reference() -> Iterator[None]:
    """Keeps on the host what a file puts on a GPU as it is imported, where there is none."""
    with cuda_autocast_allowed(), nullcontext() if torch.cuda.is_available() else _CudaAsHost():
        yield


class _CudaAsHost(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        def on_host(value: Any) -> Any:
            return "cpu" if isinstance(value, str | torch.device) and str(value).partition(":")[0] == "cuda" else value

        name, kwargs = getattr(func, "__name__", ""), {key: on_host(value) for key, value in (kwargs or {}).items()}
        return (
            args[0] if name == "cuda" else func(*map(on_host, args) if name in ("to", "_parse_to") else args, **kwargs)
        )


class Placement(TorchFunctionMode):
    def __init__(self, device: torch.device, copies: WeakIdKeyDictionary) -> None:
        super().__init__()
        self.device, self._copies = device, copies

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = getattr(func, "__name__", ""), kwargs or {}
        if name in TO_HOST:
            return func(args[0].cpu(), *args[1:], **kwargs)
        if name in MOVING:
            return args[0] if self._has_values(args[0]) else self._here(args[0])
        if name == "to":
            args = [self.device if isinstance(value, str | torch.device) else value for value in args]
        if kwargs.get("device") is not None or func in _device_constructors():
            kwargs = kwargs | {"device": self.device}

        tensors = tensors_in((args, kwargs))
        if strays := [tensor for tensor in tensors if tensor.device != self.device]:
            if name not in INDEXING and not all(map(self._has_values, tensors)):
                args, kwargs = each(self._here, (args, kwargs))
            elif not all(map(self._has_values, strays)):
                args = each(lambda tensor: tensor if self._has_values(tensor) else self._here(tensor), args)
        if tensors and torch.is_autocast_enabled("cuda") and not tensors[0].is_cuda:
            args, kwargs = _autocast(name, (args, kwargs))
        return func(*args, **kwargs)

    def _has_values(self, tensor: Tensor) -> bool:
        """Tells whether it stays on the host in a run without data. Integers do, as sizes may depend on them."""
        return self.device.type == "meta" and not tensor.is_meta and not tensor.is_floating_point()

    def _here(self, tensor: Tensor) -> Tensor:
        if tensor.device == self.device or (tensor.device.type == "cpu" and not tensor.dim()):
            return tensor
        version = 0 if tensor.is_inference() else tensor._version
        if tensor not in self._copies or self._copies[tensor][:2] != (self.device, version):
            with _disable_current_modes():  # a recording takes the copy for a constant
                self._copies[tensor] = self.device, version, tensor.detach().to(self.device)
        return self._copies[tensor][-1]


def _autocast(name: str, arguments: Any) -> Any:
    if name not in AUTOCAST_DOWN | AUTOCAST_UP or arguments[1].get("dtype"):
        return arguments
    dtype = torch.get_autocast_dtype("cuda") if name in AUTOCAST_DOWN else torch.float32
    return each(lambda x: x.to(dtype) if x.is_floating_point() and x.dtype != torch.float64 else x, arguments)
