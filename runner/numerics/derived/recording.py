"""Runs a reference with every float held in float64, and splits each of its operators into steps for the tape."""

import functools
import random
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import numpy
import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes

from runner.numerics.derived.decisions import Selection
from runner.numerics.derived.operators import COMPOSITE, formula_of, kind_of, name_of, named_arguments
from runner.numerics.derived.replay import Replay
from runner.numerics.derived.tape import Step, Tape
from runner.numerics.derived.tape_writer import TapeWriter
from runner.numerics.derived.wide_tensor import WideTensor, eager, held, is_continuous
from runner.standalone.placement import without_function_modes
from runner.standalone.tensor_trees import Call, Tensors, each, tensors_in

aten = torch.ops.aten
# By these a tensor's values leave torch without passing its dispatcher, as they do by `tolist`.
ESCAPES = frozenset({"numpy", "__array__", "data_ptr", "untyped_storage", "storage", "__dlpack__"})


class RandomReference(ValueError):
    """The reference draws random numbers, so it has no one right result."""


def record(call: Call, tensors: Tensors, replay: Replay) -> tuple[Tape, Tensors]:
    """Gives the tape and the float64 results. `replay` runs each step, and takes its decisions."""
    writer, shown, state = TapeWriter(replay), {}, _random_state()
    # The caller's modes, such as a default device, must not see wide tensors. The reference brings its own.
    with without_function_modes():
        for name, tensor in tensors.items():
            values = replay.input(tensor.detach())
            writer.input(name, tensor, values)
            shown[name] = WideTensor(values, tensor.dtype) if is_continuous(tensor.dtype) else values
        with eager(), torch.no_grad(), sdpa_kernel(SDPBackend.MATH), _Escapes(writer), _Recorder(writer):
            results = call(shown)
        if _random_state() != state:
            raise RandomReference("it draws random numbers")
        return writer.tape(results), {name: writer.own(result).detach() for name, result in results.items()}


def _random_state() -> object:
    return random.getstate(), numpy.random.get_state(legacy=False)["state"]["pos"]


class _Escapes(TorchFunctionMode):
    """Notes what the reference reads as Python values. A replay on other inputs must check that it is the same."""

    def __init__(self, writer: TapeWriter) -> None:
        super().__init__()
        self._writer = writer

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(func, "__name__", "")
        if name == "tolist" and self._writer.knows(values := held(args[0])):
            if not values.is_floating_point():
                with _disable_current_modes():
                    self._writer.write(Step(kind="answer", name=name, func=Tensor.tolist), (values,), {})
            elif self._writer.source(values).inputs:
                self._writer.can_be_reused = False
        elif name in ESCAPES:
            self._writer.can_be_reused = False
        return func(*args, **kwargs or {})


