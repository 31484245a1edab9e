"""Makes Triton's interpreter act as a GPU does. Repro scripts include this file, so it stands alone.

bfloat16 and FP8 round to nearest at each operation and at each level of a sum, and FP8 saturates as on NVIDIA GPUs.
Autotune configs that differ only in num_warps or num_stages count once, unless the kernel takes those arguments.
early_config_prune and pre_hook apply, perf_model does not, and reset_to_zero acts only in the first call for a key.
Once a launch makes a pointer from an integer that is outside its arguments, its later addresses are not checked.
"""

import ast
import dataclasses
import functools
import os
import traceback
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import torch

# We replace private parts of the interpreter, so only the versions that the tests have run on are patched.
TRITON_VERSIONS = ("3.4", "3.5", "3.6", "3.7", "3.8", "3.9")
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
_HELD_AS_BITS = _FLOAT_CODES.keys() - {"fp32", "fp16"}


def _from_torch(function: Callable[..., torch.Tensor]) -> Callable[..., Any]:
    return lambda x: function(torch.tensor(x, device="cpu")).numpy()


# By the symbol without "__nv_", "fast_" and the letter for its type. Floats arrive as float64.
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


class StrayAccess(Exception):
    """A kernel was about to use an address outside all of its tensors."""


class _Extent(NamedTuple):
    """The addresses of one argument, and of the storage that it is a view of."""

    name: str
    start: int
    end: int
    storage_start: int
    storage_end: int


@dataclasses.dataclass
class _Tuning:
    number: int = 0
    count: int = 1
    used: dict[str, None] = dataclasses.field(default_factory=dict)
    tuned: set[tuple[Any, str]] = dataclasses.field(default_factory=set)


_tuning = _Tuning()


def use_config(number: int | None) -> None:
    """Each autotuned kernel takes this config, modulo its own count. None is 0, and forgets the counts."""
    global _tuning
    _tuning = _Tuning() if number is None else _Tuning(number, _tuning.count)


def config_count() -> int:
    return _tuning.count


def configs_used() -> str:
    return "; ".join(_tuning.used)


def stray_access(error: BaseException) -> str | None:
    return next((str(cause) for cause in _causes(error) if isinstance(cause, StrayAccess)), None)


@functools.cache
def install_shim() -> str | None:
    """Call it once TRITON_INTERPRET is set. Gives the reason if this Triton has to run as it is."""
    try:
        import triton
    except (ImportError, OSError, RuntimeError):  # a kernel that needs Triton will report this itself
        return None
    if ".".join(triton.__version__.split(".")[:2]) not in TRITON_VERSIONS:
        fitting = f"{TRITON_VERSIONS[0]} to {TRITON_VERSIONS[-1]}"
        return f"Triton {triton.__version__} is installed, but our corrections to its interpreter fit only {fitting}"
    from triton.runtime import interpreter

    for patch in (_patch_numbers, _patch_reductions, _patch_libdevice, _patch_syntax, _patch_memory, _patch_launch):
        patch(interpreter)
    triton.runtime.Autotuner.run = _run_one_config
    _interpret_library(triton, interpreter)
    return None


def _interpret_library(triton: Any, interpreter: Any) -> None:
    """If torch has imported Triton earlier, functions such as tl.sum were made for the compiler."""
    language = triton.language
    for owner in (language, language.standard, language.random, language.tensor):
        for name, function in list(vars(owner).items()):
            if isinstance(function, triton.JITFunction):
                new = interpreter.InterpretedFunction(function.fn)
                setattr(owner, name, functools.partialmethod(new) if owner is language.tensor else new)


def _around(owner: Any, *names: str) -> Callable[[Callable[..., Any]], None]:
    """Replaces those of the named functions that exist. The new one gets the old one as its first argument."""

    def replace(new: Callable[..., Any]) -> None:
        def wrapped(old: Callable[..., Any]) -> Callable[..., Any]:
            return lambda *args, **kwargs: new(old, *args, **kwargs)

        for name in names:
            if hasattr(owner, name):
                setattr(owner, name, wrapped(getattr(owner, name)))

    return replace


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    seen = []
    while error is not None and error not in seen:
        seen.append(error)
        yield error
        error = error.__cause__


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


