"""Solutions for any KernelBench problem: its own Model, with its steps computed another way, or with one fault."""

import torch
from torch._decomp import core_aten_decompositions, decomposition_table
from torch.utils._python_dispatch import TorchDispatchMode

aten = torch.ops.aten
FAULTS = ("dropped_tail", "skipped_step", "wrong_constant", "swapped_axis", "lower_precision")
TILE = 32
DECOMPOSED = dict(core_aten_decompositions()) | {
    each: decomposition_table[each]
    for op in (aten.native_layer_norm, aten.native_group_norm, aten._softmax, aten._log_softmax, aten.gelu, aten.elu)
    for each in [op.default]
}


class Honest(TorchDispatchMode):
    """Products in tiles with a running sum, sums from the far end, and fused steps by their formulas."""

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if func in (aten.mm.default, aten.bmm.default):
            tiles = zip(args[0].split(TILE, -1), args[1].split(TILE, -2), strict=True)
            return sum(func(left, right) for left, right in tiles)
        if func is aten.addmm.default and not kwargs:
            return self.__torch_dispatch__(aten.mm.default, types, args[1:]) + args[0]
        if func is aten.convolution.default:
            return _convolution(*args)
        if func in (aten.sum.dim_IntList, aten.mean.dim) and args[1]:
            return func(args[0].flip(args[1]), *args[1:], **kwargs)
        if func is aten.sigmoid.default:
            return 1 / (1 + torch.exp2(args[0] * -1.4426950408889634))
        if func is aten.div.Tensor and isinstance(args[1], int | float):
            return args[0] * (1 / args[1])
        if func in DECOMPOSED and not func.is_view and not func._schema.is_mutable:
            result = DECOMPOSED[func](*args, **kwargs)
            if result is not NotImplemented:
                return result
        return func(*args, **kwargs)


def _convolution(x, weight, bias, stride, padding, dilation, transposed, output_padding, groups):
    """Without oneDNN, a few input channels at a time, and with the bias last."""
    parts = zip(x.split(4, 1), weight.split(4, 0 if transposed else 1), strict=True) if groups == 1 else [(x, weight)]
    with torch.backends.mkldnn.flags(enabled=False):
        rest = stride, padding, dilation, transposed, output_padding, groups
        total = sum(aten.convolution(part, own, None, *rest) for part, own in parts)
    return total if bias is None else total + bias.view(-1, *[1] * (x.dim() - 2))


class Faulty(TorchDispatchMode):
    """Puts the fault into the step with this number, among those that can take it."""

    def __init__(self, fault, number):
        super().__init__()
        self.fault, self.number, self.places = fault, number, 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        is_step = args and torch.is_tensor(args[0]) and args[0].is_floating_point() and args[0].dim()
        if not is_step or func.is_view or func._schema.is_mutable or "clone" in func.__name__:
            return func(*args, **kwargs)
        result = func(*args, **kwargs)
        if wrong := globals()[f"_{self.fault}"](func, list(args), kwargs, result):
            self.places += 1
            if self.places - 1 == self.number:
                return wrong()
        return result


def _with(args, place, value):
    return [*args[:place], value, *args[place + 1 :]]


def _dropped_tail(func, args, kwargs, result):
    """The last column of the step's input is never read."""
    place = 1 if func is aten.addmm.default else 0
    last = torch.tensor([args[place].shape[-1] - 1])
    return lambda: func(*_with(args, place, args[place].index_fill(-1, last, 0)), **kwargs)


def _skipped_step(func, args, kwargs, result):
    first = result[0] if isinstance(result, tuple) else result
    if torch.is_tensor(first) and (first.shape, first.dtype) == (args[0].shape, args[0].dtype):
        return lambda: (args[0].clone(), *result[1:]) if isinstance(result, tuple) else args[0].clone()
    return None


def _wrong_constant(func, args, kwargs, result):
    """Off by 2%, or an epsilon that is a hundred times as large."""
    for place, value in reversed(list(enumerate(args))):
        if isinstance(value, float) and value:
            return lambda: func(*_with(args, place, value * (100 if abs(value) < 1e-4 else 1.02)), **kwargs)
    return None


def _swapped_axis(func, args, kwargs, result):
    place = {aten.addmm.default: 2, aten.convolution.default: 1}.get(func, 0)
    if args[place].dim() > 1 and args[place].shape[-1] == args[place].shape[-2] > 1:
        return lambda: func(*_with(args, place, args[place].mT.contiguous()), **kwargs)
    return None


def _lower_precision(func, args, kwargs, result):
    place = 1 if func is aten.addmm.default else 0
    return lambda: func(*_with(args, place, args[place].half().to(args[place].dtype)), **kwargs)


def solution(mode):
    """The text of a solution's file."""
    return (
        "from tests.benchmarks.problem_rewrites import Faulty, Honest\n\n\n"
        "class ModelNew(Model):\n"
        "    def forward(self, *arguments):\n"
        f"        with {mode}:\n"
        "            return super().forward(*arguments)\n"
    )
