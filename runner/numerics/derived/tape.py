"""The steps of one run of a reference, written down so that they can be run again without the reference's code."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from enum import IntEnum
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor

from runner.numerics.derived.operators import ARITHMETIC, MOVES


class Slot(int):
    """Stands for a tensor among a step's arguments."""


class Place(NamedTuple):
    """A line of the reference."""

    file: str
    line: int


class Leeway(IntEnum):
    """How freely a kernel may round to half precision. Each admits the roundings of those before it."""

    TENSOR_CORES = 0  # the operands of a matmul, however it is spelt, and results that a backward pass reads
    DOT_PRODUCTS = 1  # the factors of any sum of products
    UNFUSED = 2  # any value that is not carried from step to step, and the parts of a split sum
    NEVER = 3


@dataclass(eq=False, slots=True, kw_only=True)
class Step:
    """One of torch's operators, or an input or a constant."""

    kind: str  # a key of operators.NAMES
    name: str  # of the operator, or of the input
    func: Any = None
    args: tuple[Any, ...] = ()
    kwargs: dict[str, Any] = field(default_factory=dict)
    detail: Any = None  # what its kind needs beside these
    dtype: torch.dtype = torch.float32  # of a float result, as the reference sees it
    reads: list[Slot] = field(default_factory=list)
    writes: list[Slot] = field(default_factory=list)
    frees: list[Slot] = field(default_factory=list)  # what no later step reads
    is_flat: bool = True  # whether every slot is one of `args` itself, and not in a list or a keyword
    shape: torch.Size = field(default_factory=torch.Size)  # of its first result
    strides: tuple[int, ...] = ()
    terms: float = 1  # in each element of that result, for a sum or a matmul
    has_open_shape: bool = False  # whether that shape depends on values

    # Where it comes from.
    place: Place | None = None
    names: dict[float, str] = field(default_factory=dict)  # of the reference's variables that hold its constants
    is_fused: bool = False  # whether it is a part of a larger operator
    is_backward: bool = False
    # For each tensor that it reads: the position among `args`, the step that last wrote that memory, and its size.
    operands: list["Operand"] = field(default_factory=list)
    inputs: frozenset[str] = frozenset()  # those that it depends on
    varies: bool = False  # whether one of them is a float
    is_exact: bool = False  # whether it is arithmetic on positions, which every kernel gets right

    # What dataflow.py finds. A leeway is the smallest that admits a rounding to half precision there.
    result_leeway: Leeway = Leeway.NEVER
    operand_leeways: dict[int, Leeway] = field(default_factory=dict)
    factors: tuple[int, ...] = ()  # the positions of a product's operands, which a declared precision may round
    rounds_one_factor: bool = False  # whether both are exact in half precision, so that one rounding stands for both
    later_terms: float = 0  # of a matmul that it adds to a bias, as a kernel may start that sum from the bias
    is_carried: bool = False  # whether it is a running sum, or a state
    gives_scores: bool = False  # whether it is a product that leads to an exponential
    is_logistic: bool = False  # whether it is 1 / (1 + e^x), or is built on that sum
    partner: "Step | None" = None  # an earlier step, whose operands bear on its noise
    has_partner: bool = False

    def constants(self) -> Iterator[tuple[int, float]]:
        """Yields the position and the value of each Python number that it computes with."""
        if self.kind in ("add", "multiply", "function") or self.name.startswith("clamp"):
            for position, value in enumerate(self.args):
                if type(value) in (int, float):
                    yield position, value


class Operand(NamedTuple):
    position: int
    source: Step
    numel: int
    is_float: bool


@dataclass(eq=False)
class Tape:
    steps: list[Step]
    slots: int
    results: dict[str, Slot]
    sources: dict[str, Step]  # the step that last wrote each result
    dtypes: dict[str, torch.dtype]  # of each result, as the reference sees it
    has_float64: bool  # whether the reference itself asks for it
    # False if a value has left torch in a way that a replay cannot check, so that other inputs may take other steps.
    can_be_reused: bool
    has_feedback: bool = False  # whether a state's update is a product with that state
    constants: dict[object, Tensor] = field(default_factory=dict)  # widened once for all replays

    def __post_init__(self) -> None:
        needed = set(self.results.values())
        for step in reversed(self.steps):
            step.frees = [slot for slot in dict.fromkeys([*step.reads, *step.writes]) if slot not in needed]
            needed.update(step.frees)

    def steps_for(self, names: Collection[str]) -> list[Step]:
        """Leaves out the steps after the last one that these results need."""
        if len(names) == len(self.results):
            return self.steps
        slots, sources = {self.results[name] for name in names}, {self.sources[name] for name in names}
        ends = (end for end, step in enumerate(self.steps, 1) if step in sources or slots.intersection(step.writes))
        return self.steps[: max(ends, default=0)]

    @cached_property
    def computes(self) -> bool:
        return any(step.kind in ARITHMETIC for step in self.steps)

    @cached_property
    def has_sums(self) -> bool:
        return any(step.kind in ("sum", "matmul", "scatter_sum") or step.is_carried for step in self.steps)

    @cached_property
    def has_products(self) -> bool:
        return any(step.factors for step in self.steps)

    @cached_property
    def has_scores(self) -> bool:
        return any(step.gives_scores for step in self.steps)

    @cached_property
    def depends_on_values(self) -> bool:
        """Tells whether the reference might take other steps if a decision went the other way."""
        return not self.can_be_reused or any(step.kind == "answer" or step.has_open_shape for step in self.steps)


def origins(step: Step) -> Iterator[Step]:
    """Yields the steps that computed the floats which this one only moves. For any other, it yields the step itself."""
    waiting, seen = [step], {step}
    while waiting:
        current = waiting.pop()
        moved = [each.source for each in current.operands if each.is_float] if current.kind in MOVES else []
        if not moved:
            yield current
        waiting += [source for source in moved if source not in seen]
        seen.update(moved)
