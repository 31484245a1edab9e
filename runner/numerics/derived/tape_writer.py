"""Runs one step in float64 and writes it down, with what it reads and where in the reference it stands."""

import os
import sys
from pathlib import Path
from types import FrameType
from typing import Any

import torch
from torch import Tensor

from runner.numerics.derived.operators import terms_of
from runner.numerics.derived.replay import Replay
from runner.numerics.derived.tape import Operand, Place, Slot, Step, Tape
from runner.numerics.derived.wide_tensor import held, is_continuous
from runner.standalone.tensor_trees import each, tensors_in

# The built-in references lie elsewhere in this package, and do have lines to show.
_OUR_FOLDERS = tuple(
    f"{folder}{os.sep}"
    for folder in (
        Path(torch.__file__).parent,
        *(Path(__file__).parents[2] / name for name in ("numerics", "standalone")),
    )
)


class TapeWriter:
    """It works on the tensors that really hold the values. Each of those carries its slot as an attribute."""

    def __init__(self, replay: Replay) -> None:
        self._replay, self._steps = replay, list[Step]()
        self._mark = object()  # tells its own tensors from those that a reference has kept from an earlier run
        self._memories: list[int] = []  # for each slot, the first slot that had the same memory
        self._writers: dict[int, Step] = {}  # for each memory, the step that last wrote it
        self._constants: dict[int, tuple[Tensor, Tensor]] = {}  # by id, each with the copy that stands for it
        self._names: dict[tuple[Place, float], str | None] = {}
        self.fused_depth = 0
        self.has_float64, self.can_be_reused = False, True

    def tape(self, results: dict[str, Tensor]) -> Tape:
        own = {name: self.own(result) for name, result in results.items()}
        slots = {name: self._slot(result) for name, result in own.items()}
        sources = {name: self.source(result) for name, result in own.items()}
        dtypes = {name: result.dtype for name, result in results.items()}
        return Tape(self._steps, len(self._memories), slots, sources, dtypes, self.has_float64, self.can_be_reused)

    def input(self, name: str, tensor: Tensor, values: Tensor) -> None:
        step = Step(kind="input", name=name, dtype=tensor.dtype, inputs=frozenset([name]))
        step.varies = tensor.is_floating_point()
        self._append(step, values, None)

    def own(self, tensor: Tensor) -> Tensor:
        """Gives the tensor that holds the values. One that no step has made becomes a constant of the tape."""
        values = held(tensor)
        if self.knows(values):
            return values
        if id(tensor) not in self._constants:
            self._constants[id(tensor)] = tensor, self.constant(values.detach(), tensor.dtype)
        return self._constants[id(tensor)][1]

    def constant(self, values: Tensor, dtype: torch.dtype) -> Tensor:
        step = Step(kind="constant", name="constant", detail=values, dtype=dtype)
        copy = self._replay.widened(values, copy=True)
        self._append(step, copy, None)
        return copy

    def knows(self, values: Tensor) -> bool:
        return getattr(values, "tape_mark", None) is self._mark

    def source(self, values: Tensor) -> Step:
        return self._writers[self._memories[self._slot(values)]]

    def shares_memory(self, one: Tensor, other: Tensor) -> bool:
        return self._memories[self._slot(one)] == self._memories[self._slot(other)]

    def write(self, step: Step, args: Any, kwargs: Any, changes: Tensor | None = None) -> Any:
        """Completes the step, runs it and gives its result. `changes` is the tensor that it writes into, if any."""
        for position, argument in enumerate((*args, *kwargs.values())):
            tensors = tensors_in(argument)
            step.is_flat &= not tensors or (position < len(args) and isinstance(argument, Tensor))
            for tensor in tensors:
                source = self.source(tensor)
                step.reads.append(self._slot(tensor))
                step.operands.append(Operand(position, source, tensor.numel(), tensor.is_floating_point()))
                step.inputs, step.varies = step.inputs | source.inputs, step.varies or source.varies
        step.args, step.kwargs = each(self._slot, (tuple(args), kwargs))
        if step.kind != "view":
            self._locate(step)
        result = self._replay.execute(step, list(args), kwargs)
        self._append(step, result, args[0] if step.kind == "view" else changes)
        if step.kind in ("matmul", "sum") and isinstance(result, Tensor):
            step.terms = terms_of(step.name, args, result)
        if changes is not None:
            self._writers[self._memories[self._slot(changes)]] = step
        return result

    def _append(self, step: Step, result: Any, sharing: Tensor | None) -> None:
        memory = None if sharing is None else self._memories[self._slot(sharing)]
        tensors = tensors_in(result)
        for tensor in tensors:
            slot = Slot(len(self._memories))
            self._memories.append(slot if memory is None else memory)
            self._writers.setdefault(self._memories[slot], step)
            tensor.__dict__.update(tape_mark=self._mark, tape_slot=slot)
            step.writes.append(slot)
        if tensors:
            step.shape, step.strides = tensors[0].shape, tensors[0].stride()
            step.is_exact = (
                not step.varies and step.kind in ("add", "multiply", "function") and _are_whole(tensors, step)
            )
        self._steps.append(step)

    def _slot(self, values: Tensor) -> Slot:
        return values.__dict__["tape_slot"]

    def _locate(self, step: Step) -> None:
        step.is_fused, step.is_backward = self.fused_depth > 0, torch._C._current_graph_task_id() >= 0
        if step.is_backward:  # autograd runs it, and no line of the reference
            return
        frame = sys._getframe(2)
        while frame.f_back and frame.f_code.co_filename.startswith(_OUR_FOLDERS):
            frame = frame.f_back
        step.place = Place(frame.f_code.co_filename, frame.f_lineno)
        for _, value in step.constants():
            if (step.place, value) not in self._names:
                self._names[step.place, value] = _variable_holding(value, frame)
            if name := self._names[step.place, value]:
                step.names[value] = name


def _variable_holding(value: float, frame: FrameType) -> str | None:
    """Names the variable that holds a float. A small integer would be equal to some size or index by chance."""
    variables = {name: frame.f_globals.get(name) for name in frame.f_code.co_names} | dict(frame.f_locals)
    return next((name for name, each in variables.items() if type(each) is float and each == value), None)


def _are_whole(tensors: list[Tensor], step: Step) -> bool:
    """Noise on such values would turn every edge of a mask into a tie."""
    floats = [tensor for tensor in tensors if is_continuous(tensor.dtype)]
    return all(not x.is_complex() and torch.equal(x.to(step.dtype).to(x.dtype).round(), x) for x in floats)
