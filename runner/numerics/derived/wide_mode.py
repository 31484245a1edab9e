"""Holds every float of a reference wide, and takes the steps that only move or convert values."""

import functools
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils._python_dispatch import TorchDispatchMode

from runner.numerics.derived.decisions import Decisions, Follow, Push
from runner.numerics.derived.noise import Noise, format_of
from runner.numerics.derived.operators import COMPOSITE, formula_of, kind_of, name_of
from runner.numerics.derived.wide_tensor import (
    Call,
    Tensors,
    WideTensor,
    each,
    eager,
    held,
    is_continuous,
    is_varying,
    mark_varying,
    tensors_in,
)


class RandomReference(ValueError):
    """The reference draws random numbers, so it has no one right result."""


class WideMode(TorchDispatchMode):
    """Each kind of step in `operators.py` has a method of its name, here or in a subclass."""

    def __init__(self, decisions: Decisions | Follow | Push, noise: Noise | None = None) -> None:
        super().__init__()
        self.decisions, self.noise = decisions, noise
        self.dtype = noise.dtype if noise else torch.float64
        self.has_float64 = False
        self._expanding: list[Any] = []
        self._bit_views: list[tuple[Tensor, WideTensor]] = []

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # saves the seconds that importing the compiler takes

    def results(self, call: Call, tensors: Tensors, nudge: int | None = None) -> Tensors:
        """`nudge` moves each float input by a few last places of float64. 2n and 2n + 1 move it opposite ways."""
        copies = {name: self._wide_copy(tensor) for name, tensor in tensors.items()}
        if nudge is not None:
            generator = torch.Generator().manual_seed(nudge // 2)
            for values in (copy.wide for copy in copies.values() if isinstance(copy, WideTensor)):
                steps = torch.randn(values.shape, generator=generator) * (-1) ** nudge
                values.add_((values.abs().nan_to_num_(0, 0) * 2**-46 + 1e-100) * (steps + steps.sign()))
        with eager(), torch.no_grad(), sdpa_kernel(SDPBackend.MATH), self:
            results = call(copies)
        return {name: held(result).detach() for name, result in results.items()}

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kind, kwargs = kind_of(func), kwargs or {}
        if kind == "composite":
            with self:
                return func._op_dk(COMPOSITE, *args, **kwargs)
        operands = tensors_in((args, kwargs))
        self.has_float64 |= any(operand.dtype == torch.float64 for operand in operands)
        has_floats = any(operand.is_floating_point() or operand.is_complex() for operand in operands)
        formula = formula_of(func) if has_floats and func not in self._expanding else None
        if formula:
            result = self._expanded(func, formula, args, kwargs)
            if result is not NotImplemented:
                return result
        if torch.Tag.nondeterministic_seeded in func.tags:
            raise RandomReference(f"it draws random numbers ({name_of(func)})")
        result = getattr(self, f"_{kind}")(func, args, kwargs)
        if kind != "view" and any(map(is_varying, operands)):
            each(mark_varying, result)
        if func._schema.is_mutable and operands:
            for bits, owner in self._bit_views:
                if held(operands[0]).untyped_storage() is bits.untyped_storage():
                    owner.wide.copy_(bits)
        return result

    def _expanded(self, func: Any, formula: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        self._expanding.append(func)
        try:
            with self:
                return formula(*args, **kwargs)
        finally:
            self._expanding.pop()

    def _wide(self, tensor: Tensor) -> Tensor:
        if tensor.is_complex():
            return held(tensor).to(self.dtype.to_complex())
        return held(tensor).to(self.dtype) if tensor.is_floating_point() else tensor

    def _wide_copy(self, tensor: Tensor) -> Tensor:
        continuous = is_continuous(tensor.dtype)
        copy = WideTensor(tensor.to(self.dtype, copy=True), tensor.dtype) if continuous else tensor.clone()
        if tensor.is_floating_point():
            mark_varying(copy)
        return copy

    def _shown(self, result: Tensor, dtype: torch.dtype) -> Tensor:
        """A float result as the reference would see it."""
        if not is_continuous(result.dtype):
            return result
        if not is_continuous(dtype):
            return result.to(dtype)
        return WideTensor(self._wide(result), dtype.to_complex() if result.is_complex() else dtype)

    def _widened(self, args: Any, kwargs: Any) -> tuple[Any, Any, torch.dtype]:
        """The arguments with wide floats, and the dtype that a float result has as written."""
        floats = [x for x in tensors_in((args, kwargs)) if x.is_floating_point() or x.is_complex()]
        dtypes = {x.dtype.to_real() for x in [x for x in floats if x.dim()] or floats}
        dtypes = set(filter(is_continuous, dtypes)) or dtypes or {torch.get_default_dtype()}
        dtype = functools.reduce(torch.promote_types, dtypes)
        args, kwargs = each(self._wide, (args, kwargs))
        if (asked := kwargs.get("dtype")) and asked.is_floating_point:
            dtype, kwargs["dtype"] = asked, self.dtype
        return args, kwargs, dtype

    def _view(self, func: Any, args: Any, kwargs: Any) -> Any:
        result = func(*each(held, args), **kwargs)
        if not isinstance(args[0], WideTensor):
            return result
        dtype = args[0].dtype.to_real()
        with torch.inference_mode(args[0].is_inference()) if torch.is_inference_mode_enabled() else nullcontext():
            return each(lambda view: WideTensor(view, dtype.to_complex() if view.is_complex() else dtype), result)

    def _reshape_in_place(self, func: Any, args: Any, kwargs: Any) -> Tensor:
        func(*each(held, args), **kwargs)
        if isinstance(args[0], WideTensor):
            args[0].take_shape()
        return args[0]

    def _in_place(self, func: Any, args: Any, kwargs: Any) -> Tensor:
        with self:
            return args[0].copy_(getattr(torch.ops.aten, name_of(func))(*args, **kwargs))

    def _out(self, func: Any, args: Any, kwargs: Any) -> Any:
        targets = [kwargs.pop(argument.name) for argument in func._schema.arguments if argument.is_out]
        with self:
            for target, result in zip(targets, tensors_in(func.overloadpacket(*args, **kwargs)), strict=True):
                (target if target.shape == result.shape else target.resize_(result.shape)).copy_(result)
        return targets[0] if len(targets) == 1 else tuple(targets)

    def _empty(self, func: Any, args: Any, kwargs: Any) -> Tensor:
        """What the reference never writes differs between the runs, and so is not judged."""
        result = self._move(func, args, kwargs)
        held(result).fill_(0 if self.noise else torch.nan if result.is_floating_point() else 1)
        return result

    def _move(self, func: Any, args: Any, kwargs: Any) -> Any:
        wide, options, dtype = self._widened(args, kwargs)
        result = func(*self._constants(wide, dtype), **options)
        if not func._schema.is_mutable:
            return each(lambda values: self._shown(values, dtype), result)
        if wide[0] is not held(args[0]):
            held(args[0]).copy_(wide[0])
        return args[0]

    def _constants(self, args: Any, dtype: torch.dtype) -> list[Any]:
        """Python's numbers, as a tensor of this dtype holds them."""
        return [torch.tensor(x, dtype=dtype).item() if isinstance(x, float) else x for x in args]

    def _cast(self, func: Any, args: Any, kwargs: Any) -> Tensor:
        source, dtype = args[0], kwargs.get("dtype") or args[0].dtype
        if not is_continuous(dtype):
            values = held(source)
            if not is_continuous(source.dtype) or dtype == torch.bool:
                return func(values, **kwargs)
            return self.decisions.decide(lambda: values, lambda change: func(change(values), **kwargs))
        values = func(held(source), **kwargs | {"dtype": self.dtype.to_complex() if dtype.is_complex else self.dtype})
        narrows = format_of(dtype).unit_roundoff > format_of(source.dtype).unit_roundoff
        overflows = source.dtype == torch.bfloat16 and dtype == torch.float16
        if self.noise and (narrows or overflows):
            values = self.noise.cast(values, dtype)
        return WideTensor(values, dtype)

    def _copy(self, func: Any, args: Any, kwargs: Any) -> Tensor:
        target, source = args[:2]
        if source.dtype != target.dtype:
            source = self._cast(torch.ops.aten._to_copy.default, (source,), {"dtype": target.dtype})
        if not func._schema.is_mutable:
            return self._move(func, (target, source), {})
        held(target).copy_(held(source))
        return target

    def _bit_cast(self, func: Any, args: Any, kwargs: Any) -> Tensor:
        source, dtype = args
        if not isinstance(source, WideTensor):
            return func(source, dtype)
        if dtype == source.dtype:
            return WideTensor(source.wide, dtype)
        bits = self.decisions.decide(lambda: source.wide, lambda change: change(source.wide).to(source.dtype))
        self._bit_views.append((bits, source))
        return bits.view(dtype)
