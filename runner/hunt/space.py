"""The shapes that one hunt may try."""

import math
from collections.abc import Mapping
from typing import Any

from runner.config.readers.values import convert
from runner.core.errors import UsageError
from runner.core.job import HuntSettings
from runner.opspec.search_space import search_space
from runner.opspec.shape import ImpossibleShape, Shape

CHEAP, MODEST, MOST = 0.04, 0.15, 8.0  # of effort


class Space:
    def __init__(self, declared: Shape, settings: HuntSettings, named: frozenset[str] | None) -> None:
        self.declared, self.fixed = declared, set(settings.fix)
        if declared.spec.reference:  # its other fields may mean anything
            self.fixed |= declared.values.keys() - search_space(declared).boundaries().keys()
        self.least, self.most = dict(settings.least), dict(settings.most)
        self._named = named

    def vary(self, shape: Shape, changes: Mapping[str, Any]) -> Shape | None:
        """The shape with these changes and what follows from them, if that is valid and allowed."""
        try:
            for name, value in changes.items():
                convert(name, list(value) if isinstance(value, tuple) else value, shape.spec.fields[name].type)
            varied = shape.changed(**search_space(shape).following(dict(changes)))
            varied.validate()
        except (UsageError, ImpossibleShape):
            return None
        return varied if self._allows(varied) else None

    def _allows(self, shape: Shape) -> bool:
        if any(shape.values.get(name) != self.declared.values.get(name) for name in self.fixed):
            return False
        for name in self.least | self.most:
            # The declared value is always allowed.
            value = shape.values.get(name)
            if value is not None and value != self.declared[name]:
                values = value if isinstance(value, tuple) else (value,)
                if min(values) < self.least.get(name, -math.inf) or max(values) > self.most.get(name, math.inf):
                    return False
        # An option that the kernel does not name would only be refused.
        return self._named is None or set(shape.needed_arguments()) <= self._named | set(
            self.declared.needed_arguments()
        )

    def boundaries(self, shape: Shape) -> dict[str, list[Any]]:
        """The op's own, and the ends of any range that the user has set."""
        values = {
            name: list(values) for name, values in search_space(shape).boundaries().items() if name not in self.fixed
        }
        for name, end in [*self.least.items(), *self.most.items()]:
            if name in values:
                values[name].append(int(end) if float(end).is_integer() and name != "scale" else end)
        return values


def differences(shape: Shape, other: Shape) -> dict[str, Any]:
    """The fields of `shape` that are not as in `other`."""
    return {name: value for name, value in shape.values.items() if value != other[name]}


def effort(shape: Shape) -> float:
    """About the seconds that the checks of a small shape spend on its size."""
    bytes_a_second = 3e6 if shape.spec.reference else 2e7  # a derived budget runs its reference six times
    return shape.flops() / 3e8 + sum(spec.nbytes for spec in shape.tensors().values()) / bytes_a_second


def tensors_past_32_bits(shape: Shape) -> dict[str, str]:
    """For each tensor that a signed 32-bit offset does not reach the end of, its size in words."""
    found = {}
    for name, spec in (shape.presented() | shape.outputs()).items():
        for count, unit in ((spec.nbytes, "bytes"), (spec.numel, "elements")):
            if count > 2**31:
                found[name] = f"more than 2^{32 if count > 2**32 else 31} {unit}"
    return found


def has_zero(value: Any) -> bool:
    return 0 in value if isinstance(value, tuple) else value == 0 and value is not False
