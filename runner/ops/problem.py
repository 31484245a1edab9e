"""A problem: all that the engine knows of one op at one shape. It is complete and frozen."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor

from runner.core.backend import Backend
from runner.core.crash_context import CrashContext
from runner.core.job import Job, KernelRef
from runner.core.kernel import Kernel
from runner.core.record import Record
from runner.numerics.answer import Answer
from runner.numerics.blockwise.derived_answers import DerivedAnswers
from runner.numerics.budget import Expected
from runner.numerics.formats import Arithmetic
from runner.ops.draw import RANDOM, Draw, Probe, Tensors
from runner.ops.files.hints import Factor, Negation
from runner.opspec.outline import Outline

# The indices, along the leading axes, of the rows that an op stores into a cache, and those rows.
Store = tuple[tuple[Tensor, ...], Tensor]
# The last argument is a torch device that has float64.
AnswerFor = Callable[[Tensors, Arithmetic, str], Answer]


def nothing(*_: object) -> Any:
    """Stands for a hook that an op does not have."""
    return {}


class Mistake(NamedTuple):
    """A usual mistake of kernels. It serves only to explain a failure."""

    words: str
    answer: AnswerFor | None  # gives its results from `tensors`; with None, `tensors` are those results
    tensors: Tensors


class Parameter(NamedTuple):
    """A number in the op's formula, which a kernel may get wrong by a factor."""

    factor: Factor
    value: float
    times: Callable[[float], AnswerFor]  # with so many times that value


@dataclass(frozen=True, kw_only=True)
class Inputs:
    """How a problem's inputs are drawn."""

    fill: Callable[[Tensors, Draw], None]  # in place, with the values of the draw's probe
    probes: Callable[[Arithmetic, bool], list[Probe]]  # with True, few draws that hold them all
    plain_probes: tuple[Probe, Probe] = (RANDOM, RANDOM)  # of the first draw, and of later ones
    milder_blends: tuple[Probe, ...] = ()  # for a reference that cannot take all probes together, or one by one
    padding: Callable[[Tensors], Tensors] = nothing  # for each input with undefined slots, a mask over its leading axes
    packed_padding: Mapping[str, int] = field(default_factory=dict)  # for each padding check, the byte for raw bytes
    negation: Negation | None = None
    sign_bits: Callable[[], Tensors] = nothing  # for each negated input of raw bytes, those along its last axis
    # The length behind each index of a result's first axis.
    row_lengths: Callable[[Tensors], tuple[int, ...] | None] = lambda tensors: None
    fit_to_answer: Callable[[Tensors, Answer], None] = nothing  # last changes, which leave the answer as it is


@dataclass(frozen=True, kw_only=True)
class Reference:
    """What results a problem's inputs should give."""

    answer: AnswerFor
    values: Callable[[Tensors, Arithmetic, str], Tensors]  # the forward results without budgets, as cheaply as can be
    # For a large input of which only some rows are overwritten. It is compared bit for bit, and is in no answer.
    stores: Callable[[Tensors], dict[str, Store]] = nothing
    has_fixed_budgets: bool = False  # if not, they are refined for each kernel, at a cost
    runs_on_any_device: bool = False  # whether its tensors may be on torch's default device, whichever that is
    may_refuse_probes: bool = False  # whether it may assert the range of its inputs
    is_vetted: bool = False  # whether its inputs are known to tell a kernel that does no work
    must_depend_on_inputs: bool = False  # whether constant results make a pass worthless
    allows_transforms: bool = False  # whether a convolution may go through Winograd's or Fourier's transform
    has_work: bool = True  # if not, no element need be judged

    # For diagnoses.
    mistakes: Callable[[Tensors, str], Iterable[Mistake]] = nothing  # for the result of that name
    parameter: Parameter | None = None
    gain_slack: Callable[[Arithmetic], float] = lambda arithmetic: 0.0  # beyond what any sum may lose
    precisions: tuple[str, ...] = ()  # those that a diagnosis may suggest


