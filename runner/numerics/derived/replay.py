"""Runs the steps of a tape: a plain loop, with none of the reference's own code."""

from collections.abc import Callable, Collection, Mapping
from typing import Any

import torch
from torch import Tensor

from runner.numerics.budget import REACH
from runner.numerics.derived.decisions import Decisions, Follow, Push
from runner.numerics.derived.operators import ARITHMETIC
from runner.numerics.derived.tape import Slot, Step, Tape
from runner.numerics.derived.wide_tensor import is_continuous
from runner.standalone.tensor_trees import Tensors, device_of, each, tensors_in

# Runs a step in place of the replay. It gets the replay's own way to run it, and its arguments.
Change = Callable[[Callable[[list[Any]], Any], list[Any]], Any]


class OtherSteps(Exception):
    """On these inputs, the reference would not take the steps of this tape."""


class Replay:
    """This one is exact in its dtype. Each kind of step has a method of its name."""

    unwritten_float, unwritten_integer = torch.nan, 1  # a noisy replay has others, so these elements are not judged

    def __init__(
        self,
        decisions: Decisions | Follow | Push,
        dtype: torch.dtype = torch.float64,
        changes: Mapping[Step, Change] = {},
        checks_answers: bool = False,
    ) -> None:
        """`checks_answers` is for inputs other than the recorded ones."""
        self.decisions, self.dtype, self._changes, self._checks_answers = decisions, dtype, changes, checks_answers
        self._device: torch.device | None = None  # unless it is recording
        self._wide = {torch.float64: dtype, torch.complex128: dtype.to_complex()}
        self._methods = dict.fromkeys(ARITHMETIC, self._arithmetic) | {
            kind: getattr(self, f"_{kind}")
            for kind in (
                "view",
                "move",
                "copy",
                "cast",
                "narrow",
                "empty",
                "rounding",
                "comparison",
                "selection",
                "answer",
            )
        }

    def run(
        self, tape: Tape, tensors: Tensors, until: Collection[Step] = (), names: Collection[str] | None = None
    ) -> Tensors:
        """Gives the results, or those of these `names`. With `until` it gives none, and ends after those steps."""
        values: list[Any] = [None] * tape.slots
        left, names, self._device = len(until), tape.results if names is None else names, device_of(tensors)
        for step in tape.steps_for(names):
            if step.kind == "input":
                result = self.input(tensors[step.name])
            elif step.kind == "constant":
                result = self._constant(tape, step)
            else:
                if step.is_flat:
                    args, kwargs = [values[x] if type(x) is Slot else x for x in step.args], step.kwargs
                else:
                    args, kwargs = _filled([step.args, step.kwargs], values)
                result = self.execute(step, args, kwargs)
            if isinstance(result, Tensor):
                values[step.writes[0]] = result if result.stride() == step.strides else _as_recorded(step, result)
            else:
                for slot, tensor in zip(step.writes, tensors_in(result), strict=True):
                    values[slot] = tensor
            if step.has_open_shape and values[step.writes[0]].shape != step.shape:
                raise OtherSteps
            for slot in step.frees:
                values[slot] = None
            if left and step in until and not (left := left - 1):
                return {}
        return {name: values[tape.results[name]] for name in names}

    def execute(self, step: Step, args: list[Any], kwargs: dict[str, Any]) -> Any:
        if kwargs:
            if step.kind != "narrow" and kwargs.get("dtype") in self._wide and step.detail != "bits":
                kwargs = kwargs | {"dtype": self._wide[kwargs["dtype"]]}
            if self._device and "device" in kwargs:
                kwargs = kwargs | {"device": self._device}
        if step in self._changes:
            return self._changes[step](lambda changed: self._methods[step.kind](step, changed, kwargs), args)
        return self._methods[step.kind](step, args, kwargs)

    def input(self, tensor: Tensor) -> Tensor:
        return self.widened(tensor, copy=True)

    def widened(self, tensor: Tensor, copy: bool = False) -> Tensor:
        dtype = tensor.dtype
        if dtype == self.dtype and not copy:
            return tensor
        if is_continuous(dtype):
            dtype = self.dtype.to_complex() if dtype.is_complex else self.dtype
        return tensor.to(dtype, copy=copy)

    def _constant(self, tape: Tape, step: Step) -> Tensor:
        key = step, self.dtype, self._device
        if key not in tape.constants or tape.constants[key]._version:
            with torch.inference_mode(False):  # so that it has a version, which tells whether a replay changed it
                tape.constants[key] = self.widened(step.detail.to(self._device), copy=True)
        return tape.constants[key].detach()

    def _view(self, step: Step, args: list[Any], kwargs: dict[str, Any]) -> Any:
        return step.func(*args, **kwargs)

    _copy = _narrow = _view

    def _move(self, step: Step, args: list[Any], kwargs: dict[str, Any]) -> Any:
        result = step.func(*args, **kwargs)
        return result if getattr(result, "dtype", None) is self.dtype else each(self.widened, result)

    _arithmetic = _cast = _move

    def _empty(self, step: Step, args: list[Any], kwargs: dict[str, Any]) -> Tensor:
        result = self._move(step, args, kwargs)
        return result.fill_(self.unwritten_float if result.is_floating_point() else self.unwritten_integer)

    def _answer(self, step: Step, args: list[Any], kwargs: dict[str, Any]) -> Any:
        if step.detail is None:  # it is being recorded
            step.detail = step.func(*args, **kwargs)
        elif self._checks_answers and step.func(*args, **kwargs) != step.detail:
            raise OtherSteps
        return step.detail

    def _rounding(self, step: Step, args: list[Any], kwargs: dict[str, Any]) -> Tensor:
        values, *rest = args
        return self.decisions.decide(lambda: values, lambda change: step.func(change(values), *rest, **kwargs))

    def _comparison(self, step: Step, args: list[Any], kwargs: dict[str, Any]) -> Tensor:
        left, right = args
        edge = right
        if isinstance(self.decisions, Follow) and step.detail is not None and abs(step.detail - right) < torch.inf:
            # A kernel may compare with the number as typed. This much noise makes the values in between a tie.
            edge += 1.5 * (step.detail - right) / REACH
        return self.decisions.decide(lambda: left.double() - edge, lambda change: step.func(change(left), right))

    def _selection(self, step: Step, args: list[Any], kwargs: dict[str, Any]) -> Any:
        func, selection = step.func, step.detail
        values = args[0].flatten() if selection.axis is None else args[0].movedim(selection.dim, -1)
        indices = self.decisions.decide(
            lambda: values, lambda change: tensors_in(func(change(values), dim=-1, **kwargs))[-1], selection
        )
        chosen, has_values = values.gather(-1, indices), len(func._schema.returns) > 1
        if has_values and selection.ordered and isinstance(self.decisions, Follow):
            chosen = self.decisions.worse(indices, chosen, lambda: func(values, dim=-1, **kwargs)[0])
        parts = [part.movedim(-1, selection.dim).contiguous() for part in (chosen, indices)]
        chosen, indices = (part if selection.keepdim else part.squeeze(selection.dim) for part in parts)
        return (chosen, indices) if has_values else indices


def _filled(template: Any, values: list[Any]) -> Any:
    if type(template) is Slot:
        return values[template]
    if isinstance(template, dict):
        return {key: _filled(item, values) for key, item in template.items()}
    return [_filled(item, values) for item in template] if isinstance(template, tuple | list) else template


def _as_recorded(step: Step, result: Tensor) -> Tensor:
    """Noise on an expanded operand can change a result's layout, on which a later view may depend."""
    if step.kind not in ARITHMETIC or result.shape != step.shape:
        return result
    return result.new_empty_strided(step.shape, step.strides).copy_(result)
