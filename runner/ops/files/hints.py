"""What an op's file may say to make its checks cheaper, or its diagnoses better."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from runner.opspec.expressions import Expression


@dataclass(frozen=True)
class Negation:
    """Negating these inputs multiplies each result by its sign. That gives new values for no new reference."""

    inputs: tuple[str, ...]
    signs: Mapping[str, int]


@dataclass(frozen=True)
class Factor:
    """A field that kernels often get wrong by a factor, which a diagnosis then fits."""

    name: str
    value: Expression  # the one in force, also while the field is unset
    result: str  # that shows it
    causes: Mapping[float, str] = field(default_factory=dict)  # by the factor, to two places


@dataclass(frozen=True)
class SpecialInputs:
    """One value of `make`'s argument `probe`."""

    words: str  # that follow "wrong"
    argument: str | None = None  # that a kernel must name to be given these inputs
