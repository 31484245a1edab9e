"""A tensor that shows the dtype which the reference expects, and holds its values in a wider one."""

import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor
from torch.utils._mode_utils import no_dispatch

Tensors = dict[str, Tensor]
Call = Callable[[Tensors], Tensors]
_PLAIN = frozenset({int, float, bool, type(None), torch.dtype})  # asking whether one is a Tensor is slow


class WideTensor(Tensor):
    wide: Tensor
    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    @staticmethod
    def __new__(cls: type["WideTensor"], wide: Tensor, dtype: torch.dtype) -> "WideTensor":
        layout = wide.shape, wide.stride(), wide.storage_offset()
        self = Tensor._make_wrapper_subclass(cls, *layout, dtype=dtype, device=wide.device)
        self.wide = wide
        return self

    @classmethod
    def __torch_dispatch__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        """Reached only if the reference keeps a tensor beyond its call."""
        return func(*each(_narrow, args), **each(_narrow, kwargs or {}))

    def take_shape(self) -> None:
        """Follow an in-place change to the shape of `wide`."""
        with no_dispatch():
            self.data = WideTensor(self.wide, self.dtype)

    def tolist(self) -> Any:
        return self.wide.tolist()

    def numpy(self, *, force: bool = False) -> Any:
        with no_dispatch():
            return _narrow(self).cpu().numpy()

    def __float__(self) -> float:
        return float(self.wide)

    def __format__(self, spec: str) -> str:
        return format(self.tolist(), spec)

    def __repr__(self) -> str:  # type: ignore[override]
        with no_dispatch():
            return repr(_narrow(self))


def eager() -> AbstractContextManager[Any]:
    """Turns off `torch.compile` in a reference. A reference that uses it has imported the compiler already."""
    return torch.compiler.set_stance("force_eager") if "torch._dynamo" in sys.modules else nullcontext()


def _narrow(tensor: Tensor) -> Tensor:
    return tensor.wide.to(tensor.dtype) if isinstance(tensor, WideTensor) else tensor


def held(tensor: Tensor) -> Tensor:
    return tensor.wide if isinstance(tensor, WideTensor) else tensor


def is_continuous(dtype: torch.dtype) -> bool:
    """False for integers and for floats of 8 bits or fewer: rounding to those is part of the op."""
    return (dtype.is_floating_point or dtype.is_complex) and dtype.itemsize > 1


def each(change: Callable[[Tensor], Any], tree: Any) -> Any:
    """Apply `change` to the tensors in an operator's arguments or results."""
    if isinstance(tree, Tensor):
        return change(tree)
    if isinstance(tree, (tuple, list)):
        items = [item if type(item) in _PLAIN else each(change, item) for item in tree]
        return items if isinstance(tree, list) else tuple(items)
    return {key: each(change, item) for key, item in tree.items()} if isinstance(tree, dict) else tree


def tensors_in(tree: Any) -> list[Tensor]:
    if isinstance(tree, Tensor):
        return [tree]
    found: list[Tensor] = []
    for item in tree.values() if isinstance(tree, dict) else tree if isinstance(tree, (tuple, list)) else ():
        if type(item) not in _PLAIN:
            found += tensors_in(item)
    return found


def device_of(tensors: Tensors) -> torch.device:
    devices = (tensor.device for tensor in tensors.values())
    return next((device for device in devices if device.type != "cpu"), torch.device("cpu"))
