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
    "step": """add sub rsub mul div reciprocal pow sqrt rsqrt exp exp2 expm1 log log2 log10 log1p sin cos tan tanh
        sigmoid erf erfc arange""",
    "product": "mm bmm mv dot addmm baddbmm addmv convolution convolution_backward",
    "sum": "sum nansum mean cumsum avg_pool2d avg_pool3d _adaptive_avg_pool2d _adaptive_avg_pool3d prod cumprod",
    "scatter_sum": "index_add scatter_add scatter_reduce",
    "softmax": "_softmax _safe_softmax _log_softmax",
    "softmax_backward": "_softmax_backward_data",
    "rounding": "round floor ceil trunc sign sgn bucketize",
    "comparison": "lt le gt ge eq ne",
    "selection": "topk sort argmax argmin kthvalue",
    "answer": "equal allclose _local_scalar_dense",
    "cast": "_to_copy",
    "copy": "copy",
}
KINDS = {name: kind for kind, names in NAMES.items() for name in names.split()}
OVERLOADS = dict.fromkeys(["max.dim", "min.dim", "median.dim"], "selection") | {
    "view.dtype": "bit_cast",
    "lift_fresh.default": "constant",
    "copy_.default": "copy",
    "scatter.reduce": "step",
    "scatter.value_reduce": "step",
}


@cache
def name_of(func: Any) -> str:
    """The same for an operator and its in-place form."""
    return func.overloadpacket.__name__.removesuffix("_")


@cache
def kind_of(func: Any) -> str:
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


def factors_of(name: str) -> slice:
    """Which of a product's arguments are multiplied."""
    return slice(1, 3) if "add" in name else slice(0, 3 if name == "convolution_backward" else 2)


def terms_of(name: str, args: Any, result: Tensor) -> float:
    """How many terms each element of a sum or a product's result has."""
    if name == "convolution":
        return math.prod(args[1].shape[1:])
    if name == "convolution_backward":
        return args[0].numel() * math.prod(args[2].shape[1:]) / max(1, result.numel())
    if KINDS[name] == "product":
        return args[factors_of(name)][0].shape[-1]
    if name in ("cumsum", "cumprod"):
        return args[0].shape[args[1]] if args[0].dim() else 1
    return max(1, args[0].numel() / max(1, result.numel()))


def _var_mean(x: Tensor, dim: Any = None, *, correction: Any = None, keepdim: bool = False) -> tuple[Tensor, Tensor]:
    wide = x.to(torch.promote_types(x.dtype, torch.float32))
    mean = wide.mean(dim, keepdim=True)
    squares = (wide - mean).abs().square().sum(dim, keepdim=keepdim)
    count = x.numel() // max(1, mean.numel()) - (1 if correction is None else correction)
    return (squares / max(0, count)).to(x.dtype), mean.reshape(squares.shape).to(x.dtype)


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
    aten._conj.default: aten._conj_physical.default,
    aten._scaled_mm.default: _scaled_mm,
    aten.div.Tensor_mode: _divide,
    aten.floor_divide.default: _divide,
    **dict.fromkeys([aten.remainder.Tensor, aten.remainder.Scalar], lambda a, b: a - _divide(a, b) * b),
    **dict.fromkeys([aten.fmod.Tensor, aten.fmod.Scalar], lambda a, b: a - (a / b).trunc() * b),
}


@cache
def formula_of(func: Any) -> Callable[..., Any] | None:
    """The operator in terms of simpler ones."""
    if func.namespace == "prims":
        return func.impl_aten
    if func in FORMULAS or kind_of(func) != "other":
        return FORMULAS.get(func)
    return decomposition_table.get(func)
