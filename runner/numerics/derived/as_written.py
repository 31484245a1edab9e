"""Runs a reference in its own dtypes."""

from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from runner.numerics.derived.wide_tensor import eager
from runner.standalone.tensor_trees import Call, Tensors, each, tensors_in

HALVES = (torch.bfloat16, torch.float16)
PRODUCTS = frozenset(
    ["mm", "bmm", "mv", "dot", "addmm", "baddbmm", "addbmm", "addmv", "convolution", "convolution_backward"]
)


def run_as_written(call: Call, tensors: Tensors) -> Tensors:
    with eager(), torch.no_grad(), _WideProducts():
        results = call({name: tensor.detach().clone() for name, tensor in tensors.items()})
    return {name: result.detach() for name, result in results.items()}


def with_wide_products(func: Any, args: Any, kwargs: Any) -> Any:
    """Runs an operator. A CPU may be a hundred times slower at a half-precision product, so that is done in float32."""
    first = args[0] if func.overloadpacket.__name__ in PRODUCTS and "out" not in kwargs else None
    if not isinstance(first, Tensor) or first.dtype not in HALVES or not first.is_cpu or "dtype" in func.__name__:
        return func(*args, **kwargs)
    if any(tensor.dtype != first.dtype for tensor in tensors_in(args)):  # torch refuses that, in its own words
        return func(*args, **kwargs)
    return each(lambda result: result.to(first.dtype), func(*each(Tensor.float, args), **kwargs))


class _WideProducts(TorchDispatchMode):
    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return with_wide_products(func, args, kwargs or {})


def is_same(part: Tensor, whole: Tensor) -> bool:
    """Compares two results of one reference, which ran on tensors of different sizes."""
    if part.shape != whole.shape or part.dtype != whole.dtype:
        return False
    if torch.equal(part, whole):
        return True
    if not part.is_floating_point():
        return False
    # A product of another size may sum in another order. That moves few half-precision elements, and others little.
    found, wanted = (tensor.double().nan_to_num(0, 0, 0) for tensor in (part, whole))
    tolerance = torch.finfo(part.dtype).eps * (16 if part.dtype.itemsize > 2 else 0.05)
    return bool((found - wanted).abs().sum() <= tolerance * wanted.abs().sum())
