"""The case that stands for one call of an operator in a trace, and the readers of torch's own operators."""

import math
from collections.abc import Callable
from functools import cache, partial
from typing import Any

from runner.importers.traces.operator_call import Fields, OperatorCall, require
from runner.importers.traces.server_operators import server_operators

PLAIN = "runner.ops.traced"
UNARY = ("abs", "cos", "erf", "exp", "gelu", "neg", "relu", "sigmoid", "silu", "sin", "softplus", "tanh")
# They only describe or allocate memory. What they copy, they copy with another operator.
WITHOUT_KERNEL = {
    f"aten::{name}"
    for names in (
        "view _unsafe_view reshape _reshape_alias view_as flatten unflatten as_strided as_strided_ alias",
        "t transpose permute squeeze unsqueeze slice select narrow split split_with_sizes chunk unbind detach detach_",
        "empty empty_like empty_strided new_empty resize_ lift_fresh result_type resolve_conj resolve_neg",
        "expand expand_as to _to_copy type_as contiguous clone dropout",
    )
    for name in names.split()
}
POSITIVE = {"low": 0.1, "high": 10}
# A trace gives the members of torch's enums by number.
SCALAR_TYPES = {"5": "float16", "6": "float32", "15": "bfloat16"}
RECIPES = {("0", "0"): "tensor", ("1", "1"): "token", ("4", "5"): "block"}


def case_of(name: str, call: OperatorCall) -> Fields | None:
    try:
        fields = readers()[name](call)
    except (ValueError, LookupError, TypeError):
        return None
    is_empty = any(value == 0 and type(value) is int for value in fields.values())
    return None if is_empty else {key: value for key, value in fields.items() if value is not None}


