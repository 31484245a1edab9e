"""The sizes and dtypes of a problem's tensors."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

from runner.numerics.formats import ITEM_BYTES

# The part of a tensor that holds values: its start and its end on each of the first axes.
Window = tuple[tuple[int, int], ...]


@dataclass(frozen=True)
class TensorSpec:
    dims: tuple[int, ...]
    dtype: str
    axes: tuple[str, ...] = ()  # what a diagnosis calls each axis

    @property
    def numel(self) -> int:
        return math.prod(self.dims)

    @property
    def nbytes(self) -> int:
        return self.numel * ITEM_BYTES[self.dtype]


Specs = dict[str, TensorSpec]


def total_bytes(specs: Mapping[str, TensorSpec]) -> int:
    return sum(spec.nbytes for spec in specs.values())


def total_elements(specs: Mapping[str, TensorSpec]) -> int:
    return sum(spec.numel for spec in specs.values())


@dataclass(frozen=True, kw_only=True, eq=False)
class Layout:
    """The tensors of one call. The kernel may see some of them larger than the part that is drawn and judged."""

    inputs: Specs
    outputs: Specs  # those that are returned, in their order
    updates: tuple[str, ...] = ()  # inputs that are overwritten, and so are results too
    is_strided: bool = False
    enlarged: Specs = field(default_factory=dict)  # as the kernel sees them
    windows: Mapping[str, Window] = field(default_factory=dict)  # for each of those, the part that holds values
    index_shifts: Mapping[str, int] = field(default_factory=dict)  # added to inputs that index an enlarged tensor
    is_zero_filled: bool = False  # whether the rest holds zeros; otherwise nothing touches it
    is_all_computed: bool = False  # whether the kernel works through those zeros too

    @cached_property
    def updated(self) -> Specs:
        return {name: spec for name, spec in self.inputs.items() if name in self.updates}

    @cached_property
    def results(self) -> Specs:
        return self.outputs | self.updated

    @cached_property
    def tensors(self) -> Specs:
        return self.outputs | self.inputs

    @cached_property
    def whole_inputs(self) -> Specs:
        return self.whole(self.inputs)

    @cached_property
    def whole_tensors(self) -> Specs:
        return self.whole(self.inputs | self.outputs)

    def whole(self, specs: Specs) -> Specs:
        """Gives these tensors as the kernel sees them."""
        return {name: self.enlarged.get(name, spec) for name, spec in specs.items()}
