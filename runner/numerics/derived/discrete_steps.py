"""The steps of a reference whose outcome is discrete, and so may be a tie."""

from typing import Any

from torch import Tensor

from runner.numerics.budget import REACH
from runner.numerics.derived.decisions import Follow, Selection
from runner.numerics.derived.wide_mode import WideMode
from runner.numerics.derived.wide_tensor import (
    each,
    tensors_in,
)


class DiscreteSteps(WideMode):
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
        edge = right
        if self.noise and isinstance(right, float):
            # A kernel may compare with the number as typed. This much noise makes the values in between a tie.
            edge += 1.5 * (wide[1] - right) / REACH
        return self.decisions.decide(lambda: left.double() - edge, lambda change: func(change(left), right))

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
        chosen, has_values = values.gather(-1, indices), len(func._schema.returns) > 1
        if has_values and selection.ordered and isinstance(self.decisions, Follow):
            chosen = self.decisions.worse(indices, chosen, lambda: func(values, dim=-1, **given)[0])
        parts = [part.movedim(-1, selection.dim).contiguous() for part in (chosen, indices)]
        chosen, indices = (part if keepdim else part.squeeze(selection.dim) for part in parts)
        return (self._shown(chosen, source.dtype), indices) if has_values else indices
