"""Gives the interpreter the functions of libdevice, and the single PTX instructions that kernels often write inline."""

import re
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from triton.runtime import interpreter


def _from_torch(function: Callable[..., torch.Tensor]) -> Callable[..., Any]:
    return lambda x: function(torch.tensor(x, device="cpu")).numpy()


# By the symbol without its vendor's prefix and the letters for its type. Floats arrive as float64.
_LIBDEVICE: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name) for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh", "hypot", "sqrt", "cbrt")},
    **{name: getattr(np, name) for name in ("exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "ldexp")},
    **{name: getattr(np, name) for name in ("floor", "ceil", "trunc", "rint", "abs", "fabs", "fmod", "copysign")},
    **{name: getattr(np, name) for name in ("isnan", "isinf", "isfinite", "signbit")},
    **{f"a{name}": getattr(np, f"arc{name}") for name in ("sin", "cos", "tan", "tan2", "sinh", "cosh", "tanh")},
    **{name: _from_torch(getattr(torch.special, name)) for name in ("erf", "erfc", "erfcx", "erfinv")},
    **dict.fromkeys(("nearbyint", "llrint", "float2int_rn"), np.rint),
    **dict.fromkeys(("round", "llround"), lambda x: np.trunc(x) + np.trunc(2 * np.modf(x)[0])),
    **dict.fromkeys(("pow", "powi"), np.power),
    **dict.fromkeys(("divide", "div_rn"), np.divide),
    **dict.fromkeys(("rsqrt", "rsqrt_rn"), lambda x: 1 / np.sqrt(x)),
    **dict.fromkeys(("fma", "fma_rn", "fmaf_rn"), lambda x, y, z: x * y + z),
    "add_rn": np.add,
    "sub_rn": np.subtract,
    "mul_rn": np.multiply,
    "rcp_rn": np.reciprocal,
    "sqrt_rn": np.sqrt,
    "llabs": np.abs,
    "finite": np.isfinite,
    "scalbn": np.ldexp,
    "float2int_rz": np.trunc,
    "float2int_rd": np.floor,
    "float2int_ru": np.ceil,
    "float_as_int": lambda x: x.astype(np.float32).view(np.int32),
    "float_as_uint": lambda x: x.astype(np.float32).view(np.uint32),
    **dict.fromkeys(("int_as_float", "uint_as_float"), lambda x: x.view(np.float32)),
    "popc": np.vectorize(lambda x: (int(x) % 2**32).bit_count()),
    "clz": np.vectorize(lambda x: 32 - (int(x) % 2**32).bit_length()),
    "ffs": np.vectorize(lambda x: (int(x) & -int(x)).bit_length()),
    "exp10": lambda x: 10**x,
    "sinpi": lambda x: np.sin(np.pi * np.fmod(x, 2)),
    "cospi": lambda x: np.cos(np.pi * np.fmod(x, 2)),
    "saturate": lambda x: np.fmin(np.fmax(x, 0), 1),
    "lgamma": _from_torch(torch.lgamma),
    "normcdf": _from_torch(lambda x: torch.erfc(-x * 0.5**0.5) / 2),
    "normcdfinv": _from_torch(torch.special.ndtri),
    "cyl_bessel_i0": _from_torch(torch.special.i0),
    "cyl_bessel_i1": _from_torch(torch.special.i1),
}
_ONE_INSTRUCTION = re.compile(r"\s*(tanh|ex2|lg2|rcp|sqrt|rsqrt|sin|cos)\.approx(\.ftz)?\.f32\s+\$0,\s*\$1;\s*")
_PTX_NAMES = {"ex2": "exp2", "lg2": "log2", "rcp": "rcp_rn"}
# These only order one launch after another, as the interpreter does anyway.
_NO_EFFECT = re.compile(r"\s*griddepcontrol\.\w+;\s*(//.*)?")


def patch_libdevice() -> None:
    interpreter.InterpreterBuilder.create_extern_elementwise = _extern
    interpreter.InterpreterBuilder.create_inline_asm = _inline_assembly


def _extern(builder: Any, library: str, path: str, symbol: str, args: Any, dtype: Any, is_pure: bool) -> Any:
    name = re.sub(r"^__(nv|ocml|triton_hip)_(fast_)?|_f(16|32|64)$", "", symbol)
    spellings = (name, name.removesuffix("f"), name.removesuffix("d"), name[1:], name[1:-1])
    function = next((_LIBDEVICE[each] for each in spellings if each in _LIBDEVICE), None)
    if function is None:
        raise NotImplementedError(f"it has no {symbol}")
    return _applied(function, args, dtype)


def _inline_assembly(builder: Any, text: str, constraints: str, args: Any, dtypes: Any, *_: Any) -> Any:
    if found := _ONE_INSTRUCTION.fullmatch(text):
        result = _applied(_LIBDEVICE[_PTX_NAMES.get(found[1], found[1])], args, dtypes[0])
    elif _NO_EFFECT.fullmatch(text):
        result = builder.get_int32(0)
    else:
        raise NotImplementedError("it runs no inline assembly")
    return SimpleNamespace(get_result=lambda number: result)


def _applied(function: Callable[..., Any], args: Any, dtype: Any) -> Any:
    result = function(*(x.data.astype(np.float64) if x.dtype.is_floating() else x.data for x in args))
    return interpreter.TensorHandle(np.asarray(result).astype(interpreter._get_np_dtype(dtype)), dtype.scalar)
