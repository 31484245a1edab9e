"""Runs a reference with every float held wide: exactly in float64, or with noise at each step."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils._python_dispatch import TorchDispatchMode

from runner.numerics.derived.decisions import Follow, Push, Record, Selection
from runner.numerics.derived.noise import Noise, format_of
from runner.numerics.derived.operators import COMPOSITE, factors_of, formula_of, kind_of, name_of, terms_of
from runner.numerics.derived.wide_tensor import (
    Call,
    Tensors,
    WideTensor,
    each,
    held,
    is_continuous,
    is_varying,
    mark_varying,
    narrow,
    tensors_in,
)
from runner.numerics.formats import EXACT, FLOAT32


class RandomReference(ValueError):
    """The reference draws random numbers, so it has no one right result."""


class WideRun(TorchDispatchMode):
    """One run. Each kind of step in `operators.py` has a method of its name here."""

    def __init__(self, decisions: Record | Follow | Push, noise: Noise | None = None) -> None:
        super().__init__()
        self.decisions, self.noise = decisions, noise
        self.dtype = noise.dtype if noise else torch.float64
        self.products = self.scaled_products = 0  # all so far, and those that a multiplication has followed
        self.computes = False  # whether any step was more than a move
        self._expanding: list[Any] = []
        self._bit_views: list[tuple[Tensor, WideTensor]] = []

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # saves the seconds that importing the compiler takes

    def results(self, call: Call, tensors: Tensors) -> Tensors:
        copies = {name: self._wide_copy(tensor) for name, tensor in tensors.items()}
        with torch.no_grad(), sdpa_kernel(SDPBackend.MATH), self:
            results = call(copies)
        return {name: held(result).detach() for name, result in results.items()}

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kind, kwargs = kind_of(func), kwargs or {}
        if kind == "composite":
            with self:
                return func._op_dk(COMPOSITE, *args, **kwargs)
        operands = tensors_in((args, kwargs))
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
        for bits, owner in self._bit_views if func._schema.is_mutable and operands else ():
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
        if "index_put" in name_of(func) and args[3:4] == (True,) and args[0].is_floating_point():
            if func._schema.is_mutable:
                return self._copy(func, (args[0], self._move(torch.ops.aten.index_put.default, args[:4], {})), {})
            return self._scatter_sum(func, args, kwargs)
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

    def _constant(self, func: Any, args: Any, kwargs: Any) -> Tensor:
        """A table from Python or NumPy may itself be the result of arithmetic."""
        return (self._step if args[0].numel() > 1 else self._move)(torch.ops.aten.clone.default, args, {})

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

    def _answer(self, func: Any, args: Any, kwargs: Any) -> Any:
        return self.decisions.answer(func(*each(self._wide, args), **kwargs))

    def _rounding(self, func: Any, args: Any, kwargs: Any) -> Tensor:
        (values, *rest), kwargs, dtype = self._widened(args, kwargs)
        if not values.is_floating_point():
            return self._shown(func(values, *rest, **kwargs), dtype)
        outcome = self.decisions.decide(lambda: values, lambda change: func(change(values), *rest, **kwargs))
        return self._shown(outcome, dtype)

    def _comparison(self, func: Any, args: Any, kwargs: Any) -> Tensor:
        wide, _, dtype = self._widened(args, kwargs)
        if not any(x.is_floating_point() for x in tensors_in(args)):
            return func(*wide)
        left, right = self._constants(wide, dtype)
        return self.decisions.decide(lambda: left.double() - right, lambda change: func(change(left), right))

    def _selection(self, func: Any, args: Any, kwargs: Any) -> Any:
        given = {each.name: each.default_value for each in func._schema.arguments}
        given |= dict(zip(given, args, strict=False)) | kwargs
        source, dim, keepdim = given.pop("self"), given.pop("dim"), given.get("keepdim", True)
        if (dim is None and keepdim) or not source.dim():
            return self._move(func, args, kwargs)
        values = self._wide(source).flatten() if dim is None else self._wide(source).movedim(dim, -1)
        selection = Selection(dim or 0, given.get("sorted", True), bool(given.get("stable")))
        if "keepdim" in given:
            given["keepdim"] = True
        indices = self.decisions.decide(
            lambda: values, lambda change: tensors_in(func(change(values), dim=-1, **given))[-1], selection
        )
        parts = [part.movedim(-1, selection.dim).contiguous() for part in (values.gather(-1, indices), indices)]
        chosen, indices = (part if keepdim else part.squeeze(selection.dim) for part in parts)
        return indices if len(func._schema.returns) == 1 else (self._shown(chosen, source.dtype), indices)

    def _other(self, func: Any, args: Any, kwargs: Any) -> Any:
        try:
            return self._step(func, args, kwargs)
        except RuntimeError:  # some operators take no wide floats
            result = func(*each(narrow, args), **each(narrow, kwargs))
            return each(lambda values: self._rounded(self._wide(values), values.dtype, True), result)

    def _step(self, func: Any, args: Any, kwargs: Any) -> Any:
        varying = any(map(is_varying, tensors_in(args)))
        wide, options, dtype = self._widened(args, kwargs)
        if name_of(func) in ("mul", "div"):
            self.scaled_products = self.products
        noise = self.noise if not func._schema.is_mutable else None
        if noise and not varying:
            result = func(*wide, **options)
            # Arithmetic on positions is exact, and noise would turn every edge of a mask into a tie.
            if all(not is_continuous(x.dtype) or _is_whole(x, dtype) for x in tensors_in(result)):
                return each(lambda values: self._shown(values, dtype), result)
        if noise:
            wide = each(lambda x: noise.operand(x, varying) if is_continuous(x.dtype) else x, wide)
        result = func(*wide, **options)
        # Kernels write these with exp and log, and so lose the digits of a small result.
        if noise and (name_of(func) == "tanh" or (self._expanding and name_of(func) in ("log1p", "expm1"))):
            result = result + noise.absolute()
        return each(lambda values: self._rounded(values, dtype, varying), result)

    def _rounded(self, values: Tensor, dtype: torch.dtype, varying: bool) -> Tensor:
        self.computes |= is_continuous(values.dtype)
        if self.noise and is_continuous(values.dtype) and is_continuous(dtype):
            values = self.noise.result(values, dtype, varying)
        return self._shown(values, dtype)

    def _product(self, func: Any, args: Any, kwargs: Any) -> Any:
        self.products += 1
        if not self.noise or not is_continuous(args[0].dtype):
            return self._step(func, args, kwargs)
        wide, kwargs, dtype = self._widened(args, kwargs)
        wide, factors = list(wide), factors_of(name_of(func))
        wide[factors] = self.noise.factors(wide[factors], self.products - 1)
        result, scores = self._summed(self.noise, func, wide, kwargs), self.noise.rule.arithmetic.scores
        if scores is not EXACT:
            result = each(functools.partial(self.noise.rounded, to=scores), result)
        return each(lambda values: self._rounded(values, dtype, True), result)

    def _sum(self, func: Any, args: Any, kwargs: Any) -> Any:
        if not self.noise or not is_continuous(args[0].dtype):
            return self._step(func, args, kwargs)
        wide, kwargs, dtype = self._widened(args, kwargs)
        return self._rounded(self._summed(self.noise, func, wide, kwargs), dtype, is_varying(args[0]))

    def _summed(self, noise: Noise, func: Any, wide: Any, kwargs: Any) -> Any:
        result = func(*wide, **kwargs)
        masses = map(torch.abs, tensors_in(func(*each(torch.abs, wide), **kwargs)))
        return each(lambda total: noise.summed(total, next(masses), terms_of(name_of(func), wide, total)), result)

    def _scatter_sum(self, func: Any, args: Any, kwargs: Any) -> Tensor:
        """Kernels add with atomics, which round each time. Elements that get no term stay exact."""
        wide, kwargs, dtype = self._widened(args, kwargs)
        total = func(*wide, **kwargs)
        if self.noise and total.is_floating_point():
            mass = func(*each(lambda x: x.abs() if x.is_floating_point() else x, wide), **kwargs).abs()
            terms = func(*each(lambda x: torch.ones_like(x) if x.is_floating_point() else x, wide))
            running = format_of(dtype) if format_of(dtype).unit_roundoff > FLOAT32.unit_roundoff else EXACT
            noisy = self.noise.result(self.noise.summed(total, mass, terms, running), dtype, True)
            total = torch.where(terms > 1, noisy, total)
        return self._shown(total, dtype)


def _is_whole(values: Tensor, dtype: torch.dtype) -> bool:
    return not values.is_complex() and torch.equal(values.to(dtype).to(values.dtype).round(), values)
