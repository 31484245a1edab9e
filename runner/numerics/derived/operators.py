"""What kind of step each of torch's operators is, and the textbook formulas that torch's decompositions lack."""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch._decomp import decomposition_table

COMPOSITE = torch.DispatchKey.CompositeImplicitAutograd

NAMES = {
    # Exact: these move, select or make values.
    "move": """clone cat stack index _unsafe_index index_select gather take embedding where masked_fill masked_select
        masked_scatter index_put _index_put_impl _unsafe_index_put index_copy index_fill scatter slice_scatter put
        select_scatter diagonal_scatter as_strided_scatter flip roll repeat tril triu constant_pad_nd _unsafe_view
        neg abs relu clamp clamp_min clamp_max hardtanh maximum minimum fmax fmin amax amin aminmax max min median
        cummax cummin copysign nan_to_num fill zero full full_like new_full zeros zeros_like new_zeros ones ones_like
        new_ones scalar_tensor eye isnan isinf isposinf isneginf signbit any all logical_not logical_and logical_or
        nonzero max_pool2d_with_indices max_pool3d_with_indices adaptive_max_pool2d adaptive_max_pool3d complex
        _unique2 unique_dim unique_consecutive repeat_interleave im2col _conj_physical""",
    "empty": "empty empty_like empty_strided empty_permuted new_empty new_empty_strided",
    "cast": "_to_copy",
    "copy": "copy",
    # Arithmetic. Any operator that is not listed, and has no decomposition, is a function.
    "add": "add sub rsub",
    "multiply": "mul div reciprocal sqrt rsqrt",
    "function": "pow exp exp2 expm1 log log2 log10 log1p sin cos tan tanh sigmoid erf erfc arange",
    "matmul": "mm bmm mv dot convolution convolution_backward",
    "sum": "sum nansum mean cumsum avg_pool2d avg_pool3d _adaptive_avg_pool2d _adaptive_avg_pool3d prod cumprod",
    "scatter_sum": "index_add scatter_add scatter_reduce",
    # These have a discrete outcome.
    "rounding": "round floor ceil trunc sign sgn bucketize",
    "comparison": "lt le gt ge eq ne",
    "selection": "topk sort argmax argmin kthvalue",
    # Their result leaves torch.
    "answer": "equal allclose _local_scalar_dense",
}
MOVES = frozenset({"move", "copy", "cast"})
ARITHMETIC = frozenset({"add", "multiply", "function", "matmul", "sum", "scatter_sum"})
EXPONENTIALS = ("exp", "exp2")

KINDS = {name: kind for kind, names in NAMES.items() for name in names.split()}
OVERLOADS = dict.fromkeys(["max.dim", "min.dim", "median.dim"], "selection") | {
    "view.dtype": "bit_cast",
    "lift_fresh.default": "literal",
    "copy_.default": "copy",
    "scatter.reduce": "function",
    "scatter.value_reduce": "function",
}


@cache
def name_of(func: Any) -> str:
    """Gives the same name for an operator and its in-place form."""
    return func.overloadpacket.__name__.removesuffix("_")


@cache
def kind_of(func: Any) -> str:
    """Beside the keys of NAMES, it gives kinds that only the recording knows, such as "view" and "in_place"."""
    if func.namespace != "prim" and torch._C._dispatch_has_kernel_for_dispatch_key(func.name(), COMPOSITE):
        return "composite"
    if func.namespace != "aten":
        return "other"
    if func.__name__ in OVERLOADS:
        return OVERLOADS[func.__name__]
    if torch.Tag.inplace_view in func.tags:
        return "reshape_in_place"
    if any(argument.is_out for argument in func._schema.arguments):
        return "out"
    if func.is_view:
        return "view"
    kind = KINDS.get(name_of(func), "other")
    if func.overloadpacket.__name__.endswith("_") and kind != "move" and hasattr(torch.ops.aten, name_of(func)):
        return "in_place"
    return kind


def named_arguments(func: Any, args: Any, kwargs: Any) -> dict[str, Any]:
    given = {each.name: each.default_value for each in func._schema.arguments}
    return given | dict(zip(given, args, strict=False)) | kwargs


def terms_of(name: str, args: Any, result: Tensor) -> float:
    """Counts the terms in each element of a sum or a matmul."""
    if name == "convolution":
        return math.prod(args[1].shape[1:])
    if name == "convolution_backward":
        return args[0].numel() * math.prod(args[2].shape[1:]) / max(1, result.numel())
    if KINDS[name] == "matmul":
        return args[0].shape[-1]
    if name in ("cumsum", "cumprod"):
        return args[0].shape[args[1]] if args[0].dim() else 1
    return max(1, args[0].numel() / max(1, result.numel()))


def _wide(x: Tensor) -> Tensor:
    return x.to(torch.promote_types(x.dtype, torch.float32))


def _var_mean(x: Tensor, dim: Any = None, *, correction: Any = None, keepdim: bool = False) -> tuple[Tensor, Tensor]:
    mean = _wide(x).mean(dim, keepdim=True)
    squares = (_wide(x) - mean).abs().square().sum(dim, keepdim=keepdim)
    count = x.numel() // max(1, mean.numel()) - (1 if correction is None else correction)
    return (squares / max(0, count)).to(x.dtype), mean.reshape(squares.shape).to(x.dtype)


def _add_matmul(start: Tensor, a: Tensor, b: Tensor, *, beta: float = 1, alpha: float = 1) -> Tensor:
    product = _wide(a) @ _wide(b) if alpha == 1 else alpha * (_wide(a) @ _wide(b))
    return (product + (_wide(start) if beta == 1 else beta * _wide(start)) if beta else product).to(a.dtype)


def _scaled_mm(
    a: Tensor, b: Tensor, scale_a: Tensor, scale_b: Tensor, bias: Any = None, _: Any = None, dtype: Any = None, *__: Any
) -> Tensor:
    product = a.float() @ b.float() * scale_a * scale_b
    return (product if bias is None else product + bias).to(dtype or a.dtype)


def _divide(a: Any, b: Any, *, rounding_mode: str | None = "floor") -> Tensor:
    return a / b if rounding_mode is None else getattr(torch, rounding_mode)(a / b)


aten = torch.ops.aten
FORMULAS: dict[Any, Callable[..., Any]] = {
    aten.var_mean.correction: _var_mean,
    aten.var.correction: lambda *args, **kwargs: _var_mean(*args, **kwargs)[0],
    **dict.fromkeys([aten.addmm.default, aten.baddbmm.default, aten.addmv.default], _add_matmul),
    aten._conj.default: aten._conj_physical.default,
    aten._scaled_mm.default: _scaled_mm,
    aten.div.Tensor_mode: _divide,
    aten.floor_divide.default: _divide,
    **dict.fromkeys([aten.remainder.Tensor, aten.remainder.Scalar], lambda a, b: a - _divide(a, b) * b),
    **dict.fromkeys([aten.fmod.Tensor, aten.fmod.Scalar], lambda a, b: a - (a / b).trunc() * b),
}


@cache
def formula_of(func: Any) -> Callable[..., Any] | None:
    """Gives the operator in terms of simpler ones."""
    if func.namespace == "prims":
        return func.impl_aten
    if func in FORMULAS or kind_of(func) != "other":
        return FORMULAS.get(func)
    return decomposition_table.get(func)