class _Recorder(TorchDispatchMode):
    """Each kind that `kind_of` gives has a method of its name, or else is arithmetic."""

    def __init__(self, writer: TapeWriter) -> None:
        super().__init__()
        self._writer = writer
        self._expanding: list[Any] = []
        self._bit_views: list[tuple[Tensor, Tensor]] = []  # the bits of a float, and the wide values that they show

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # saves the seconds that importing the compiler takes

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        with torch._C.DisableTorchFunction():
            return self._dispatch(func, args, kwargs or {})

    def _dispatch(self, func: Any, args: Any, kwargs: Any) -> Any:
        kind = kind_of(func)
        if func.namespace == "profiler" or func.namespace == "prim":
            return func(*each(held, args), **kwargs)
        if kind == "composite":
            with self:
                return func._op_dk(COMPOSITE, *args, **kwargs)
        operands = tensors_in((args, kwargs))
        self._writer.has_float64 |= any(operand.dtype == torch.float64 for operand in operands)
        formula = formula_of(func) if any(map(_is_float, operands)) and func not in self._expanding else None
        if formula and (result := self._expanded(func, formula, args, kwargs)) is not NotImplemented:
            return result
        if torch.Tag.nondeterministic_seeded in func.tags:
            raise RandomReference(f"it draws random numbers ({name_of(func)})")
        result = getattr(self, f"_{kind}", self._arithmetic)(func, args, kwargs)
        if func._schema.is_mutable and operands:
            for bits, wide in self._bit_views:
                if self._writer.shares_memory(self._writer.own(operands[0]), bits):
                    self._write("copy", aten.copy_.default, (wide, bits), changes=wide)
        return result

    def _expanded(self, func: Any, formula: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        self._expanding.append(func)
        self._writer.fused_depth += 1
        try:
            with self:
                return formula(*args, **kwargs)
        finally:
            self._expanding.pop()
            self._writer.fused_depth -= 1

    def _write(
        self, kind: str, func: Any, args: Any, kwargs: Any = None, changes: Tensor | None = None, **more: Any
    ) -> Any:
        step = Step(kind=kind, name=name_of(func), func=func, **more)
        step.has_open_shape = torch.Tag.dynamic_output_shape in func.tags and (
            step.name != "index" or any(index.dtype == torch.bool for index in tensors_in(args[1]))
        )
        return self._writer.write(step, args, kwargs or {}, changes)

    def _wide(self, tensor: Tensor) -> Tensor:
        """Widens a float of 8 bits, or one that views an integer's bits. Any other is wide already."""
        values = self._writer.own(tensor)
        if not values.is_floating_point() or (is_continuous(tensor.dtype) and values.dtype == torch.float64):
            return values
        return self._write("cast", aten._to_copy.default, (values,), {"dtype": torch.float64}, dtype=tensor.dtype)

    def _widened(self, args: Any, kwargs: Any) -> tuple[Any, Any, torch.dtype]:
        """Gives the arguments with wide floats, and the dtype that a float result has as written."""
        floats = list(filter(_is_float, tensors_in((args, kwargs))))
        dtypes = {x.dtype.to_real() for x in [x for x in floats if x.dim()] or floats}
        dtypes = set(filter(is_continuous, dtypes)) or dtypes or {torch.get_default_dtype()}
        dtype = functools.reduce(torch.promote_types, dtypes)
        args, kwargs = each(self._wide, (args, kwargs))
        if (asked := kwargs.get("dtype")) and asked.is_floating_point:
            dtype, kwargs["dtype"] = asked, torch.float64
        return args, kwargs, dtype

    def _shown(self, result: Any, dtype: torch.dtype) -> Any:
        """Gives each float result as the reference would see it."""

        def shown(values: Tensor) -> Tensor:
            if not is_continuous(values.dtype):
                return values
            if not is_continuous(dtype):
                return self._write("narrow", aten._to_copy.default, (values,), {"dtype": dtype}, dtype=dtype)
            return WideTensor(values, dtype.to_complex() if values.is_complex() else dtype)

        return each(shown, result)

    def _view(self, func: Any, args: Any, kwargs: Any) -> Any:
        source = self._writer.own(args[0])
        result = self._write("view", func, each(self._writer.own, args), kwargs)
        if not is_continuous(args[0].dtype) or source.dtype.to_real() != torch.float64:
            return result
        with torch.inference_mode(args[0].is_inference()) if torch.is_inference_mode_enabled() else nullcontext():
            return self._shown(result, args[0].dtype.to_real())

    def _reshape_in_place(self, func: Any, args: Any, kwargs: Any) -> Tensor:
        self._write("view", func, each(self._writer.own, args), kwargs)
        if isinstance(args[0], WideTensor):
            args[0].take_shape()
        return args[0]

    def _in_place(self, func: Any, args: Any, kwargs: Any) -> Tensor:
        with self:
            return args[0].copy_(getattr(aten, name_of(func))(*args, **kwargs))

    def _out(self, func: Any, args: Any, kwargs: Any) -> Any:
        targets = [kwargs.pop(argument.name) for argument in func._schema.arguments if argument.is_out]
        with self:
            for target, result in zip(targets, tensors_in(func.overloadpacket(*args, **kwargs)), strict=True):
                (target if target.shape == result.shape else target.resize_(result.shape)).copy_(result)
        return targets[0] if len(targets) == 1 else tuple(targets)

    def _empty(self, func: Any, args: Any, kwargs: Any) -> Tensor:
        wide, options, dtype = self._widened(args, kwargs)
        return self._shown(self._write("empty", func, wide, options, dtype=dtype), dtype)

    def _move(self, func: Any, args: Any, kwargs: Any) -> Any:
        if "index_put" in name_of(func) and args[3:4] == (True,) and args[0].is_floating_point():  # it accumulates
            total = self._arithmetic(aten.index_put.default, args[:4], {}, "scatter_sum")
            return self._copy(aten.copy_.default, (args[0], total), {}) if func._schema.is_mutable else total
        wide, options, dtype = self._widened(args, kwargs)
        wide = _as_held_by(dtype, wide)
        if not func._schema.is_mutable:
            return self._shown(self._write("move", func, wide, options, dtype=dtype), dtype)
        self._write("move", func, wide, options, changes=wide[0], dtype=dtype)
        if wide[0] is not (target := self._writer.own(args[0])):
            self._write("copy", aten.copy_.default, (target, wide[0]), changes=target, dtype=dtype)
        return args[0]

    def _literal(self, func: Any, args: Any, kwargs: Any) -> Tensor:
        """A table from Python or NumPy may itself be the result of arithmetic."""
        values, dtype = self._writer.constant(args[0].clone(), args[0].dtype), args[0].dtype
        if not is_continuous(dtype):
            return values
        if values.numel() > 1:
            values = self._write("function", aten.clone.default, (values,), dtype=dtype.to_real())
        return self._shown(values, dtype.to_real())

    def _cast(self, func: Any, args: Any, kwargs: Any) -> Tensor:
        source, dtype = args[0], kwargs.get("dtype") or args[0].dtype
        values = self._writer.own(source)
        if is_continuous(dtype):
            wide = kwargs | {"dtype": torch.complex128 if dtype.is_complex else torch.float64}
            return WideTensor(self._write("cast", func, (values,), wide, dtype=dtype, detail=source.dtype), dtype)
        is_rounding = is_continuous(source.dtype) and dtype != torch.bool
        return self._write("rounding" if is_rounding else "narrow", func, (values,), kwargs, dtype=dtype)

    def _copy(self, func: Any, args: Any, kwargs: Any) -> Tensor:
        target, source = args[:2]
        if source.dtype != target.dtype:
            source = self._cast(aten._to_copy.default, (source,), {"dtype": target.dtype})
        if not func._schema.is_mutable:
            return self._move(func, (target, source), {})
        own = self._writer.own(target)
        self._write("copy", func, (own, self._writer.own(source)), changes=own, dtype=target.dtype)
        return target

    def _bit_cast(self, func: Any, args: Any, kwargs: Any) -> Tensor:
        source, dtype = args
        values = self._writer.own(source)
        if dtype == source.dtype:
            return self._view(aten.alias.default, (source,), {})
        if is_continuous(source.dtype) and values.dtype == torch.float64:
            bits = self._write("rounding", aten._to_copy.default, (values,), {"dtype": source.dtype}, detail="bits")
            self._bit_views.append((bits, values))
            values = bits
        return self._write("view", func, (values, dtype))

    def _answer(self, func: Any, args: Any, kwargs: Any) -> Any:
        return self._write("answer", func, each(self._wide, args), kwargs)

    def _rounding(self, func: Any, args: Any, kwargs: Any) -> Tensor:
        wide, options, dtype = self._widened(args, kwargs)
        kind = "rounding" if wide[0].is_floating_point() else "move"
        return self._shown(self._write(kind, func, wide, options, dtype=dtype), dtype)

    def _comparison(self, func: Any, args: Any, kwargs: Any) -> Tensor:
        wide, _, dtype = self._widened(args, kwargs)
        if not any(x.is_floating_point() for x in tensors_in(args)):
            return self._write("move", func, wide)
        return self._write(
            "comparison", func, _as_held_by(dtype, wide), detail=wide[1] if type(wide[1]) is float else None
        )

    def _selection(self, func: Any, args: Any, kwargs: Any) -> Any:
        given = named_arguments(func, args, kwargs)
        source, dim, keepdim = given.pop("self"), given.pop("dim"), given.get("keepdim", True)
        if (dim is None and keepdim) or not source.dim():
            return self._move(func, args, kwargs)
        selection = Selection(dim, given.get("sorted", True), bool(given.get("stable")), keepdim)
        options = given | {"keepdim": True} if "keepdim" in given else given
        result = self._write("selection", func, (self._wide(source),), options, dtype=source.dtype, detail=selection)
        return self._shown(result, source.dtype)

    def _scatter_sum(self, func: Any, args: Any, kwargs: Any) -> Tensor:
        if name_of(func) == "scatter_reduce" and args[4] != "sum":
            is_move = args[4] in ("amax", "amin")
            return self._move(func, args, kwargs) if is_move else self._arithmetic(func, args, kwargs, "function")
        return self._arithmetic(func, args, kwargs)

    def _other(self, func: Any, args: Any, kwargs: Any) -> Any:
        """An operator without a decomposition is one step. Some take no wide floats, and then run as written."""
        if func._schema.is_mutable:
            return self._as_written(func, args, kwargs)
        try:
            return self._arithmetic(func, args, kwargs, "function")
        except RuntimeError:
            return self._as_written(func, args, kwargs)

    def _as_written(self, func: Any, args: Any, kwargs: Any) -> Any:
        narrowed: dict[int, tuple[Tensor, Tensor]] = {}

        def narrow(tensor: Tensor) -> Tensor:
            values = self._writer.own(tensor)
            if values.dtype == tensor.dtype:
                return values
            copy = self._write("narrow", aten._to_copy.default, (values,), {"dtype": tensor.dtype}, dtype=tensor.dtype)
            narrowed[id(tensor)] = values, copy
            return copy

        def widen(values: Tensor) -> Tensor:
            if not is_continuous(values.dtype):
                return values
            dtype = values.dtype.to_real()
            return self._shown(self._write("function", aten.clone.default, (values,), dtype=dtype), dtype)

        result = self._write("narrow", func, *each(narrow, (args, kwargs)))
        given = named_arguments(func, args, kwargs)
        for argument in func._schema.arguments:
            if argument.alias_info and argument.alias_info.is_write:
                for tensor in tensors_in(given[argument.name]):
                    if id(tensor) in narrowed:
                        values, copy = narrowed[id(tensor)]
                        self._write("copy", aten.copy_.default, (values, held(widen(copy))), changes=values)
        return args[0] if result is not None and func._schema.returns[0].alias_info else each(widen, result)

    def _arithmetic(self, func: Any, args: Any, kwargs: Any, kind: str | None = None) -> Any:
        wide, options, dtype = self._widened(args, kwargs)
        kind = kind or kind_of(func)
        if kind in ("matmul", "sum", "scatter_sum") and not is_continuous(wide[0].dtype):
            kind = "function"
        return self._shown(self._write(kind, func, wide, options, dtype=dtype), dtype)


def _is_float(tensor: Tensor) -> bool:
    return tensor.dtype.is_floating_point or tensor.dtype.is_complex


def _as_held_by(dtype: torch.dtype, args: Any) -> list[Any]:
    """Rounds Python's numbers as a tensor of this dtype holds them."""
    return [torch.tensor(x, dtype=dtype).item() if isinstance(x, float) else x for x in args]