@dataclass(frozen=True, kw_only=True)
class Differentiation:
    """What the backward wrapper needs of a forward problem."""

    answers: DerivedAnswers | None = None  # of a plain reference, which autograd can follow
    # (inputs, their expected results, upstream gradients, arithmetic, device) → the gradient of each input.
    # With neither of these two, the float64 values of the answer are differentiated.
    by_hand: Callable[..., dict[str, Expected]] | None = None
    rounds_as_kernels_may: bool = False  # whether those values show every rounding that a kernel may make
    # (a result's sizes, a gradient's name) → masks of the result, over which a faulty kernel may have summed.
    partial_sums: Callable[[torch.Size, str], Iterable[tuple[str, Tensor]]] | None = None


class Adapter(NamedTuple):
    """Makes a kernel's function from its file, in a way that a repro script can spell."""

    function: Callable[..., Callable[..., Any]]
    arguments: dict[str, Any]
    is_triton: bool = False


class ConductWatch(Protocol):
    """Looks out for a kernel that cheats its judge. Each method raises if it has."""

    def after_call(self, returned: Any, buffers: list[Tensor]) -> None: ...

    def before_judging(self, results: Callable[[], dict[str, Any]], plain_type: type) -> None: ...


class BenchmarkRules:
    """What a public benchmark adds to each job. This base adds nothing."""

    matches_weights_by_seed = False  # so that a kernel is wrong if it draws other weights than the reference

    def adapter(self, job: Job, device: str) -> Adapter | None:
        """Gives None if the kernel's function is called as it is."""
        return None

    def needs_steady_weights(self, kernel: Kernel) -> bool:
        """Tells whether the kernel may keep what it makes of its weights from call to call."""
        return False

    def remarks(self, kernel: Kernel) -> list[str]:
        """Says what the benchmark would hold against this kernel, though our checks do not."""
        return []

    def usual_baseline(self, job: Job) -> KernelRef | None:
        return None

    def conduct_watch(self) -> ConductWatch | None:
        return None

    def scoring(
        self, job: Job, backend: Backend, kernel: Kernel, record: Record, context: CrashContext
    ) -> AbstractContextManager[None]:
        """Wraps our checks, and then adds the benchmark's own verdict to the record."""
        return nullcontext()


@dataclass(frozen=True, kw_only=True, eq=False)
class Problem(Outline):
    inputs: Inputs
    reference: Reference
    differentiation: Differentiation = Differentiation()
    # A problem of about half the size, and whether the front of each tensor of this one is a tensor of it.
    half: Callable[[], "tuple[Problem, bool] | None"]
    warnings: Callable[[frozenset[str]], list[str]] = lambda names: []  # for a kernel that names these arguments
    doubt: str | None = None  # why no kernel's pass would show anything
    benchmark: BenchmarkRules = field(default_factory=BenchmarkRules)

    @property
    def as_written(self) -> Callable[[Tensors], Tensors] | None:
        """Gives the forward pass of a plain reference."""
        return self.differentiation.answers.forward if self.differentiation.answers else None

    def find_probe(self, key: list[Any], arithmetic: Arithmetic) -> Probe:
        """Finds the probe whose `key` this is."""
        inputs = self.inputs
        probes = [RANDOM, *inputs.plain_probes, *inputs.milder_blends]
        probes += inputs.probes(arithmetic, False) + inputs.probes(arithmetic, True)
        return next(probe for probe in probes if probe.key() == key)


@dataclass(frozen=True, kw_only=True)
class BuildContext:
    """What a builder gets beside the shape."""

    seed: int = 0
    grad: bool = False
    without_data: bool = False  # whether to try tensors that have no memory first, as for a plan
    counts_costs: bool = True  # if not, only the tensors need be right
    may_window: bool = False  # whether a small part may stand for a huge shape
    fixed_weights: tuple[str, ...] = ()  # those of a module that are no inputs, as the kernel does not take them
    has_steady_weights: bool = False  # whether the others have the same values in every draw
    # Raises TooBig before the op's code first runs, or gives the bytes that the run may allocate.
    reserve: Callable[[Outline], int | None] = lambda outline: None
    # Wraps each run of the op's own code. It takes a phrase such as "while running the reference".
    step: Callable[[str], AbstractContextManager[None]] = lambda doing: nullcontext()
