"""Builds the problem of an op whose module draws its own inputs, and derives its budget by hand."""

import importlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial

import torch

from runner.numerics.answer import Answer
from runner.numerics.budget import Expected
from runner.numerics.formats import Arithmetic
from runner.ops.builders.shared import ShapeMistake, half_of, parameter_of
from runner.ops.draw import Draw, Probe, Tensors
from runner.ops.files.kinds import DescribedCode, HandDerived
from runner.ops.problem import BuildContext, Differentiation, Inputs, Mistake, Problem, Reference, Store, nothing
from runner.opspec.outline import outline_of
from runner.opspec.shape import Shape


@dataclass(frozen=True, kw_only=True)
class HandDefinition:
    """An op's code. Each member is that of a Problem's parts with the same name, but takes the shape first."""

    probes: Callable[[Shape, Arithmetic, bool], list[Probe]]
    fill: Callable[[Shape, Tensors, Draw], None]
    # The float64 value and the budget of each result. The last argument is a torch device that has float64.
    expected: Callable[[Shape, Tensors, Arithmetic, str], dict[str, Expected]]
    padding: Callable[[Shape, Tensors], Tensors] = nothing
    packed_padding: Mapping[str, int] = field(default_factory=dict)
    sign_bits: Callable[[Shape], Tensors] = nothing
    row_lengths: Callable[[Shape, Tensors], tuple[int, ...] | None] = lambda shape, tensors: None
    stores: Callable[[Shape, Tensors], dict[str, Store]] = nothing
    mistakes: Callable[[Shape, Tensors], Iterable[ShapeMistake]] = nothing
    gain_slack: Callable[[Shape, Arithmetic], float] = lambda shape, arithmetic: 0.0
    gradients: Callable[..., dict[str, Expected]] | None = None
    has_gradients: Callable[[Shape], bool] = lambda shape: True  # whether `gradients` holds for this shape
    partial_sums: Callable[[Shape, torch.Size, str], Iterable[tuple[str, torch.Tensor]]] | None = None


def from_module(shape: Shape, context: BuildContext) -> Problem:
    code = shape.op.code
    assert isinstance(code, HandDerived)
    with context.step("while loading the reference"):
        definition = importlib.import_module(code.module).DEFINITION
    return problem_of_definition(definition, code, True, shape)


def problem_of_definition(definition: HandDefinition, code: DescribedCode, is_ours: bool, shape: Shape) -> Problem:
    """Our own definitions run on any device, round as a kernel may, and are known to tell one that does no work."""
    problem_at = partial(problem_of_definition, definition, code, is_ours)

    def answer(tensors: Tensors, arithmetic: Arithmetic, device: str) -> Answer:
        return Answer(definition.expected(shape, tensors, arithmetic, device))

    def values(tensors: Tensors, arithmetic: Arithmetic, device: str) -> Tensors:
        return answer(tensors, arithmetic, device).values_near({})

    def mistakes(tensors: Tensors, result: str) -> Iterator[Mistake]:
        for words, other, others_tensors in definition.mistakes(shape, tensors):
            yield Mistake(words, problem_at(other).reference.answer if other else None, others_tensors)

    inputs = Inputs(
        fill=partial(definition.fill, shape),
        probes=partial(definition.probes, shape),
        padding=partial(definition.padding, shape),
        packed_padding=definition.packed_padding,
        negation=code.negation,
        sign_bits=partial(definition.sign_bits, shape),
        row_lengths=partial(definition.row_lengths, shape),
    )
    outline = outline_of(shape)
    reference = Reference(
        answer=answer,
        values=values,
        stores=partial(definition.stores, shape),
        has_fixed_budgets=True,
        runs_on_any_device=is_ours,
        is_vetted=is_ours,
        has_work=bool(outline.cost.flops or not shape.op.hunt.empty),
        mistakes=mistakes,
        parameter=parameter_of(shape, code.factor, problem_at),
        gain_slack=partial(definition.gain_slack, shape),
        precisions=code.precisions,
    )
    gradients = definition.gradients if definition.has_gradients(shape) else None
    differentiation = Differentiation(
        by_hand=gradients and partial(gradients, shape),
        rounds_as_kernels_may=is_ours,
        partial_sums=definition.partial_sums and partial(definition.partial_sums, shape),
    )
    return Problem(
        **vars(outline),
        inputs=inputs,
        reference=reference,
        differentiation=differentiation,
        half=partial(half_of, shape, problem_at),
    )
