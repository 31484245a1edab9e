"""A tensor that shows the dtype which the reference expects, and holds its values in a wider one."""

import sys
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor
from torch.utils._mode_utils import no_dispatch

from runner.standalone.tensor_trees import each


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