def _decode(data: Any, dtype: Any) -> Any:
    """The numbers as float64."""
    if dtype.name == "bf16":
        data = (data.astype(np.uint32) << np.uint32(16)).view(np.float32)
    elif dtype.name in _HELD_AS_BITS:
        data = _fp8_values(dtype.name, dtype.fp_mantissa_width, dtype.exponent_bias)[data]
    return np.asarray(data, np.float64)


def _encode(values: Any, dtype: Any, toward_zero: bool = False) -> Any:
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


def _patch_numbers(interpreter: Any) -> None:
    builder, handle, tl = interpreter.InterpreterBuilder, interpreter.TensorHandle, interpreter.tl

    def is_bits(value: Any) -> bool:
        return isinstance(value, handle) and value.dtype.scalar.name in _HELD_AS_BITS

    def convert(data: Any, source: Any, target: Any, rounding: Any) -> Any:
        return _encode(_decode(data, source), target, rounding == interpreter._ir.ROUNDING_MODE.RTZ)

    interpreter._convert_float = convert
    builder.get_bf16 = lambda self, value: self.cast_impl(self.get_fp32(value), tl.bfloat16)

    @_around(builder, "cast_impl")
    def cast(old: Any, self: Any, source: Any, target: Any) -> Any:
        if target.scalar.name in _HELD_AS_BITS:
            return handle(convert(source.data, source.dtype.scalar, target.scalar, None), target.scalar)
        if is_bits(source):
            source = handle(_decode(source.data, source.dtype.scalar), tl.float64)
        return old(self, source, target)

    @_around(builder, "unary_op", "binary_op", "ternary_op", "create_fma")
    def compute(old: Any, self: Any, *args: Any) -> Any:
        widens = is_bits(args[0])  # a selection starts with its condition, and only moves bits
        result = old(self, *([self.cast_impl(x, tl.float64) if is_bits(x) else x for x in args] if widens else args))
        if result.data.dtype == bool:  # Triton labels a comparison with the type of its operands
            result.dtype = tl.int1
            return result
        return self.cast_impl(result, args[0].dtype) if widens else result

    @_around(builder, "create_dot")
    def dot(old: Any, self: Any, *args: Any) -> Any:
        return old(self, *(self.cast_impl(x, tl.float32) if is_bits(x) else x for x in args))

    @_around(interpreter, "_mxfp_value_handle_to_float32")
    def scaled_dot_operand(old: Any, value: Any) -> Any:
        return old(value) if value.dtype.is_int() else _decode(value.data, value.dtype).astype(np.float32)

    @_around(builder, "create_descriptor_load")
    def padded_load(old: Any, self: Any, descriptor: Any, indices: Any, *args: Any, **kwargs: Any) -> Any:
        result = old(self, descriptor, indices, *args, **kwargs)
        if is_bits(result) and "NAN" in str(getattr(descriptor, "padding", "")):
            inside = np.asarray(descriptor.materialize_pointers(indices)[1].data)
            result.data[~inside] = _FLOAT_CODES[result.dtype.name][2]
        return result

    @_around(builder, "create_atomic_rmw")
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


