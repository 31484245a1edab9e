"""The part of a problem that is plain data: its tensors, its costs, and how a kernel is called on it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from runner.opspec.shape import Shape
from runner.opspec.tensors import Layout

# In clobbers=, this name stands for every upstream gradient.
UPSTREAM = "grad"
# A module's weight gets this before its name, if an argument has that name too.
OWN_PREFIX = "self."


@dataclass(frozen=True)
class Cost:
    flops: int
    bytes_moved: int
    backward_flops: int | None = None
    backward_bytes: int | None = None
    # What each run of a reference goes through, if its budget takes many runs.
    replayed_elements: int = 0
    replayed_steps: int = 0
    is_in_blocks: bool = False  # if so, a change to a few rows needs only their blocks to be run again
    intermediate_bytes: int = 0  # that a plain reference holds at most, as it is written
    replay_bytes: int = 0  # that deriving its budgets takes at most


@dataclass(frozen=True, kw_only=True)
class Calling:
    """What a kernel is offered beside its tensors, and what it may do."""

    arguments: Mapping[str, Any]
    extras: Mapping[str, Any]  # these are offered to a built-in kernel's hooks too
    needed: tuple[str, ...]  # the arguments that a kernel must name
    implicit: tuple[str, ...] = ()  # those that only a built-in kernel must name
    defaults: Mapping[str, Any] = field(default_factory=dict)  # for parameters that have no default of their own
    order: tuple[str, ...] = ()  # the reference's parameters, for a call by position
    aliases: Mapping[str, str] = field(default_factory=dict)  # results that are updated inputs
    may_return_updates: bool = False
    clobbers: tuple[str, ...] = ()  # inputs that any kernel may overwrite, though they are no results
    reference_clobbers: tuple[str, ...] = ()  # those that the reference overwrites
    seed: str | None = None  # the argument or the input that seeds a random op
    # If the reference is a module: the inputs that are its weights, those of them that get no gradient, and the module.
    weights: tuple[str, ...] = ()
    frozen: tuple[str, ...] = ()
    has_steady_weights: bool = False
    module: Callable[[bool], Any] | None = None  # with True, it need not have data
    # For a backward pass: the name of each input's gradient, and of each result's upstream gradient.
    gradients: Mapping[str, str] = field(default_factory=dict)
    upstream: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True, eq=False)
class Outline:
    shape: Shape
    layout: Layout
    cost: Cost
    calling: Calling


def outline_of(shape: Shape) -> Outline:
    """Outlines a shape as its op declares it."""
    formulas, layout = shape.op.formulas, shape.tensor_layout
    calling = Calling(
        arguments=shape.arguments(),
        extras={} if formulas.fields_are_arguments else {"out_dtype": shape["result_dtype"]},
        needed=tuple(shape.needed_arguments()),
        implicit=tuple(name for name in formulas.implicit if shape[name]),
        defaults=dict.fromkeys(formulas.keep_default),
        may_return_updates=formulas.may_return_updates,
    )
    return Outline(shape=shape, layout=layout, cost=declared_cost(shape), calling=calling)


def declared_cost(shape: Shape) -> Cost:
    return Cost(shape.flops(), shape.op.formulas.traffic(shape, shape.tensor_layout))
