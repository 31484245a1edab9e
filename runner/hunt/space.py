"""The shapes that one hunt may try."""

import math
from collections.abc import Mapping
from typing import Any

from runner.core.errors import UsageError
from runner.core.job import HuntSettings
from runner.opspec.search_space import search_space
from runner.opspec.shape import ImpossibleShape, Shape
from runner.opspec.tensors import total_bytes
from runner.reading.values import convert

# Efforts, in seconds: of the shape that a search varies, of one that gets every check, and of the costliest one tried.
CHEAP, MODEST, MOST = 0.04, 0.15, 8.0
# The checks of a small shape get through its float64 references at about this rate.
FLOPS_PER_SECOND = 3e8


class Space:
    def __init__(self, declared: Shape, settings: HuntSettings, named: frozenset[str] | None) -> None:
        self.declared, self.fixed = declared, set(settings.fix)
        if declared.op.hunt.holds_other_fields:
            self.fixed |= declared.values.keys() - search_space(declared).boundaries().keys()
        self.min, self.max = dict(settings.min), dict(settings.max)
        self._named = named

    def vary(self, shape: Shape, changes: Mapping[str, Any]) -> Shape | None:
        """Gives the shape with these changes and what follows from them, if that is valid and allowed."""
        try:
            for name, value in changes.items():
                convert(name, list(value) if isinstance(value, tuple) else value, shape.op.fields[name].type)
            varied = shape.changed(**search_space(shape).following(dict(changes)))
            varied.validate()
        except (UsageError, ImpossibleShape):
            return None
        return varied if self._allows(varied) else None

    def _allows(self, shape: Shape) -> bool:
        if any(shape.values.get(name) != self.declared.values.get(name) for name in self.fixed):
            return False
        for name in self.min | self.max:
            # The declared value is always allowed.
            value = shape.values.get(name)
            if value is not None and value != self.declared[name]:
                values = value if isinstance(value, tuple) else (value,)
                if min(values) < self.min.get(name, -math.inf) or max(values) > self.max.get(name, math.inf):
                    return False
        # An option that the kernel does not name would only be refused.
        return self._named is None or set(shape.needed_arguments()) <= self._named | set(
            self.declared.needed_arguments()
        )

    def boundaries(self, shape: Shape) -> dict[str, list[Any]]:
        """Gives the op's own values to try, and the ends of any range that the user has set."""
        values = {
            name: list(values) for name, values in search_space(shape).boundaries().items() if name not in self.fixed
        }
        for name, end in [*self.min.items(), *self.max.items()]:
            if name in values:
                is_real = any(isinstance(value, float) for value in values[name])
                values[name].append(int(end) if float(end).is_integer() and not is_real else end)
        return values


def differences(shape: Shape, other: Shape) -> dict[str, Any]:
    """Gives the fields of `shape` that are not as in `other`."""
    return {name: value for name, value in shape.values.items() if value != other[name]}


def effort(shape: Shape) -> float:
    """Estimates the seconds that the checks of a small shape spend on its size."""
    return shape.flops() / FLOPS_PER_SECOND + total_bytes(shape.tensors()) / shape.op.hunt.bytes_per_second


def tensors_past_32_bits(shape: Shape) -> dict[str, str]:
    """Describes the size of each tensor that a signed 32-bit offset does not reach the end of."""
    found = {}
    for name, spec in shape.tensor_layout.whole_tensors.items():
        for count, unit in ((spec.nbytes, "bytes"), (spec.numel, "elements")):
            if count > 2**31:
                found[name] = f"more than 2^{32 if count > 2**32 else 31} {unit}"
    return found


def has_zero(value: Any) -> bool:
    return 0 in value if isinstance(value, tuple) else value == 0 and value is not False
