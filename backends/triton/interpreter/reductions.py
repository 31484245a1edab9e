"""Makes reductions and scans go as a tree, and round to the type of their operands at each level, as on a GPU."""

from types import SimpleNamespace
from typing import Any

import numpy as np
from triton.runtime import interpreter

from backends.triton.interpreter.numbers import HELD_AS_BITS, decode, encode
from backends.triton.patching import around


def patch_reductions() -> None:
    def combine(self: Any, inputs: Any, left: list[Any], right: list[Any]) -> list[Any]:
        results = self.combine_fn(
            *(self.to_tensor(data, x.dtype) for data, x in zip(left + right, inputs * 2, strict=True))
        )
        results = [results] if len(inputs) == 1 else results
        return [np.broadcast_to(result.handle.data, left[0].shape) for result in results]

    def one_by_one(old: Any, self: Any, inputs: Any) -> Any:
        self.combine_fn = SimpleNamespace(fn=self.combine_fn)  # Triton would call the function without its rewriting
        return old(self, inputs)

    @around(interpreter.ReduceOps, "generic_reduce")
    def reduce(old: Any, self: Any, inputs: Any) -> Any:
        parts = [
            x.handle.data.ravel() if self.axis is None else np.moveaxis(x.handle.data, self.axis, 0) for x in inputs
        ]
        try:
            while len(parts[0]) > 1:
                parts = combine(self, inputs, [x[::2] for x in parts], [x[1::2] for x in parts])
        except Exception:  # a function with branches can take only one element at a time
            return one_by_one(old, self, inputs)
        shape = inputs[0].handle.data.any(self.axis, keepdims=self.keep_dims).shape
        results = tuple(self.to_tensor(data.reshape(shape), x.dtype) for data, x in zip(parts, inputs, strict=True))
        return results if len(results) > 1 else results[0]

    @around(interpreter.ScanOps, "generic_scan")
    def scan(old: Any, self: Any, inputs: Any) -> Any:
        parts, step = [np.moveaxis(x.handle.data, self.axis, 0) for x in inputs], 1
        try:
            while step < len(parts[0]):
                later = combine(self, inputs, [np.roll(x, step, 0) for x in parts], parts)
                parts = [np.concatenate([x[:step], y[step:]]) for x, y in zip(parts, later, strict=True)]
                step *= 2
        except Exception:
            return one_by_one(old, self, inputs)
        return [self.to_tensor(np.moveaxis(data, 0, self.axis), x.dtype) for data, x in zip(parts, inputs, strict=True)]

    @around(interpreter.ReduceOps, "sum")
    def total(old: Any, self: Any, x: Any) -> Any:
        return self.generic_reduce([x]) if x.dtype.name in HELD_AS_BITS else old(self, x)

    @around(interpreter.ScanOps, "cumsum", "cumprod")
    def running(old: Any, self: Any, x: Any) -> Any:
        return self.generic_scan([x]) if x.dtype.name in HELD_AS_BITS else old(self, x)

    @around(interpreter.ReduceOps, "min_max")
    def extreme(old: Any, self: Any, x: Any, val_reduce_op: Any, idx_reduce_op: Any = None) -> Any:
        is_bits = x.dtype.name in HELD_AS_BITS
        numbers = decode(x.handle.data, x.dtype) if is_bits else x.handle.data

        def value(_: Any, **how: Any) -> Any:
            found = (np.fmax if "max" in val_reduce_op.__name__ else np.fmin).reduce(numbers, **how)
            return encode(np.asarray(found), x.dtype) if is_bits else found

        def index(_: Any, axis: int | None, keepdims: bool) -> Any:
            """NumPy refuses a row that is all NaN, as a row of padding may be."""
            is_all_nan = (numbers != numbers).all(axis, keepdims=True)
            return idx_reduce_op(np.where(is_all_nan, 0, numbers), axis=axis, keepdims=keepdims)

        return old(self, x, value, idx_reduce_op and index)
