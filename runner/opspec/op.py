"""An op as data: its fields, tensors and costs. docs/extending.md describes the YAML file that it is read from."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any

from runner.opspec.expressions import Expression

# The types of fields. The annotation is the least value allowed, or the names allowed.
Size = Annotated[int, 1]
Count = Annotated[int, 0]
Dtype = Annotated[str, "dtype"]
ALWAYS = Expression("true")


def choice_of(*names: str) -> Any:
    return Annotated[str, names]


@dataclass(frozen=True)
class Field:
    type: Any
    default: Any = None
    required: bool = False
    hunt: str | None = None  # its role: "count" (as a batch), "extent" (walked in tiles) or "breadth" (as heads)
    values: Expression | None = None  # what a hunt tries, if not the usual values for its role
    usual: Expression | None = None  # the values that real models use, which a hunt tries early and in pairs
    one_for_each: str | None = None  # it may be a list, whose length is this other field
    multiple_of: str | None = None
    conventions: tuple[Any, ...] = ()  # the values among which libraries choose


COMMON_FIELDS = {
    "dtype": Field(Dtype, required=True),
    "out_dtype": Field(Dtype | None),
    "strided": Field(bool, False),
}


@dataclass(frozen=True)
class Operand:
    """An input or a result."""

    shape: Expression
    dtype: Expression
    when: Expression = ALWAYS
    axes: Expression | None = None  # what a diagnosis calls each axis
    low: Expression | None = None
    high: Expression | None = None
    idle_rows: Expression | None = None  # unused rows that the kernel sees before these; nothing touches them
    shift: Expression | None = None  # added to indices into a tensor that has idle rows
    needed: bool = True  # False if a kernel can be right without it
    grad: Expression = ALWAYS  # whether it takes part in the backward pass


@dataclass(frozen=True)
class Condition:
    holds: Expression
    message: str | None = None  # with {name} for a field's value


@dataclass(frozen=True)
class Halving:
    """One way to get a shape of about half the size, none of whose tensors is larger."""

    when: Expression
    changes: Mapping[str, Expression]
    front: bool = False  # whether the front of each input and result is then an input or result of that shape


@dataclass(frozen=True)
class Negation:
    """Negating these inputs multiplies each result by its sign. That gives new values for no new reference."""

    inputs: tuple[str, ...]
    signs: Mapping[str, int]


@dataclass(frozen=True)
class HuntHints:
    together: tuple[tuple[str, ...], ...] = ()  # fields that are also varied as one
    empty: Mapping[str, Any] = field(default_factory=dict)  # leaves the op with nothing to do
    tight: Mapping[str, Any] = field(default_factory=dict)  # takes away all room that the shape does not need
    slim: Mapping[str, Any] = field(default_factory=dict)  # makes room for a very long axis
    # Fields along which the work is independent, each with the side that a huge shape is checked on: start or end.
    far: Mapping[str, str] = field(default_factory=dict)
    search: str | None = None  # a subclass of OpSearch, as module.Class


@dataclass(frozen=True)
class Observed:
    """What a worker has learnt from a plain reference, beside its results."""

    order: tuple[str, ...] = ()  # its parameters
    defaults: Mapping[str, Any] = field(default_factory=dict)  # of those that the case does not set
    aliases: Mapping[str, str] = field(default_factory=dict)  # results that are updated inputs
    clobbers: tuple[str, ...] = ()  # inputs that it changes, though they are no results
    steps: int = 0  # of one run
    elements: int = 0  # that those steps read


@dataclass(frozen=True)
class Problem:
    """Where an op comes from, if it is a problem of a public benchmark. Its module reads `details`."""

    format: str  # kernelbench, flashinfer or sol
    path: str
    selection: str  # what +case= takes to select it again
    details: Mapping[str, Any] = field(default_factory=dict)
    error: str | None = None  # why its file cannot be read
    notes: tuple[str, ...] = ()  # for the record: how the problem is run

    @property
    def entry(self) -> str:
        """What a solution's Python file defines."""
        return "ModelNew" if self.format == "kernelbench" else "run"


@dataclass(frozen=True, kw_only=True, eq=False)
class Op:
    name: str
    digest: str  # of the description that it was read from; equal for equal ops, in any process
    about: str = ""
    files: tuple[str, ...] = ()
    is_bundled: bool = False
    fields: Mapping[str, Field]
    fixed_dtype: bool = False  # if so, a case's `dtype` is ignored
    derived: Mapping[str, Expression] = field(default_factory=dict)
    requires: tuple[Condition, ...] = ()
    inputs: Mapping[str, Operand] = field(default_factory=dict)
    outputs: Mapping[str, Operand] = field(default_factory=dict)
    updates: tuple[str, ...] = ()  # inputs that are overwritten, and so are results too
    may_return_updates: bool = False  # whether a kernel may return their new values instead
    arguments: Mapping[str, Expression] = field(default_factory=dict)  # those that are not tensors
    always_needed: tuple[str, ...] = ()  # of the arguments
    # Arguments and inputs that came after a release. While unset, they leave a kernel's own default alone.
    added: tuple[str, ...] = ()
    implicit: tuple[str, ...] = ()  # arguments that a user's kernel need not name, as its tensors show them
    flops: Expression | None = None
    backward_flops: Expression | None = None  # by default, twice the forward pass's
    bytes_moved: Expression | None = None  # by default, every tensor once
    precisions: tuple[str, ...] = ()  # those that change its budget
    halvings: tuple[Halving, ...] = ()
    negation: Negation | None = None
    hunt: HuntHints = field(default_factory=HuntHints)
    module: str | None = None  # has its hand-derived budget or its own probes, and is imported in the worker
    # For an op with a plain reference. Its `outputs` and `observed` are filled in by the worker.
    reference: str | None = None  # as file.py:function or module:function
    make: str | None = None
    probes: Mapping[str, str] = field(default_factory=dict)  # the values of make's `probe`, each in words
    result_names: tuple[str, ...] = ()
    observed: Observed | None = None
    case_keys: Mapping[str, Any] = field(default_factory=dict)  # those that describe it, if a case does
    # For assert_matches.
    samples: str | None = None  # a file with the first values of the inputs
    fixed: tuple[str, ...] = ()  # the inputs that keep those values, or the weights that a problem does not vary
    updates_are_observed: bool = False
    shape_class: type | None = None  # for an op that is a runner.extend.Shape
    problem: Problem | None = None

    @property
    def keys(self) -> tuple[str, ...]:
        """What a case of it may set."""
        return (*self.fields, "op", "name", *self.case_keys)