def _product(call: OperatorCall, first: int = 0) -> Fields:
    a, b = call.dims[first : first + 2]
    require(len(b) == 2 or a[:-2] == b[:-2])
    count = math.prod(b[:-2])
    fields = {"op": "gemm", "dtype": call.dtype(first, first + 1), "m": math.prod(a[:-1]) // max(count, 1)}
    is_transposed = bool(call.strides) and call.strides[first + 1][-2] == 1 != call.strides[first + 1][-1]
    fields |= {
        "n": b[-1],
        "k": b[-2],
        "batch_count": count if count != 1 else None,
        "transpose_b": is_transposed or None,
    }
    has_bias = bool(first) and math.prod(call.dims[0]) == b[-1]
    require(has_bias or not first or call.number(3) == 0)  # with a beta of 0, the first argument is not read
    return fields | {"bias": has_bias or None}


def _linear(call: OperatorCall) -> Fields:
    (n, k), bias = call.dims[1], bool(call.dims[2]) or None
    sizes = {"m": math.prod(call.dims[0][:-1]), "n": n, "k": k}
    # Under autocast the dtypes differ, and a second linear inside this one has the true ones.
    return {"op": "gemm", "dtype": call.dtype(0, 1), **sizes, "transpose_b": True, "bias": bias}


def _scaled(call: OperatorCall, granularity: str, dtype: str, bias: int | None = None, **more: Any) -> Fields:
    (m, k), (*_, n) = call.dims[:2]
    own_format = {"c10::Float8_e4m3fn": "fp8", "c10::Float8_e4m3fnuz": "fp8_fnuz", "signed char": "int8"}[call.types[0]]
    sizes = {"m": m, "n": n, "k": k, "bias": bool(bias and call.dims[bias]) or None}
    return {"op": "scaled_gemm", "dtype": dtype, **sizes, "format": own_format, "granularity": granularity, **more}


def _scaled_product(call: OperatorCall) -> Fields:
    (m, _), (_, n) = call.dims[:2]
    scales = math.prod(call.dims[2]) + math.prod(call.dims[3])
    return _scaled(call, {m + n: "token", 2: "tensor"}.get(scales, "block"), SCALAR_TYPES[call.value(6)], bias=4)


def _scaled_product_by_recipes(call: OperatorCall) -> Fields:
    granularity = RECIPES[call.value(3).strip("[]"), call.value(6).strip("[]")]
    return _scaled(call, granularity, SCALAR_TYPES[call.value(9)], bias=8)


def _scaled_groups(call: OperatorCall) -> Fields:
    """No quantised op has groups, so each is a call of its own."""
    (m, _), (groups, _, _) = call.dims[:2]
    return _scaled(call, "token", "bfloat16", calls=min(m, groups)) | {"m": math.ceil(m / groups)}


def _grouped_product(call: OperatorCall) -> Fields:
    (m, k), (groups, _, n) = call.dims[:2]
    return {"op": "grouped_gemm", "dtype": call.dtype(0, 1), "m": m, "n": n, "k": k, "num_groups": groups}


def _attention(call: OperatorCall) -> Fields:
    (batch, heads, q_len, head_dim), (_, kv_heads, kv_len, _), (*_, value_dim) = call.dims[:3]
    fields = {"op": "attention", "dtype": call.dtype(0, 1, 2), "batch": batch, "num_heads": heads}
    fields |= {
        "num_kv_heads": kv_heads,
        "head_dim": head_dim,
        "head_dim_v": value_dim if value_dim != head_dim else None,
    }
    options = {"causal": call.value(5) == "True", "bias": bool(call.dims[3]) or None}
    return fields | {"q_len": q_len, "kv_len": kv_len} | options


def _norm(op: str, eps: int, call: OperatorCall) -> Fields:
    return {"op": op, **call.rows(0, call.value(1).count(",") + 1), "eps": call.number(eps)}


def _along_rows(op: str, axis: int, call: OperatorCall) -> Fields:
    call.last_axis(axis)
    return {"op": op, **call.rows(0)} | ({"k": int(call.value(1))} if op == "top_k" else {})


def _cross_entropy(call: OperatorCall) -> Fields:
    (rows, vocab), [_] = call.dims[:2]
    return {"op": "cross_entropy", "dtype": call.dtype(0), "rows": rows, "vocab": vocab}


def _plain(op: str, reference: str, dtype: str, inputs: dict[str, Any], **fields: Any) -> Fields:
    """A case with its own reference. The shape of its input x is the field x_shape."""
    specs = {name: given if isinstance(given, dict) else {"shape": given} for name, given in inputs.items()}
    shapes = {f"{name}_shape": [int(size) for size in spec["shape"]] or [1] for name, spec in specs.items()}
    require(all(map(all, shapes.values())))
    specs = {name: spec | {"shape": f"{name}_shape"} for name, spec in specs.items()}
    return {"op": op, "reference": f"{PLAIN}:{reference}", "dtype": dtype, "inputs": specs, **shapes, **fields}


def _unary(name: str, bounds: Fields, call: OperatorCall) -> Fields:
    return _plain(name, "unary", call.dtype(0), {"x": {"shape": call.dims[0], **bounds}}, function=name)


def _binary(name: str, call: OperatorCall) -> Fields:
    (x, y), is_power = call.dims[:2], name == "pow"
    if not y:  # the trace has lost the value of a number in a tensor's place
        other = call.number(1) or 0.5
        bounds = POSITIVE if is_power and not other.is_integer() else {}
        return _plain(name, "with_number", call.dtype(0), {"x": {"shape": x, **bounds}}, function=name, other=other)
    require(not is_power)
    inputs = {"x": x, "y": {"shape": y, **(POSITIVE if name == "div" else {})}}
    return _plain(name, "binary", call.dtype(0, 1), inputs, function=name)


def _reduction(name: str, call: OperatorCall) -> Fields:
    call.last_axis(1)
    return _plain(name, "along_rows", call.dtype(0), {"x": call.dims[0]}, function=name)


def _cat(call: OperatorCall) -> Fields:
    x, *others = filter(all, call.dims[0])
    if not others:  # as when a cache starts empty
        return _plain("copy", "copy", call.usual_dtype, {"x": x}, to=call.usual_dtype)
    [y] = others
    return _plain("cat", "cat", call.usual_dtype, {"x": x, "y": y}, axis=int(call.value(1)) % len(x) - len(x))


def _copy(call: OperatorCall) -> Fields:
    return _plain("copy", "copy", call.dtype(1), {"x": call.dims[0]}, to=call.dtype(0))


def _embedding(call: OperatorCall) -> Fields:
    (rows, width), count = call.dims[0], math.prod(call.dims[1])
    inputs = {"weight": [rows, width], "ids": {"shape": [count], "dtype": "int64", "low": 0, "high": rows}}
    traffic = f"2 * {count} * bytes_weight // {rows} + bytes_ids"  # it reads only the rows that it gives
    return _plain("embedding", "embedding", call.dtype(0), inputs, bytes=traffic)


ATEN: dict[str, Callable[[OperatorCall], Fields]] = {
    **dict.fromkeys(("mm", "bmm", "matmul"), _product),
    **dict.fromkeys(("addmm", "baddbmm"), partial(_product, first=1)),
    "linear": _linear,
    "_scaled_mm": _scaled_product,
    "_scaled_mm_v2": _scaled_product_by_recipes,
    "_scaled_grouped_mm": _scaled_groups,
    "_int_mm": lambda call: _scaled(call, "tensor", "float32"),
    "_grouped_mm": _grouped_product,
    "scaled_dot_product_attention": _attention,
    **dict.fromkeys(("layer_norm", "native_layer_norm"), partial(_norm, "layer_norm", 4)),
    **dict.fromkeys(("rms_norm", "_fused_rms_norm"), partial(_norm, "rms_norm", 3)),
    "_softmax": partial(_along_rows, "softmax", 1),
    "topk": partial(_along_rows, "top_k", 2),
    "cross_entropy_loss": _cross_entropy,
    **{name: partial(_unary, name, {}) for name in UNARY},
    **{name: partial(_unary, name, POSITIVE) for name in ("log", "rsqrt", "sqrt")},
    **{name + end: partial(_binary, name) for name in ("add", "sub", "mul", "div", "pow") for end in ("", "_")},
    **{name: partial(_reduction, name) for name in ("mean", "sum")},
    "cat": _cat,
    "copy_": _copy,
    "embedding": _embedding,
}


@cache
def readers() -> dict[str, Callable[[OperatorCall], Fields]]:
    return {**{f"aten::{name}": reader for name, reader in ATEN.items()}, **server_operators()}
