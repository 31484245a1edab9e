"""An error budget for each element, derived from a plain PyTorch reference. docs/references.md gives the method."""

from runner.numerics.derived.derivation import Derived, derive
from runner.numerics.derived.wide_mode import RandomReference

__all__ = ["Derived", "RandomReference", "derive"]
