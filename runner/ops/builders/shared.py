"""Parts of a problem that follow from its op's description, for any builder."""

from collections.abc import Callable, Iterator

from runner.core.job import as_override
from runner.ops.draw import Tensors
from runner.ops.files.hints import Factor
from runner.ops.problem import Parameter, Problem
from runner.opspec.shape import Shape
from runner.opspec.smaller import half_within

# Gives the same op at another shape.
ProblemAt = Callable[[Shape], Problem]
# A usual mistake in words, and the shape and inputs whose right results are what it gives.
# With no shape, those results.
ShapeMistake = tuple[str, Shape | None, Tensors]


def half_of(shape: Shape, problem_at: ProblemAt) -> tuple[Problem, bool] | None:
    half = half_within(shape)
    return half and (problem_at(half.shape), half.is_front)


def parameter_of(shape: Shape, factor: Factor | None, problem_at: ProblemAt) -> Parameter | None:
    if factor is None:
        return None
    value = factor.value(shape)
    return Parameter(
        factor, value, lambda times: problem_at(shape.changed(**{factor.name: value * times})).reference.answer
    )


def other_conventions(shape: Shape, tensors: Tensors) -> Iterator[ShapeMistake]:
    """Yields the same inputs under each other value of a field on which libraries differ."""
    for name, field in shape.op.fields.items():
        for value in field.conventions:
            other = shape.changed(**{name: value})
            if value != shape[name] and other.is_valid() and other.inputs() == shape.inputs():
                yield f"another convention, case.{name}={as_override(value)}", other, tensors
