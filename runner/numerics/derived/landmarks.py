"""The places on a tape where kernels go wrong on special values, and how to bring values there."""

import contextlib
import math
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from runner.numerics.derived.decisions import Decisions
from runner.numerics.derived.operators import EXPONENTIALS, named_arguments
from runner.numerics.derived.replay import Change, Replay
from runner.numerics.derived.tape import Place, Step, Tape, origins
from runner.standalone.tensor_trees import Tensors

LIMITS = ("clamp", "clamp_min", "clamp_max", "hardtanh", "maximum", "minimum")
LARGEST = ("amax", "max", "argmax", "topk", "sort", "cummax")
SMALLEST = ("amin", "min", "argmin", "cummin")


@dataclass(frozen=True)
class Landmark:
    """One operator on one line, in all the times that it runs. It is found again on the tape of other inputs."""

    place: Place | None
    name: str
    position: int = 0  # of the operand that matters

    def steps(self, tape: Tape) -> list[Step]:
        return [step for step in tape.steps if (step.place, step.name) == (self.place, self.name) and step.varies]

    def words(self) -> str:
        return f"on line {self.place.line}" if self.place else "in the reference"


@dataclass(frozen=True, kw_only=True)
class Threshold(Landmark):
    """A constant that is added, or that values are compared with or clamped to."""

    value: float
    other_position: int
    is_added: bool
    variable: str | None

    def steps(self, tape: Tape) -> list[Step]:
        return [step for step in super().steps(tape) if _constant_at(step, self.other_position) == self.value]


@dataclass(frozen=True, kw_only=True)
class Contest(Landmark):
    """A maximum, a selection or a softmax along one axis."""

    sign: int  # -1 if the smallest value wins
    is_softmax: bool
    is_shifted: bool = True  # whether the reference takes the maximum out before it exponentiates

    def steps(self, tape: Tape) -> list[Step]:
        return [step for step in super().steps(tape) if _axes(step) is not None]


def thresholds(tape: Tape) -> list[Threshold]:
    found: list[Threshold] = []
    for step in tape.steps:
        if not step.varies or step.is_backward or not (step.kind in ("add", "comparison") or step.name in LIMITS):
            continue
        varying = [operand.position for operand in step.operands if operand.source.varies]
        for position in range(len(step.args)):
            if len(varying) == 1 and (value := _constant_at(step, position)) and math.isfinite(value):
                details: dict[str, Any] = {"is_added": step.kind == "add", "variable": step.names.get(value)}
                found += [Threshold(step.place, step.name, varying[0], value=value, other_position=position, **details)]
    return list(dict.fromkeys(found))


def contests(tape: Tape) -> list[Contest]:
    """A softmax is found at its maximum, or at its sum if the reference takes no maximum."""
    forward = [step for step in tape.steps if step.varies and not step.is_backward]
    sums = [step for step in forward if step.name == "sum" and _power_behind(step)]
    sizes = {step.operands[0].numel for step in sums}
    found = {
        Contest(
            step.place, step.name, sign=1 if step.name in LARGEST else -1, is_softmax=step.operands[0].numel in sizes
        ): None
        for step in forward
        if step.name in LARGEST + SMALLEST and _axes(step) is not None
    }
    if not any(contest.is_softmax for contest in found):
        found |= {Contest(step.place, step.name, sign=1, is_softmax=True, is_shifted=False): None for step in sums}
    return list(found)


def is_an_input(landmark: Landmark, tape: Tape) -> str | None:
    """Names the input that is the landmark's operand, if nothing but casts lies between them."""
    sources = {
        origin
        for step in landmark.steps(tape)
        for operand in step.operands
        if operand.position == landmark.position
        for origin in origins(operand.source)
    }
    return next(iter(sources)).name if len(sources) == 1 and next(iter(sources)).kind == "input" else None


def operands(landmark: Landmark, tape: Tape, tensors: Tensors) -> list[Tensor]:
    """Replays as far as the landmark, and gives its operand each time.

    A contest's has its candidates on the last axis.
    """
    return [visit.operand for visit in _replayed(landmark, tape, tensors, to_the_end=False)[0]]


class _Visit(NamedTuple):
    operand: Tensor  # a copy, which later steps cannot change
    read: Tensor  # the very tensor that the step read


