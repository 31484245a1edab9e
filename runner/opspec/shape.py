"""What every op's shape has in common. Nothing here needs torch."""

import dataclasses
import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar

from runner.numerics.formats import ITEM_BYTES
from runner.opspec.huntable import Huntable

# The annotation is the least value allowed, or the names allowed.
Size = Annotated[int, 1]
Count = Annotated[int, 0]
Counts = tuple[Count, ...]
Dtype = Annotated[str, "dtype"]


class ImpossibleShape(ValueError):
    """Each field is valid, but they do not go together."""


@dataclass(frozen=True)
class TensorSpec:
    dims: tuple[int, ...]
    dtype: str
    axes: tuple[str, ...] = ()  # what a diagnosis calls each axis of a result

    @property
    def numel(self) -> int:
        return math.prod(self.dims)

    @property
    def nbytes(self) -> int:
        return self.numel * ITEM_BYTES[self.dtype]


@dataclass(frozen=True, kw_only=True)
class Shape(Huntable, ABC):
    op: ClassVar[str]
    has_own_formats: ClassVar[bool] = False  # if so, `dtype` is fixed, and a case that sets it is not heard
    updates: ClassVar[str | None] = None  # the input into which the op stores its new tokens
    precisions: ClassVar[tuple[str, ...]] = (
        "half_accumulate",
        "tf32",
        "fp8",
    )  # those that bear on its budget

    dtype: Dtype
    out_dtype: Dtype | None = None
    strided: bool = False

    def validate(self) -> None:
        """Raise ImpossibleShape if the fields do not go together."""

    @abstractmethod
    def inputs(self) -> dict[str, TensorSpec]: ...

    @abstractmethod
    def outputs(self) -> dict[str, TensorSpec]:
        """The results in the order returned. The first is named `out`."""

    @abstractmethod
    def flops(self) -> int: ...

    def halved(self) -> "Shape | None":
        """A shape of about half the size, none of whose tensors is larger."""
        for name in (name for name in self.counts if getattr(self, name) > 1):
            changes: dict[str, Any] = {name: getattr(self, name) // 2}
            return dataclasses.replace(self, **changes)
        return None

    @property
    def half_is_front(self) -> bool:
        """Whether the front of each input and result of this shape is one of the halved shape."""
        return False

    def bytes_moved(self) -> int:
        """The least traffic that the op needs."""
        return sum(spec.nbytes for spec in self.tensors().values())

    def settings(self) -> dict[str, Any]:
        """The arguments that are not tensors."""
        return {}

    def needed_arguments(self) -> list[str]:
        """The arguments that a kernel cannot be right without."""
        defaults = {field.name: field.default for field in dataclasses.fields(self)}
        changed = [name for name in self.settings() if name in defaults and getattr(self, name) != defaults[name]]
        return [*self.inputs(), *changed]

    def row_lengths(self) -> tuple[int, ...] | None:
        """The length behind each index of the result's first axis, where they can differ."""
        return None

    @property
    def result_dtype(self) -> str:
        return self.out_dtype or self.dtype

    def idle_rows(self) -> dict[str, int]:
        """For each pool, how many unused rows the kernel sees before those of `inputs`. Nothing touches them."""
        return {}

    def index_shifts(self) -> dict[str, int]:
        """What that adds to each tensor of indices."""
        return {}

    def presented(self) -> dict[str, TensorSpec]:
        """The inputs as the kernel sees them."""
        idle = self.idle_rows()
        return {
            name: dataclasses.replace(spec, dims=(idle.get(name, 0) + spec.dims[0], *spec.dims[1:]))
            for name, spec in self.inputs().items()
        }

    def tensors(self) -> dict[str, TensorSpec]:
        return self.inputs() | self.outputs()

    def fields(self) -> dict[str, Any]:
        """The fields that are set, as a case file would give them, the op's own first."""
        names = [field.name for field in dataclasses.fields(self) if field.name != "dtype"]
        values = {name: getattr(self, name) for name in names[2:] + names[:2]}
        return {
            name: list(value) if isinstance(value, tuple) else value
            for name, value in values.items()
            if value is not None
        }


def ceil_div(count: int, size: int) -> int:
    return -(-count // size)


def triangle(rows: int) -> int:
    """1 + 2 + ... + rows, and 0 for none."""
    return max(rows, 0) * (rows + 1) // 2