def _patch_reductions(interpreter: Any) -> None:
    """A GPU reduces as a tree, and rounds to the type of the operands at each level."""

    def combine(self: Any, inputs: Any, left: list[Any], right: list[Any]) -> list[Any]:
        results = self.combine_fn(
            *(self.to_tensor(data, x.dtype) for data, x in zip(left + right, inputs * 2, strict=True))
        )
        results = [results] if len(inputs) == 1 else results
        return [np.broadcast_to(result.handle.data, left[0].shape) for result in results]

    @_around(interpreter.ReduceOps, "generic_reduce")
    def reduce(old: Any, self: Any, inputs: Any) -> Any:
        parts = [
            x.handle.data.ravel() if self.axis is None else np.moveaxis(x.handle.data, self.axis, 0) for x in inputs
        ]
        try:
            while len(parts[0]) > 1:
                parts = combine(self, inputs, [x[::2] for x in parts], [x[1::2] for x in parts])
        except Exception:  # a function with branches can take only one element at a time
            return old(self, inputs)
        shape = inputs[0].handle.data.any(self.axis, keepdims=self.keep_dims).shape
        return [self.to_tensor(data.reshape(shape), x.dtype) for data, x in zip(parts, inputs, strict=True)]

    @_around(interpreter.ScanOps, "generic_scan")
    def scan(old: Any, self: Any, inputs: Any) -> Any:
        parts, step = [np.moveaxis(x.handle.data, self.axis, 0) for x in inputs], 1
        try:
            while step < len(parts[0]):
                later = combine(self, inputs, [np.roll(x, step, 0) for x in parts], parts)
                parts = [np.concatenate([x[:step], y[step:]]) for x, y in zip(parts, later, strict=True)]
                step *= 2
        except Exception:
            return old(self, inputs)
        return [self.to_tensor(np.moveaxis(data, 0, self.axis), x.dtype) for data, x in zip(parts, inputs, strict=True)]

    @_around(interpreter.ReduceOps, "sum")
    def total(old: Any, self: Any, x: Any) -> Any:
        return self.generic_reduce([x])[0] if x.dtype.name in _HELD_AS_BITS else old(self, x)

    @_around(interpreter.ScanOps, "cumsum", "cumprod")
    def running(old: Any, self: Any, x: Any) -> Any:
        return self.generic_scan([x]) if x.dtype.name in _HELD_AS_BITS else old(self, x)

    @_around(interpreter.ReduceOps, "min_max")
    def extreme(old: Any, self: Any, x: Any, val_reduce_op: Any, idx_reduce_op: Any = None) -> Any:
        if x.dtype.name not in _HELD_AS_BITS:
            return old(self, x, val_reduce_op, idx_reduce_op)
        numbers = _decode(x.handle.data, x.dtype)
        index = idx_reduce_op and (lambda _, **how: idx_reduce_op(numbers, **how))
        return old(self, x, lambda _, **how: _encode(val_reduce_op(numbers, **how), x.dtype), index)


def _patch_libdevice(interpreter: Any) -> None:
    """CUDA's declarations stay in use, so a function takes the same types as on a GPU."""
    from triton.language.extra import libdevice
    from triton.language.extra.cuda import libdevice as declared
    from triton.language.semantic import TritonSemantic

    semantic = TritonSemantic(interpreter.interpreter_builder)

    def call(name: str, function: Any, *args: Any, **kwargs: Any) -> Any:
        try:
            return function(*args, **kwargs | {"_semantic": semantic})
        except KeyError as error:
            raise TypeError(f"libdevice.{name} does not take {', '.join(map(str, error.args[0]))}") from None

    for name, function in list(vars(declared).items()):
        if interpreter.tl.core.is_builtin(function):
            for module in (libdevice, declared):
                setattr(module, name, functools.partial(call, name, function))

    def extern(self: Any, library: str, path: str, symbol: str, args: Any, dtype: Any, is_pure: bool) -> Any:
        name = symbol.removeprefix("__nv_").removeprefix("fast_")
        spellings = (name, name.removesuffix("f"), name.removesuffix("d"), name[1:], name[1:-1])
        function = next((_LIBDEVICE[each] for each in spellings if each in _LIBDEVICE), None)
        if function is None:
            raise NotImplementedError(f"the interpreter has no {symbol}")
        result = function(*(x.data.astype(np.float64) if x.dtype.is_floating() else x.data for x in args))
        return interpreter.TensorHandle(np.asarray(result).astype(interpreter._get_np_dtype(dtype)), dtype.scalar)

    interpreter.InterpreterBuilder.create_extern_elementwise = extern


