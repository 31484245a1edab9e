"""The kinds of op that files and `assert_matches` describe, each with the builder of its problems."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

from runner.core.job import OF_REFERENCE
from runner.numerics.formats import value_range
from runner.ops.files.hints import Factor, Negation, SpecialInputs
from runner.opspec.code import RESULT_COPIES, Code
from runner.opspec.op import HuntHints
from runner.opspec.shape import ImpossibleShape, Shape
from runner.opspec.tensors import Layout, total_bytes

LARGEST_INPUT_BYTES = 2**40
# A derived budget may replay its reference many times, so a hunt gives all checks only to small shapes.
DERIVED_HUNT = HuntHints(holds_other_fields=True, bytes_per_second=3e6, most_effort_in_full=0.15)


@dataclass(frozen=True, kw_only=True)
class DescribedCode(Code):
    negation: Negation | None = None
    factor: Factor | None = None
    precisions: tuple[str, ...] = ()  # those that change its budget


@dataclass(frozen=True, kw_only=True)
class HandDerived(DescribedCode):
    """A module with a DEFINITION: its own probes, and a budget that was derived by hand."""

    builder = "runner.ops.builders.hand_derived:from_module"

    module: str


@dataclass(frozen=True, kw_only=True)
class FunctionCode(DescribedCode):
    """Any op whose reference is a plain PyTorch function. Only a run of that shows its results."""

    preload: ClassVar[str | None] = "torch.fx.experimental.symbolic_shapes"  # for torch's decompositions

    reference: str  # as file.py:function or module:function
    result_names: tuple[str, ...] = ()
    random: bool | str = False  # whether it draws random numbers, or the argument that seeds them

    @property
    def source(self) -> str:
        return self.reference.rpartition(":")[0]

    @property
    def is_users(self) -> bool:
        return True

    def own_kernels(self) -> dict[str, str]:
        return dict.fromkeys(OF_REFERENCE, self.reference)

    def validate(self, shape: Shape) -> None:
        for name, spec in shape.inputs().items():
            operand = shape.op.formulas.inputs[name]
            sizes = f"inputs.{name}: {operand.shape} is {list(spec.dims)}"
            if not spec.numel:
                raise ImpossibleShape(f"{sizes}, but each size must be at least 1")
            if spec.nbytes > LARGEST_INPUT_BYTES:
                raise ImpossibleShape(f"{sizes}, which takes more than {LARGEST_INPUT_BYTES >> 40} TiB")
            low, high = operand.bounds(shape)
            if not _is_range(low, high, spec.dtype):
                raise ImpossibleShape(f"inputs.{name}: low ({low}) and high ({high}) must be a range of {spec.dtype}")

    def judging_bytes(self, layout: Layout) -> int:
        """Counts the copies of the results. A run of the reference shows what its replays take beside those.

        Before that run, its result is taken to be as large as the largest input.
        """
        return RESULT_COPIES * (total_bytes(layout.results) or max(spec.nbytes for spec in layout.inputs.values()))


@dataclass(frozen=True, kw_only=True)
class PlainReference(FunctionCode):
    """A reference with declared inputs, from an op's file."""

    builder = "runner.ops.builders.plain_reference:from_reference"
    inspector = "runner.ops.builders.plain_reference:unused_fields"

    make: str | None = None
    special_inputs: Mapping[str, SpecialInputs] = field(default_factory=dict)  # by the value of make's `probe`
    undefined: str | None = None  # the function that masks the slots which hold nothing
    is_bundled: bool = False

    @property
    def is_users(self) -> bool:
        return not self.is_bundled

    @property
    def needs_trial_run(self) -> bool:
        return not self.is_bundled

    def with_functions(self, moved: Callable[[str], str]) -> Code:
        make, undefined = self.make and moved(self.make), self.undefined and moved(self.undefined)
        return replace(self, reference=moved(self.reference), make=make, undefined=undefined)

    def default_kernel(self, names: Iterable[str]) -> str:
        """The other kernels of a bundled op are libraries', which may be missing or wrong."""
        return "reference" if self.is_bundled else super().default_kernel(names)


@dataclass(frozen=True, kw_only=True)
class CaseReference(PlainReference):
    """The same from a case file. It may have the name of a bundled op, but not its kernels."""

    takes_listed_kernels = False

    keys: Mapping[str, Any]

    def case_keys(self) -> Mapping[str, Any]:
        return self.keys


@dataclass(frozen=True, kw_only=True)
class Samples(FunctionCode):
    """A reference with the tensors that a caller of assert_matches gave."""

    builder = "runner.ops.builders.samples:from_samples"
    inspector = "runner.ops.builders.samples:unused_fields"
    takes_listed_kernels = False
    can_be_typed = False

    file: str  # with the first values of the inputs
    fixed: tuple[str, ...]  # the inputs that keep those values
    finds_updates: bool  # whether all inputs that the reference changes are results
    undefined: str | None = None  # the function that masks the slots which hold nothing

    @property
    def needs_trial_run(self) -> bool:
        return True

    def validate(self, shape: Shape) -> None:
        """The tensors exist, so they are possible."""


def _is_range(low: Any, high: Any, dtype: str) -> bool:
    if any(type(each) not in (int, float) for each in (low, high) if each is not None):
        return False
    smallest, largest = value_range(dtype)
    is_ordered = smallest <= (smallest if low is None else low) < (math.inf if high is None else high)
    return is_ordered and (high or 0) <= largest + 1 and (low or 0) <= largest
