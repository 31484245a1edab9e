"""The changes that make a wrong kernel, and the rewrites that keep a right one. Each takes one call of an operator."""

import math
from functools import partial

import torch
import torch.nn.functional as F

from tests.generated.sites import aten

SUMS, PRODUCTS, EXTREMES = ("sum", "mean"), ("mm", "bmm"), ("amax", "amin")
WITH_CONSTANTS = ("add", "sub", "rsub", "mul", "div", "clamp", "clamp_min", "clamp_max", "gt", "ge", "lt", "le")
UNARY = ("exp", "log", "log1p", "sqrt", "rsqrt", "tanh", "sigmoid", "erf", "abs", "neg", "relu", "round", "sin", "cos")
ELEMENTWISE = (*UNARY, "add", "sub", "mul", "div", "pow", "clamp", "clamp_min", "clamp_max", "maximum", "minimum")
GUARDS = ("clamp", "clamp_min", "clamp_max", "masked_fill", "nan_to_num", "abs")
PAIRS = (
    "add sub, mul div, exp exp2, log log2, sqrt rsqrt, sigmoid tanh, sin cos, amax amin, maximum minimum, lt le, gt ge"
)
SWAPS = {one: other for pair in map(str.split, PAIRS.split(", ")) for one, other in (pair, pair[::-1])}
SWAPS |= {"erf": "tanh", "round": "floor", "log1p": "log", "sum": "mean", "mean": "sum", "relu": "abs"}
TILE = 16


def _constant(position, change, call):
    return call(*call.args[:position], change(call.args[position]))


def _dropped(call):
    result = call()
    return call.args[0].expand_as(result).to(result.dtype, copy=True)


def _dropped_at(index, call):
    result = call().clone()
    result[index] = call.args[0].expand_as(result)[index]
    return result


def _swapped(name, call):
    return getattr(aten, name)(*call.args, **call.kwargs)


def _axis(call):
    """The last axis that a reduction takes."""
    axes = call.args[1] if len(call.args) > 1 and call.args[1] not in (None, []) else [-1]
    return axes if isinstance(axes, int) else axes[-1]


def _without(part, name, call):
    """Leaves some terms out of a sum, a product or a maximum."""
    terms = call.args[0].clone()
    along = terms if name in PRODUCTS else terms.movedim(_axis(call), -1)
    if (length := along.shape[-1]) > 1:
        tail = length - (length % TILE or min(TILE, length - 1))
        left_out = {"first term": slice(1), "last term": slice(-1, None), "tail": slice(max(1, tail), None)}[part]
        along[..., left_out] = {"amax": -3e38, "amin": 3e38}.get(name, 0)
    return call(terms)


def _parts(name, call, size):
    """Yields the sum over each tile of the terms."""
    first = call.args[0]
    if name in PRODUCTS:
        yield from map(call, first.split(size, -1), call.args[1].split(size, -2))
    else:
        for part in first.split(size, _axis(call)):
            yield call(part) * (part.numel() / first.numel() if name == "mean" else 1) if first.numel() else call()


def _length(name, call):
    return call.args[0].shape[-1 if name in PRODUCTS else _axis(call)]


