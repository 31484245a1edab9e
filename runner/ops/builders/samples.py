"""Builds a problem from a reference and the sample tensors that a caller of assert_matches gave."""

from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor

from runner.core.users_code import find_function
from runner.ops.builders.function import Observed, PlainFunction, caller, problem_of_function
from runner.ops.builders.module_weights import with_module_weights
from runner.ops.builders.plain_reference import load_checked, with_argument_warnings
from runner.ops.draw import OTHER_RANDOM, RANDOM, Draw, Probe, Tensors
from runner.ops.files.kinds import Samples
from runner.ops.general_probes import FREE, Bounds
from runner.ops.problem import BuildContext, Problem
from runner.opspec.op import Op
from runner.opspec.outline import OWN_PREFIX
from runner.opspec.shape import Shape
from runner.standalone.signatures import Callee
from runner.standalone.weights import weights_of

GIVEN = Probe("random", "on the given values")
Redraw = Callable[[Tensor, Draw], Tensor]
# The first of these on which the reference is well defined is used. The later ones keep more of the sample's structure.
REDRAWS: tuple[Redraw, ...] = (
    lambda sample, draw: draw.randn(*sample.shape).where(sample.float().isfinite(), sample.float()),
    lambda sample, draw: sample.flatten()[draw.randperm(sample.numel())].view(sample.shape),
    lambda sample, draw: sample.double() * (1 - 0.5 / (1 + draw.number + draw.redraw)),
    lambda sample, draw: sample,
)


def from_samples(shape: Shape, context: BuildContext) -> Problem:
    code = shape.op.code
    assert isinstance(code, Samples)
    with context.step("while loading the reference"):
        reference, inputs = _reference_of(shape.op), _SampleInputs(code)
        undefined = Callee(find_function(code.undefined)) if code.undefined else None

    function: PlainFunction

    def finish(problem: Problem, observed: Observed) -> Problem:
        call, module = caller(function.callee, problem), problem.calling.module

        def with_first_weights(tensors: Tensors) -> Tensors:
            first = weights_of(module(False)) if module else {}
            weights = {name: first[name.removeprefix(OWN_PREFIX)] for name in problem.calling.weights}
            return call({name: each.detach().to("cpu", copy=True) for name, each in weights.items()} | tensors)

        inputs.call = with_first_weights
        problem = replace(problem, inputs=replace(problem.inputs, plain_probes=(GIVEN, OTHER_RANDOM)))
        return with_argument_warnings(problem, observed)

    function = PlainFunction(
        callee=reference, draw=inputs.draw, undefined=undefined, finds_updates=code.finds_updates, finish=finish
    )
    with context.step("while loading the reference"):
        function = with_module_weights(function, shape, context, fixed_values=code.fixed, starts_as_given=True)
    return problem_of_function(function, shape, context)


def unused_fields(op: Op) -> list[str]:
    """Loads the reference. The op has no fields of its own."""
    _reference_of(op)
    return []


def _reference_of(op: Op) -> Callee:
    assert isinstance(op.code, Samples)
    return load_checked("reference", op.code.reference, op, list(op.formulas.inputs))


class _SampleInputs:
    call: Callable[[Tensors], Tensors]  # of the reference; only later draws need it

    def __init__(self, code: Samples) -> None:
        self._samples: Tensors = torch.load(code.file, weights_only=True)
        self._free = [
            name for name, each in self._samples.items() if each.is_floating_point() and name not in code.fixed
        ]
        self._redraw: Redraw | None = None

    def draw(self, shape: Shape, tensors: Tensors, draw: Draw) -> dict[str, Bounds]:
        """The first draw is the samples themselves."""
        redraw = REDRAWS[-1]
        if draw.number or draw.redraw:
            redraw = self._redraw = self._redraw or self._choose(Draw(RANDOM, draw.arithmetic, 0, 1))
        for name, tensor in tensors.items():
            tensor.copy_(redraw(self._samples[name], draw) if name in self._free else self._samples[name])
        return dict.fromkeys(self._free, FREE)

    def _choose(self, draw: Draw) -> Redraw:
        def undefined(redraw: Redraw) -> float:
            tensors = {name: sample.clone() for name, sample in self._samples.items()}
            for name in self._free:
                tensors[name].copy_(redraw(tensors[name], draw))
            try:
                results = self.call(tensors)
            except Exception:  # it does not take such values
                return torch.inf
            return sum(int((~result.double().isfinite()).sum()) for result in results.values())

        as_given = undefined(REDRAWS[-1])
        return next(redraw for redraw in REDRAWS if undefined(redraw) <= as_given)
