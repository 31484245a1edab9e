"""The fields of an op: the numbers and switches that a case sets."""

from dataclasses import dataclass
from typing import Annotated, Any

from runner.opspec.expressions import Expression

# The types of fields. The annotation is the minimum, the names that are allowed, or the name of a rule.
Size = Annotated[int, 1]
Count = Annotated[int, 0]
Dtype = Annotated[str, "dtype"]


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