def _running_sum(half, name, call):
    total = 0
    for part in _parts(name, call, max(1, _length(name, call) // 128)):
        total = _through(half, total + part)
    return total


def _through(half, values):
    return values.to(half).to(values.dtype)


def _split(name, call, stored=None):
    parts = list(_parts(name, call, max(1, math.ceil(_length(name, call) / 4))))
    return sum(_through(stored, part) if stored else part for part in reversed(parts))


def _serial(name, call):
    return sum(_parts(name, call, max(1, _length(name, call) // 64)))


def _is_number(value):
    return type(value) in (int, float) and 0 < abs(value) < math.inf


def _is_tensor(value):
    return isinstance(value, torch.Tensor) and value.is_floating_point()


def wrong_changes(site, call, half, is_in_loop):
    """Yields the kind of each change, its words, and its function. `half` is the half-precision dtype to abuse."""
    name, first = site.operator, call.args[0]
    for position, value in enumerate(call.args if name in WITH_CONSTANTS else ()):
        for factor in (
            [1.01, *([10, 0] if _is_number(value) and abs(value) < 0.01 else [])] if _is_number(value) else ()
        ):
            yield (
                "constant",
                f"{value:.4g} × {factor}",
                partial(_constant, position, partial(float.__mul__, 1.0 * factor)),
            )
    if not _is_tensor(first):
        return
    if name in (*ELEMENTWISE, *GUARDS):
        yield "lost guard" if name in GUARDS else "dropped step", "dropped", _dropped
    if name in ELEMENTWISE and first.dim():
        yield "tail", "not in the last column", partial(_dropped_at, (..., -1))
        yield "tail", "not in the last row", partial(_dropped_at, -1)
    if name in SWAPS:
        yield "swapped step", f"as {SWAPS[name]}", partial(_swapped, SWAPS[name])
    if name in ("convolution", "index_add"):
        position = 1 if name == "convolution" else 3
        yield (
            "tail",
            "without its last term",
            partial(_constant, position, lambda terms: F.pad(terms[..., :-1], (0, 1))),
        )
    if name in (*SUMS, *PRODUCTS, *UNARY, "convolution", "index_add", "cumsum"):
        yield "constant", "result × 1.01", lambda call: call() * 1.01
    if name in (*SUMS, *PRODUCTS, *EXTREMES, "cumsum") and first.dim():
        for part in ("first term", "last term", "tail"):
            yield "tail", f"without its {part}", partial(_without, part, name)
    if name in (*SUMS, *PRODUCTS) and first.dim() and _length(name, call) >= 64:
        yield "half state", "with a running sum in half", partial(_running_sum, half, name)
    if name == "add" and is_in_loop:
        yield "half state", "kept in half", lambda call: _through(half, call())
    if name == "amax":
        yield "lost guard", "as 0", lambda call: torch.zeros_like(call())
    if name == "where" and _is_tensor(call.args[-1]):
        yield "lost guard", "always the last", lambda call: call(torch.zeros_like(call.args[0]))


FORMULAS = {
    "exp": lambda x: torch.exp2(x * math.log2(math.e)),
    "log": lambda x: torch.log2(x) * math.log(2),
    "rsqrt": lambda x: 1 / x.sqrt(),
    "sqrt": lambda x: x.pow(0.5),
    "sigmoid": lambda x: 0.5 + 0.5 * torch.tanh(x / 2),
    "tanh": lambda x: torch.expm1(2 * x.clamp(-20, 20)) / (torch.exp(2 * x.clamp(-20, 20)) + 1),
    "erf": lambda x: 1 - torch.erfc(x),
    "relu": lambda x: x.clamp(min=0),
    "cos": lambda x: torch.cos(-x),
}


def right_changes(site, call, half):
    """Yields the same for rewrites that good kernels make. `half` is the dtype of a half-precision case, or None."""
    name, first = site.operator, call.args[0]
    if not _is_tensor(first):
        return
    if name in FORMULAS:
        yield "formula", "by another formula", lambda call: FORMULAS[name](call.args[0])
    if name == "div" and not call.kwargs:
        yield "formula", "by the reciprocal", lambda call: call.args[0] * (1 / call.args[1])
    if name in ("add", "mul", "sub", "div") and _is_number(call.args[1]):
        yield "scalar", "with a float32 scalar", partial(_constant, 1, lambda value: torch.tensor(1.0 * value).item())
    if name in (*SUMS, *PRODUCTS) and first.dim():
        yield "order of a sum", "split in four", partial(_split, name)
        yield "order of a sum", "tile by tile", partial(_serial, name)
    if name == "cumsum":
        yield "order of a sum", "by doubling", _by_doubling
    if name in PRODUCTS and half:
        yield "tensor cores", "with rounded factors", lambda call: call(*(_rounded(half, each) for each in call.args))


def _by_doubling(call):
    total, step = call.args[0].movedim(call.args[1], -1), 1
    while step < total.shape[-1]:
        total, step = total + F.pad(total, (step, 0))[..., :-step], 2 * step
    return total.movedim(-1, call.args[1]).contiguous()


def _rounded(half, values):
    """A kernel scales a factor that would overflow."""
    return torch.where(_through(half, values).isfinite(), _through(half, values), values)
