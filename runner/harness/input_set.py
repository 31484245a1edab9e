"""One seeded set of inputs."""

from dataclasses import dataclass, field, replace
from typing import Any

from runner.numerics.answer import Answer
from runner.numerics.budget import Expected
from runner.numerics.formats import Arithmetic
from runner.ops.draw import Probe, Tensors
from runner.ops.problem import Problem
from runner.opspec.tensors import Specs


@dataclass(eq=False)
class InputSet:
    """It holds no values, which can be drawn again. It keeps what was costly to learn about them."""

    problem: Problem
    probe: Probe
    number: int
    arithmetic: Arithmetic
    negated: bool = False
    limit: float | None = None  # on the size of inputs and logits
    redraw: int = 0  # gives other values, and leaves the same what the op varies between draws
    broadcast: tuple[str, ...] = ()  # the inputs that repeat their first row

    answer: Answer | None = None
    observed_results: Specs = field(default_factory=dict)  # their sizes may depend on the values
    row_lengths: tuple[int, ...] | None = None
    unread: Tensors | None = None  # as MasterInputs.unread gives it, once that is known
    is_checked_overall: bool = False
    is_examined: bool = False  # whether the reference, as it is written, is known to be usable on them

    @property
    def expected(self) -> dict[str, Expected]:
        assert self.answer is not None
        return self.answer.expected

    def changed(self, **changes: Any) -> "InputSet":
        """Gives a set with other values, about which nothing is known yet."""
        same = InputSet(self.problem, self.probe, self.number, self.arithmetic, self.negated, self.limit, self.redraw)
        return replace(replace(same, broadcast=self.broadcast), **changes)

    def key(self) -> str:
        """Names all that the values and their budgets depend on, beside the job's seed and waivers."""
        problem = self.problem
        tensors = problem.shape, list(problem.layout.inputs), problem.layout.windows, problem.calling.has_steady_weights
        return repr(
            (tensors, self.probe, self.number, self.arithmetic, self.negated, self.limit, self.redraw, self.broadcast)
        )

    def recipe(self) -> dict[str, Any]:
        """Gives plain data from which the same values can be drawn again."""
        return {
            "probe": self.probe.key(),
            "number": self.number,
            "negated": self.negated,
            "broadcast": [*self.broadcast],
        }

    def result_specs(self) -> Specs:
        return self.problem.layout.results | self.observed_results

    def whole_result_specs(self) -> Specs:
        """Gives the results as the kernel sees them."""
        return self.problem.layout.whole(self.result_specs())

    def front(self, half: Problem) -> "InputSet":
        """Takes the first sequences or rows, with their part of the expected results."""
        expected = {name: whole[: half.layout.results[name].dims[0]] for name, whole in self.expected.items()}
        return replace(self, problem=half, answer=Answer(expected), unread={})
