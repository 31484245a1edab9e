"""One run of a reference: exactly in float64, or with noise at each arithmetic step."""

import functools
from collections import deque
from typing import Any

import torch
from torch import Tensor
from torch._decomp import decomposition_table

from runner.numerics.derived.decisions import Decisions, Follow, Push
from runner.numerics.derived.discrete_steps import DiscreteSteps
from runner.numerics.derived.noise import Noise, Products, format_of
from runner.numerics.derived.operators import factors_of, name_of, terms_of
from runner.numerics.derived.wide_tensor import (
    each,
    held,
    is_continuous,
    is_varying,
    narrow,
    tensors_in,
)
from runner.numerics.formats import EXACT, FLOAT32, coarsest

# In steps of the base format: an error that is uniform within a whole last place.
LSE_DEVIATION = 2 / 3**0.5
# Fitted to NNPACK's Winograd and FFT convolutions: the factor on a plain sum's error, and the fewest terms it counts.
TRANSFORM_FACTOR, TRANSFORM_TERMS = 1.5, 16


class WideRun(DiscreteSteps):
    def __init__(self, decisions: Decisions | Follow | Push, noise: Noise | None = None) -> None:
        super().__init__(decisions, noise)
        self.products = Products()
        self.computes = False  # whether any step was more than a move
        self._term_sizes: deque[Tensor] = deque(maxlen=2)  # about the root sum of squares, in the last two products

    def _move(self, func: Any, args: Any, kwargs: Any) -> Any:
        accumulates = "index_put" in name_of(func) and args[3:4] == (True,) and args[0].is_floating_point()
        if not accumulates:
            return super()._move(func, args, kwargs)
        total = self._scatter_sum(torch.ops.aten.index_put.default, args[:4], {})
        return self._copy(func, (args[0], total), {}) if func._schema.is_mutable else total

    def _constant(self, func: Any, args: Any, kwargs: Any) -> Tensor:
        """A table from Python or NumPy may itself be the result of arithmetic."""
        return (self._step if args[0].numel() > 1 else self._move)(torch.ops.aten.clone.default, args, {})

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
            self.products.scaled = self.products.count
        if name_of(func) in ("exp", "exp2") and self.products.count:
            self.products.scores.add(self.products.count - 1)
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
        if noise:
            result = noise.of_function(name_of(func), result)
        return each(lambda values: self._rounded(values, dtype, varying), result)

    def _rounded(self, values: Tensor, dtype: torch.dtype, varying: bool) -> Tensor:
        self.computes |= is_continuous(values.dtype)
        if self.noise and is_continuous(values.dtype) and is_continuous(dtype):
            values = self.noise.result(values, dtype, varying)
        return self._shown(values, dtype)

    def _softmax(self, func: Any, args: Any, kwargs: Any) -> Tensor:
        """Kernels also write this as exp(x - lse), where the float32 rounding of lse moves a whole row."""
        result = self._expanded(func, decomposition_table[func], args, kwargs)
        if self.noise and result.numel():
            top = self._wide(args[0]).amax(args[1], keepdim=True).abs().clamp(max=2**16)
            shift = self.noise.scattered(top * LSE_DEVIATION * self.noise.rule.base.unit_roundoff)
            held(result).add_(shift if name_of(func) == "_log_softmax" else shift * held(result).nan_to_num())
        return result

    def _softmax_backward(self, func: Any, args: Any, kwargs: Any) -> Tensor:
        """Flash attention takes each row's sum from the rounded output, so its error does not cancel with `grad`'s."""
        result = self._expanded(func, decomposition_table[func], args, kwargs)
        if self.noise and self.products.count:
            grad, weights = each(self._wide, args[:2])
            unit = coarsest(self.noise.rule.base, self.noise.rule.half).unit_roundoff
            # That error follows the terms of the product that gave `grad`, even where they cancel in it.
            sizes = [
                grad.abs(),
                *(each.reshape(grad.shape) for each in self._term_sizes if each.numel() == grad.numel()),
            ]
            size = functools.reduce(torch.maximum, (each.square().mean(args[2], True) for each in sizes)).sqrt()
            held(result).add_(weights * self.noise.scattered(size * unit / 2))
        return result

    def _product(self, func: Any, args: Any, kwargs: Any) -> Any:
        self.products.count += 1
        if not self.noise or not is_continuous(args[0].dtype):
            return self._step(func, args, kwargs)
        wide, kwargs, dtype = self._widened(args, kwargs)
        wide, factors = list(wide), factors_of(name_of(func))
        wide[factors] = self.noise.factors(wide[factors], self.products.count - 1)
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
        found = [mass.abs() for mass in tensors_in(func(*each(torch.abs, wide), **kwargs))]
        if name_of(func) in ("mm", "bmm") and torch._C._current_graph_task_id() >= 0:  # in a backward pass
            self._term_sizes.append(found[0] * (1.25 / max(1, wide[0].shape[-1]) ** 0.5))
        if name_of(func) == "convolution" and noise.rule.arithmetic.transforms and wide[1][0, 0].numel() > 1:
            # A transform mixes the whole image, so each element can have the error of the largest.
            largest = found[0].nan_to_num(0, 0, 0).amax(tuple(range(2, result.dim())), keepdim=True).expand_as(result)
            terms = max(TRANSFORM_TERMS, terms_of("convolution", wide, result))
            return noise.summed(result, TRANSFORM_FACTOR * largest, terms)
        masses = iter(found)
        return each(lambda total: noise.summed(total, next(masses), terms_of(name_of(func), wide, total)), result)

    def _scatter_sum(self, func: Any, args: Any, kwargs: Any) -> Tensor:
        """Kernels add with atomics, which round each time. Elements that get no term stay exact."""
        if name_of(func) == "scatter_reduce" and args[4] != "sum":
            return (self._move if args[4] in ("amax", "amin") else self._step)(func, args, kwargs)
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
