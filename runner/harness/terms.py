"""The terms on which a job is checked: what it asks for, with what its kernel and its backend add."""

from dataclasses import dataclass, replace

from runner.numerics.formats import Arithmetic
from runner.ops.problem import Problem


@dataclass(frozen=True)
class Terms:
    arithmetic: Arithmetic
    seed: int = 0
    waived: frozenset[str] = frozenset()  # the checks that are not made
    is_timed: bool = False

    @property
    def precision(self) -> tuple[str, ...]:
        return self.arithmetic.declared


def arithmetic_for(
    problem: Problem, precision: tuple[str, ...] = (), function_errors: tuple[float, float] = (0.0, 0.0)
) -> Arithmetic:
    found = Arithmetic.of(problem.shape.dtype, problem.shape.result_dtype, precision, function_errors)
    return replace(found, transforms=problem.reference.allows_transforms)
