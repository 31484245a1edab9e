"""Makes bfloat16 and FP8 round to nearest at each operation, and FP8 saturate as on NVIDIA's GPUs."""

import functools
from typing import Any

import numpy as np
from triton.runtime import interpreter

from backends.triton.patching import around

# The bits of the largest number, of what a larger one becomes, and of NaN. FP8 saturates, as on NVIDIA's GPUs.
_FLOAT_CODES = {
    "fp32": (0x7F7FFFFF, 0x7F800000, 0x7FFFFFFF),
    "fp16": (0x7BFF, 0x7C00, 0x7FFF),
    "bf16": (0x7F7F, 0x7F80, 0x7FFF),
    "fp8e4nv": (0x7E, 0x7E, 0x7F),
    "fp8e5": (0x7B, 0x7B, 0x7F),
    "fp8e4b8": (0x7F, 0x7F, 0x80),
    "fp8e5b16": (0x7F, 0x7F, 0x80),
    "fp8e4b15": (0x7E, 0x7E, 0x7F),
}
# NumPy lacks these types, so the interpreter holds their bits in integers.
HELD_AS_BITS = _FLOAT_CODES.keys() - {"fp32", "fp16"}


@functools.cache
def _fp8_values(name: str, width: int, bias: int) -> Any:
    largest, _, not_a_number = _FLOAT_CODES[name]
    exponents, fractions = np.divmod(np.arange(128), 2**width)
    values = np.ldexp(fractions / 2**width + (exponents > 0), np.maximum(exponents, 1) - bias)
    values[largest + 1 :] = np.nan
    if name == "fp8e5":
        values[largest + 1] = np.inf
    values = np.concatenate([values, -values])
    values[not_a_number] = np.nan
    return values


def decode(data: Any, dtype: Any) -> Any:
    """The numbers as float64."""
    if dtype.name == "bf16":
        data = (data.astype(np.uint32) << np.uint32(16)).view(np.float32)
    elif dtype.name in HELD_AS_BITS:
        data = _fp8_values(dtype.name, dtype.fp_mantissa_width, dtype.exponent_bias)[data]
    return np.asarray(data, np.float64)


def encode(values: Any, dtype: Any, toward_zero: bool = False) -> Any:
    """The bits of float64 numbers, rounded once to `dtype`."""
    if dtype.name == "fp64":
        return values.view(np.uint64)
    (largest, overflow, not_a_number), width = _FLOAT_CODES[dtype.name], dtype.fp_mantissa_width
    sizes = np.fmin(np.abs(values), 2.0**200)
    exponents = np.frexp(np.maximum(sizes, 2.0 ** (1 - dtype.exponent_bias)))[1] - 1
    steps = (np.floor if toward_zero else np.rint)(np.ldexp(sizes, width - exponents))
    codes = (exponents + (dtype.exponent_bias - 1)) * 2.0**width + steps
    codes = np.minimum(codes, np.where(np.isinf(values), overflow, largest) if toward_zero else overflow)
    sign = 2 ** (dtype.primitive_bitwidth - 1)
    is_negative = np.signbit(values) & ((codes > 0) | (not_a_number != sign))  # some formats use -0 for NaN
    return np.where(np.isnan(values), not_a_number, codes + is_negative * sign).astype(
        f"uint{dtype.primitive_bitwidth}"
    )


def patch_numbers() -> None:
    builder, handle, tl = interpreter.InterpreterBuilder, interpreter.TensorHandle, interpreter.tl

    def is_bits(value: Any) -> bool:
        return isinstance(value, handle) and value.dtype.scalar.name in HELD_AS_BITS

    def convert(data: Any, source: Any, target: Any, rounding: Any) -> Any:
        return encode(decode(data, source), target, rounding == interpreter._ir.ROUNDING_MODE.RTZ)

    interpreter._convert_float = convert
    builder.get_bf16 = lambda self, value: self.cast_impl(self.get_fp32(value), tl.bfloat16)

    @around(builder, "cast_impl")
    def cast(old: Any, self: Any, source: Any, target: Any) -> Any:
        if target.scalar.name in HELD_AS_BITS:
            return handle(convert(source.data, source.dtype.scalar, target.scalar, None), target.scalar)
        if is_bits(source):
            source = handle(decode(source.data, source.dtype.scalar), tl.float64)
        return old(self, source, target)

    @around(builder, "unary_op", "binary_op", "ternary_op", "create_fma")
    def compute(old: Any, self: Any, *args: Any) -> Any:
        widens = is_bits(args[0])  # a selection starts with its condition, and only moves bits
        result = old(self, *([self.cast_impl(x, tl.float64) if is_bits(x) else x for x in args] if widens else args))
        if result.data.dtype == bool:  # Triton labels a comparison with the type of its operands
            result.dtype = tl.int1
            return result
        return self.cast_impl(result, args[0].dtype) if widens else result

    @around(builder, "create_dot")
    def dot(old: Any, self: Any, *args: Any) -> Any:
        return old(self, *(self.cast_impl(x, tl.float32) if is_bits(x) else x for x in args))

    @around(interpreter, "_mxfp_value_handle_to_float32")
    def scaled_dot_operand(old: Any, value: Any) -> Any:
        return old(value) if value.dtype.is_int() else decode(value.data, value.dtype).astype(np.float32)

    @around(builder, "create_descriptor_load")
    def padded_load(old: Any, self: Any, descriptor: Any, indices: Any, *args: Any, **kwargs: Any) -> Any:
        result = old(self, descriptor, indices, *args, **kwargs)
        if is_bits(result) and "NAN" in str(getattr(descriptor, "padding", "")):
            inside = np.asarray(descriptor.materialize_pointers(indices)[1].data)
            result.data[~inside] = _FLOAT_CODES[result.dtype.name][2]
        return result

    @around(builder, "create_atomic_rmw")
    def atomic(old: Any, self: Any, operation: Any, pointers: Any, values: Any, mask: Any, *args: Any) -> Any:
        if not is_bits(values):
            return old(self, operation, pointers, values, mask, *args)
        before, waiting = np.zeros_like(values.data), mask.data.astype(bool, order="C")
        while waiting.any():  # lanes with the same address take turns
            now = np.zeros_like(waiting)
            now.flat[np.flatnonzero(waiting)[np.unique(pointers.data[waiting], return_index=True)[1]]] = True
            found = interpreter._interpreter.load(pointers.data, now, before, before.dtype)
            sums = self.create_fadd(handle(found, values.dtype), values)
            interpreter._interpreter.store(pointers.data, sums.data, now)
            before, waiting = found, waiting & ~now
        return handle(before, values.dtype)
