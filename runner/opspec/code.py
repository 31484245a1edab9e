"""An op's code, as the parent process knows it without importing it."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

from runner.opspec.tensors import Layout, total_elements

if TYPE_CHECKING:
    from runner.opspec.shape import Shape

# For each element of a result: two float64 references with their float32 budgets, and copies of the result.
JUDGING_BYTES = 2 * 12 + 3 * 4
# The last two results of a kernel, and the one that it is making.
RESULT_COPIES = 3


@dataclass(frozen=True, kw_only=True)
class Code:
    """Each kind of op has a subclass, with the plain arguments of its builder. The engine only asks these members.

    Functions are named as module:function, because they import torch.
    """

    builder: ClassVar[str]  # (shape, context) → its Problem
    # (op) → the fields that nothing uses. It runs before any job, and raises UsageError if the code does not load.
    inspector: ClassVar[str | None] = None
    fitter: ClassVar[str | None] = None  # (shape, bytes) → values, if fit= cannot go by the declared tensors
    preload: ClassVar[str | None] = None  # a slow module, which the fork server imports once for all workers
    takes_listed_kernels: ClassVar[bool] = True  # those that op and backend files list under the op's name
    has_kernels_to_inspect: ClassVar[bool] = True  # if not, a kernel is first imported in its job
    can_be_typed: ClassVar[bool] = True  # whether a command line can select it

    @property
    def source(self) -> str | None:
        """Names the file or module that its jobs share a worker by, if they need one of their own."""
        return None

    @property
    def is_users(self) -> bool:
        """Tells whether `source` is not ours, and so may build extensions."""
        return False

    @property
    def needs_trial_run(self) -> bool:
        """Tells whether its form should be tried once, before any job runs."""
        return False

    def case_keys(self) -> Mapping[str, Any]:
        """Gives the keys by which a case file describes the op, beside its name."""
        return {}

    def selection(self, shape: "Shape", case_name: str) -> tuple[str, dict[str, Any]] | None:
        """Gives the value of +case= and the changes to it that select this shape, if no case file can."""
        return None

    def with_functions(self, moved: Callable[[str], str]) -> "Code":
        """Gives the same code, with each of the user's file.py:function as `moved` has it."""
        return self

    def own_kernels(self) -> dict[str, str]:
        """Gives the kernels that come with the code, by name."""
        return {}

    def default_kernel(self, names: Iterable[str]) -> str:
        return next(iter(names), "default")

    def validate(self, shape: "Shape") -> None:
        """Raises ImpossibleShape if the code cannot draw inputs of this shape."""

    def judging_bytes(self, layout: Layout) -> int:
        """Estimates the memory that the reference and the judging take, beside the inputs."""
        return JUDGING_BYTES * total_elements(layout.outputs)

    def record_parts(self, shape: "Shape", solution: str | None) -> dict[str, Any]:
        """Gives further fields for the record of each job."""
        return {}

    def missing_requirement(self, error: BaseException) -> str | None:
        """Says what this machine lacks, if that is all that the error means."""
        return None