class Slopes:
    """How a contest's operands change with the inputs. It replays the tape under autograd."""

    def __init__(self, contest: Contest, tape: Tape, tensors: Tensors, names: Collection[str]) -> None:
        self._leaves = {name: tensors[name].double().requires_grad_() for name in tensors if name in names}
        with torch.enable_grad():
            self._visits, self._results = _replayed(contest, tape, tensors | self._leaves, to_the_end=True)
        self.operands = [visit.operand for visit in self._visits]

    def of_inputs(self, weights: Sequence[Tensor]) -> Tensors:
        """Gives the gradient of the weighted operands' sum, for each input that has one."""
        return _gradients(self.operands, weights, self._leaves)

    def most_telling(self) -> list[Tensor]:
        """Gives the index in each row of the operand that the results depend on most, such as a loss's target."""
        results = [each for each in self._results.values() if each.requires_grad]
        # An input of the operand's size is asked first, as the operand may be a branch that only the maximum reads.
        own = {str(number): visit.read for number, visit in enumerate(self._visits) if visit.read.requires_grad}
        slopes, found = _gradients(results, list(map(torch.ones_like, results)), self._leaves | own), []
        for number, (operand, _) in enumerate(self._visits):
            sized = [slopes[name] for name in (*self._leaves, str(number)) if name in slopes]
            sized = [slope for slope in sized if slope.numel() == operand.numel()]
            found.append((sized[0].reshape(operand.shape) if sized else operand.detach()).abs().argmax(-1))
        return found


def _gradients(outputs: Sequence[Tensor], weights: Sequence[Tensor], leaves: Tensors) -> Tensors:
    pairs = [
        (output, weight.to(output)) for output, weight in zip(outputs, weights, strict=True) if output.requires_grad
    ]
    with contextlib.suppress(RuntimeError):  # a step may have no derivative, or may have overwritten what that needs
        if pairs:
            # Given the weights as `grad_outputs`, torch would spend a second on imports.
            with torch.enable_grad():
                loss = torch.stack([(output * weight).sum() for output, weight in pairs]).sum()
            found = torch.autograd.grad(loss, list(leaves.values()), retain_graph=True, allow_unused=True)
            return {
                name: each.nan_to_num(0, 0, 0) for name, each in zip(leaves, found, strict=True) if each is not None
            }
    return {}


def _replayed(landmark: Landmark, tape: Tape, tensors: Tensors, to_the_end: bool) -> tuple[list[_Visit], Tensors]:
    found, steps = [], landmark.steps(tape)

    def keeping(step: Step) -> Change:
        def keep(run: Callable[[list[Any]], Any], args: list[Any]) -> Any:
            operand = args[landmark.position].clone()
            if isinstance(landmark, Contest) and operand.dim():
                axes = _axes(step) or tuple(range(operand.dim()))
                operand = operand.movedim(axes, tuple(range(-len(axes), 0))).flatten(-len(axes))
                operand = operand if landmark.is_shifted else operand.log()
            if operand.numel() and (operand.dim() or not isinstance(landmark, Contest)):
                found.append(_Visit(operand, args[landmark.position]))
            return run(args)

        return keep

    replay = Replay(Decisions(), changes={step: keeping(step) for step in steps})
    return found, replay.run(tape, tensors, until=() if to_the_end else set(steps)) if steps else {}


def _axes(step: Step) -> tuple[int, ...] | None:
    """Gives the axes that a step reduces, where none stands for all. Gives None for one that works elementwise."""
    if step.kind == "selection":
        return () if step.detail.axis is None else (step.detail.axis,)
    given = named_arguments(step.func, step.args, step.kwargs)
    if "other" in given:
        return None
    return (given["dim"],) if isinstance(given.get("dim"), int) else tuple(given.get("dim") or ())


def _power_behind(step: Step) -> bool:
    return any(origin.name in EXPONENTIALS for origin in origins(step.operands[0].source))


def _constant_at(step: Step, position: int) -> float | None:
    """Gives a Python number, or the value of a tensor that was made from one."""
    if position >= len(step.args):
        return None
    if type(value := step.args[position]) in (int, float):
        return value
    for operand in step.operands:
        if operand.position == position and operand.numel == 1 and not operand.source.inputs:
            return next(_numbers_in(operand.source), None)
    return None


def _numbers_in(source: Step) -> Iterator[float]:
    for origin in origins(source):
        if origin.kind == "constant" and origin.detail.numel() == 1 and origin.detail.is_floating_point():
            yield float(origin.detail)
        elif origin.name in ("scalar_tensor", "full"):
            yield origin.args[-1]
