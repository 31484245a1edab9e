"""The shapes that one hunt may try."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

from runner.config.readers.values import convert, field_types
from runner.core.errors import UsageError
from runner.core.job import HuntSettings
from runner.opspec.shape import ImpossibleShape, Shape


class Space:
    def __init__(self, declared: Shape, settings: HuntSettings, named: frozenset[str] | None) -> None:
        self.declared, self.fixed = declared, set(settings.fix)
        self.least, self.most = dict(settings.least), dict(settings.most)
        self._named = named

    def vary(self, shape: Shape, changes: Mapping[str, Any]) -> Shape | None:
        """The shape with these changes and what follows from them, if that is valid and allowed."""
        types = field_types(type(shape))
        try:
            for name, value in changes.items():
                convert(name, list(value) if isinstance(value, tuple) else value, types[name])
            varied = shape.varied(dict(changes))
            varied.validate()
        except (UsageError, ImpossibleShape):
            return None
        return varied if self._allows(varied) else None

    def _allows(self, shape: Shape) -> bool:
        if any(getattr(shape, name, None) != getattr(self.declared, name, None) for name in self.fixed):
            return False
        for name in self.least | self.most:
            # The declared value is always allowed.
            value = getattr(shape, name, None)
            if value is not None and value != getattr(self.declared, name):
                values = value if isinstance(value, tuple) else (value,)
                if min(values) < self.least.get(name, -math.inf) or max(values) > self.most.get(name, math.inf):
                    return False
        # An option that the kernel does not name would only be refused.
        return self._named is None or set(shape.needed_arguments()) <= self._named | set(
            self.declared.needed_arguments()
        )

    def boundaries(self, shape: Shape) -> dict[str, list[Any]]:
        """The op's own, and the ends of any range that the user has set."""
        values = {name: list(values) for name, values in shape.boundaries().items() if name not in self.fixed}
        for name, end in [*self.least.items(), *self.most.items()]:
            if name in values:
                values[name].append(int(end) if float(end).is_integer() and name != "scale" else end)
        return values


def differences(shape: Shape, other: Shape) -> dict[str, Any]:
    """The fields of `shape` that are not as in `other`."""
    names = (field.name for field in dataclasses.fields(shape))
    return {name: getattr(shape, name) for name in names if getattr(shape, name) != getattr(other, name)}


def effort(shape: Shape) -> float:
    """About the seconds that the checks of a small shape spend on its size."""
    return shape.flops() / 3e8 + sum(spec.nbytes for spec in shape.tensors().values()) / 2e7


def has_zero(value: Any) -> bool:
    return 0 in value if isinstance(value, tuple) else value == 0 and value is not False