class _AsCompiled(ast.NodeTransformer):
    """Rewrites the Python that means something else to Triton's compiler."""

    @staticmethod
    def call(name: str, at: ast.AST, *args: ast.expr) -> ast.expr:
        function = ast.Subscript(ast.Name("_as_compiled", ast.Load()), ast.Constant(name), ast.Load())
        return ast.copy_location(ast.Call(function, list(args), []), at)

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.expr:
        result, *others = map(self.visit, node.values)
        for other in others:
            later = ast.Lambda(ast.arguments([], [], None, [], [], None, []), other)
            result = self.call(type(node.op).__name__, node, result, later)
        return result

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.expr:
        self.generic_visit(node)
        return self.call("Not", node, node.operand) if isinstance(node.op, ast.Not) else node

    def visit_Call(self, node: ast.Call) -> ast.expr:
        self.generic_visit(node)
        if getattr(node.func, "id", "") in ("min", "max"):
            node.func = self.call("extreme", node, node.func)
        return node

    def visit_Attribute(self, node: ast.Attribute) -> ast.expr:
        self.generic_visit(node)
        is_read = node.attr == "value" and isinstance(node.ctx, ast.Load)
        return self.call("value", node, node.value) if is_read else node

    def visit_If(self, node: ast.If | ast.IfExp) -> ast.AST:
        self.generic_visit(node)
        node.test = self.call("If", node.test, node.test)
        return node

    visit_IfExp = visit_If

    def visit_For(self, node: ast.For) -> ast.For:
        self.generic_visit(node)
        if isinstance(node.iter, ast.Call) and ast.unparse(node.iter.func).rpartition(".")[2] == "range":
            node.iter.func = self.call("loop", node.iter, node.iter.func)
        return node


def _patch_syntax(interpreter: Any) -> None:
    tl = interpreter.tl

    def is_block(value: Any) -> bool:
        return isinstance(value, tl.tensor) and value.type.is_block()

    def loop(function: Any, *bounds: Any, **how: Any) -> Iterator[Any]:
        """The counter is a tensor, as wide as the bounds."""
        is_wide = any(x.dtype.int_bitwidth > 32 if isinstance(x, tl.tensor) else x and x >= 2**31 for x in bounds)
        return (tl.full((), i, tl.int64 if is_wide else tl.int32) for i in function(*bounds, **how))

    def extreme(function: Any, *args: Any, **how: Any) -> Any:
        if function not in (min, max) or not any(isinstance(x, tl.tensor) for x in args):
            return function(*args, **how)
        return functools.reduce(functools.partial(tl.minimum if function is min else tl.maximum, **how), args)

    def condition(value: Any) -> Any:
        if is_block(value) and value.handle.data.size > 1:
            raise ValueError("a block cannot be the condition of an if: use tl.where")
        return value

    # The interpreter copies its globals to those of each kernel.
    interpreter._as_compiled = {
        "And": lambda x, later: (x != 0) & (later() != 0) if is_block(x) else x and later(),
        "Or": lambda x, later: (x != 0) | (later() != 0) if is_block(x) else x or later(),
        "Not": lambda x: x == 0 if is_block(x) else not x,
        "If": condition,
        "value": lambda x: getattr(x, "value", x),  # the interpreter passes a constexpr without its wrapper
        "extreme": lambda function: functools.partial(extreme, function),
        "loop": lambda function: functools.partial(loop, function),
    }

    @_around(interpreter.FunctionRewriter, "_transform_ast")
    def transform(old: Any, self: Any, source: str) -> Any:
        return ast.fix_missing_locations(_AsCompiled().visit(old(self, source)))


