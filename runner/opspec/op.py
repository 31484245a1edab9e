"""An op as data, which the parent process can hold. docs/extending.md describes the YAML file that it is read from."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from runner.opspec.code import Code
from runner.opspec.expressions import Expression
from runner.opspec.fields import Field
from runner.opspec.formulas import Formulas


@dataclass(frozen=True)
class HuntHints:
    together: tuple[tuple[str, ...], ...] = ()  # fields that are also varied as one
    empty: Mapping[str, Any] = field(default_factory=dict)  # leaves the op with nothing to do
    tight: Mapping[str, Any] = field(default_factory=dict)  # takes away all room that the shape does not need
    slim: Mapping[str, Any] = field(default_factory=dict)  # makes room for a very long axis
    # Fields along which the work is independent, each with the side that a huge shape is checked on: start or end.
    far: Mapping[str, str] = field(default_factory=dict)
    search: str | None = None  # a subclass of SearchSpace, as module.Class
    holds_other_fields: bool = False  # whether fields without values to try may mean anything, and so never change
    bytes_per_second: float = 2e7  # about how fast the checks get through a small shape's tensors
    most_effort_in_full: float = math.inf  # in seconds; a costlier shape gets only one call


@dataclass(frozen=True, kw_only=True, eq=False)
class Op:
    name: str
    digest: str  # of the description that it was read from; equal for equal ops, in any process
    about: str = ""
    files: tuple[str, ...] = ()
    fields: Mapping[str, Field]
    fixed_dtype: bool = False  # if so, a case's `dtype` is ignored
    derived: Mapping[str, Expression] = field(default_factory=dict)  # further names for the expressions
    formulas: Formulas = field(default_factory=Formulas)
    hunt: HuntHints = field(default_factory=HuntHints)
    code: Code

    @property
    def keys(self) -> tuple[str, ...]:
        """Lists what a case of it may set."""
        return (*self.fields, "op", "name", *self.code.case_keys())
