"""Runs a function with all floats in one dtype, and lets one of torch's operators on one line be replaced."""

import contextlib
import os
import sys
from collections import Counter
from typing import Any, NamedTuple

import torch
from torch._decomp import decomposition_table
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

aten = torch.ops.aten
HALVES = (torch.bfloat16, torch.float16)
# A kernel spells these out, so a fault can lie inside them.
SPELT_OUT = [
    "_softmax",
    "_safe_softmax",
    "_log_softmax",
    "_softmax_backward_data",
    "_log_softmax_backward_data",
    "native_layer_norm",
    "native_layer_norm_backward",
    "native_group_norm",
    "native_group_norm_backward",
    "_fused_rms_norm",
    "_fused_rms_norm_backward",
    "gelu",
    "gelu_backward",
    "silu",
    "silu_backward",
    "sigmoid_backward",
    "tanh_backward",
    "softplus",
    "softplus_backward",
    "logsumexp",
    "addmm",
    "baddbmm",
    "nll_loss_forward",
    "nll_loss_backward",
    "linalg_vector_norm",
    "addcmul",
    "addcdiv",
    "lerp",
    "threshold_backward",
]
# Later visits of one line, and later nodes of one kind, count as one place.
MOST_PLACES = 6
NOT_THE_FUNCTIONS = (os.path.dirname(torch.__file__), os.path.dirname(__file__), contextlib.__file__)


class Site(NamedTuple):
    where: str  # a line, or a node of the backward pass
    operator: str
    ordinal: int  # among the uses of that operator there
    is_backward: bool

    def __str__(self):
        return f"{self.operator}#{self.ordinal} at {self.where}"


class Call(NamedTuple):
    func: Any
    args: tuple
    kwargs: dict

    def __call__(self, *args):
        return self.func(*args, *self.args[len(args) :], **self.kwargs)


class Rewriting(TorchDispatchMode):
    """`change` takes each call at `site`, and gives its result. `seen` has the first call at every site."""

    def __init__(self, site=None, change=None):
        super().__init__()
        self.site, self.change, self.seen, self.visits = site, change, {}, Counter()
        self._where, self._ordinals, self._nodes, self._inside = None, Counter(), {}, []

    @classmethod
    def _should_skip_dynamo(cls):
        return False

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        kwargs, name = kwargs or {}, func.overloadpacket.__name__
        if name in SPELT_OUT and func in decomposition_table and func not in self._inside:
            self._inside.append(func)
            try:
                with self:
                    return decomposition_table[func](*args, **kwargs)
            finally:
                self._inside.pop()
        tensors = [each for each in tree_leaves(args) if isinstance(each, torch.Tensor)]
        if func.is_view or not any(each.dtype in (torch.float32, torch.float64) for each in tensors):
            return func(*args, **kwargs)
        is_in_place = name.endswith("_") and hasattr(aten, name[:-1]) and name not in ("copy_", "fill_", "zero_")
        site = self._site_of(name.removesuffix("_"))
        target, options = args[0] if is_in_place else kwargs.get("out"), {k: v for k, v in kwargs.items() if k != "out"}
        call = Call(func if target is None else getattr(aten, site.operator), args, options)
        self.seen.setdefault(site, call)
        self.visits[site] += 1
        if site != self.site:
            return func(*args, **kwargs)
        return self.change(call) if target is None else target.copy_(self.change(call))

    def _site_of(self, operator):
        if node := torch._C._current_autograd_node():
            visit, ranks = node._sequence_nr(), self._nodes.setdefault(node.name(), {})
            where = f"{node.name()}.{ranks.setdefault(visit, min(len(ranks), MOST_PLACES))}"
        else:
            frame = sys._getframe()
            while frame.f_code.co_filename.startswith(NOT_THE_FUNCTIONS):
                frame = frame.f_back
            visit = where = f"{frame.f_code.co_name}:{frame.f_lineno}"
        if visit != self._where:
            self._where, self._ordinals = visit, Counter()
        self._ordinals[operator] += 1
        return Site(where, operator, min(self._ordinals[operator], MOST_PLACES), bool(node))


class InFloat64(torch.overrides.TorchFunctionMode):
    """Takes every request for float32 as one for float64."""

    def __torch_function__(self, func, types, args=(), kwargs=None):
        wide = {} if func is torch.Tensor.view else {torch.float32: torch.float64}  # a view would read other bits
        args, kwargs = tree_map_only(torch.dtype, lambda dtype: wide.get(dtype, dtype), (args, kwargs or {}))
        result = (torch.Tensor.double if func is torch.Tensor.float else func)(*args, **kwargs)
        return result.double() if getattr(result, "dtype", None) == torch.float32 else result


def widened(arguments, dtype):
    def wide(tensor):
        is_float = tensor.dtype in (*HALVES, torch.float32)
        return tensor.detach().to(dtype if is_float else tensor.dtype, copy=True, memory_format=torch.contiguous_format)

    return tree_map_only(torch.Tensor, wide, arguments)