def _extents_of(name: str, value: Any) -> Iterator[_Extent]:
    if isinstance(value, tuple):
        for field, item in zip(getattr(value, "_fields", range(len(value))), value, strict=True):
            yield from _extents_of(f"{name}[{field}]" if isinstance(field, int) else f"{name}.{field}", item)
    elif isinstance(value, torch.Tensor):
        storage, start = value.untyped_storage(), value.data_ptr()
        span = 1 + sum((size - 1) * step for size, step in zip(value.shape, value.stride(), strict=True))
        end = start + (span * value.element_size() if value.numel() else 0)
        yield _Extent(name, start, end, storage.data_ptr(), storage.data_ptr() + storage.nbytes())
    elif hasattr(value, "base"):  # a descriptor, or a tensor that is reinterpreted
        yield from _extents_of(name, value.base)


def _outside(extents: list[_Extent], addresses: Any, size: int) -> Any:
    if addresses.size:
        lowest, highest = int(addresses.min()), int(addresses.max())
        if any(each.storage_start <= lowest and highest + size <= each.storage_end for each in extents):
            return addresses[:0]
    for each in extents:
        addresses = addresses[(addresses < each.storage_start) | (addresses > each.storage_end - size)]
    return addresses


def _patch_memory(interpreter: Any) -> None:
    builder = interpreter.InterpreterBuilder
    extents: list[_Extent] = []

    @_around(interpreter.GridExecutor, "_init_args_hst")
    def note_tensors(old: Any, self: Any, *given: Any) -> Any:
        args, kwargs = old(self, *given)
        named = dict(zip(self.arg_names, args, strict=False)) | kwargs
        extents[:] = [extent for name, value in named.items() for extent in _extents_of(name, value)]
        return args, kwargs

    @_around(builder, "create_int_to_ptr")
    def to_pointer(old: Any, self: Any, addresses: Any, dtype: Any) -> Any:
        if _outside(extents, addresses.data.astype(np.int64).ravel(), 1).size:
            extents.clear()  # the launch has tensors that we do not know, so no address can be called wrong
        return old(self, addresses, dtype)

    def check(verb: str, pointers: Any, mask: Any) -> None:
        addresses, size = pointers.data.view(np.int64), max(1, pointers.get_element_ty().primitive_bitwidth // 8)
        addresses = addresses.ravel() if mask is None else addresses[np.asarray(mask.data, bool)]
        if not extents or not (strays := _outside(extents, addresses, size)).size:
            return
        nearest = min(extents, key=lambda x: np.maximum(x.start - addresses, addresses - x.end + 1).clip(0).min())
        past, before = int(strays.max()) + size - nearest.end, nearest.start - int(strays.min())
        count, side = -(-max(past, before) // size), "past the end" if past > before else "before the start"
        raise StrayAccess(f"the kernel {verb} {count:,} element{'s' * (count != 1)} {side} of {nearest.name}")

    # What each does, and which of its arguments are the pointers and the mask.
    for name, access in {
        "create_masked_load": ("read", 0, 1),
        "create_masked_store": ("wrote", 0, 2),
        "create_atomic_rmw": ("atomically wrote", 1, 3),
        "create_atomic_cas": ("atomically wrote", 0, None),
    }.items():

        @_around(builder, name)
        def checked(old: Any, self: Any, *args: Any, access: Any = access, **kwargs: Any) -> Any:
            verb, pointers, mask = access
            check(verb, args[pointers], mask and args[mask])
            return old(self, *args, **kwargs)


def _patch_launch(interpreter: Any) -> None:
    tl, builder = interpreter.tl, interpreter.interpreter_builder
    patched: set[int] = set()
    wide = {"fp64": tl.float64, "float64": tl.float64, "int64": tl.int64, "uint64": tl.uint64}
    # Each integer operation would be done twice, for an assertion that only debug mode makes.
    builder.options = dataclasses.replace(builder.options, sanitize_overflow=builder.options.debug)

    @_around(interpreter, "_patch_lang")
    def patch_once(old: Any, function: Any) -> Any:
        """Triton does this slow step again at each call of a function such as tl.sum."""
        if id(function.__globals__) in patched:
            return None
        patched.add(id(function.__globals__))
        return old(function)

    @_around(interpreter, "_implicit_cvt")
    def argument(old: Any, value: Any) -> Any:
        return tl.tensor(builder.get_fp32(value), tl.float32) if isinstance(value, float) else old(value)

    def place(error: BaseException) -> str:
        """The innermost line of the kernel's own code."""
        kernels = {function.__code__ for function in interpreter.InterpretedFunction.rewritten_fn.values()}
        lines = [
            f", at {os.path.basename(frame.f_code.co_filename)}:{line}"
            for cause in _causes(error)
            for frame, line in traceback.walk_tb(cause.__traceback__)
            if frame.f_code in kernels and not frame.f_globals.get("__name__", "").startswith("triton.language")
        ]
        return lines[-1] if lines else ""

    @_around(interpreter.GridExecutor, "__call__")
    def launch(old: Any, self: Any, *args: Any, **kwargs: Any) -> Any:
        def typed(name: str, value: Any) -> Any:
            """An annotation can make a number wider than its value needs."""
            dtype = wide.get(str(self.fn.__annotations__.get(name)).rpartition(".")[2])
            if dtype is None or not isinstance(value, int | float):
                return value
            return tl.tensor(getattr(builder, f"get_{dtype.name}")(value), dtype)

        patched.clear()
        args = (*map(typed, self.arg_names, args), *args[len(self.arg_names) :])
        try:
            with np.errstate(all="ignore"):
                return old(self, *args, **{name: typed(name, value) for name, value in kwargs.items()})
        except interpreter.InterpreterError as error:
            root = next((each for each in _causes(error) if not isinstance(each, interpreter.InterpreterError)), error)
            text = str(root).strip().partition("\n")[0][:300].rstrip(".")
            if isinstance(root, StrayAccess):
                root.args = (text + place(error),)
            what = ": ".join(filter(None, [type(root).__name__, text]))
            raise interpreter.InterpreterError(what + place(error)) from root


def _run_one_config(self: Any, *args: Any, **kwargs: Any) -> Any:
    """Takes the place of Autotuner.run."""
    given = dict(zip(self.arg_names, args, strict=False))
    configs, named = self.configs, given | kwargs
    if len(configs) > 1 and self.early_config_prune:
        configs = list(self.early_config_prune(configs, given, **kwargs))
    distinct: dict[tuple[str, Any], Any] = {}
    for config in configs:
        seen = {key: value for key, value in config.all_kwargs().items() if key in (*config.kwargs, *self.arg_names)}
        distinct.setdefault((", ".join(f"{key}={value}" for key, value in seen.items()), config.pre_hook), config)
    if not distinct:
        raise ValueError(f"early_config_prune left no config for {self.base_fn.__name__}")
    _tuning.count = max(_tuning.count, len(distinct))
    key = self, str([named.get(name) for name in self.keys] + [x.dtype for x in named.values() if hasattr(x, "dtype")])

    choices, first = list(distinct.items()), _tuning.number % len(distinct)
    while True:
        (text, _), config = choices.pop(first % len(choices))
        self.best_config, label = config, f"{self.base_fn.__name__}: {text}"
        if text:
            _tuning.used[label] = None
        if len(configs) > 1 and key not in _tuning.tuned:  # a GPU applies reset_to_zero only in the call that tunes
            _tuning.tuned.add(key)
            self.pre_hook(named | config.all_kwargs(), reset_only=True)
        if config.pre_hook:
            config.pre_hook(named | config.all_kwargs())
        try:
            return self.fn.run(*args, **kwargs, **config.all_kwargs())
        except Exception as error:
            # On a GPU, the autotuner passes over a config that fails a static assertion.
            frames = traceback.walk_tb((error.__cause__ or error).__traceback__)
            if not choices or all(frame.f_code.co_name != "_new_static_assert" for frame, _ in frames):
                raise
            _tuning.used.pop(label, None)
