"""Chooses the programs of a launch in which an offset would wrap first, and follows each.

What it reports does happen in that program, so masks and widened offsets raise no alarm.
"""

import itertools
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch

from backends.triton.arguments import members_of, named_tensors
from backends.triton.overflow.program import Program, Storage, Values, Wraps
from backends.triton.overflow.ttir import Function
from backends.triton.overflow.values import INT32_END, constant

# Larger tensors of integers hold data, not indices.
MOST_INDICES = 2**24
# A descriptor takes several arguments of the IR. By version and chip, so many, and so many more for each axis.
DESCRIPTOR_ARGUMENTS = ((1, 2), (3, 4), (2, 4), (1, 4))


def find_overflow(
    function: Function | None, source: Any, grid: tuple[int, ...], arguments: Mapping[str, Any]
) -> str | None:
    if not function or not all(grid) or (values := _ir_arguments(function, source, arguments)) is None:
        return None
    storages = {name: _storage(tensor) for name, tensor in named_tensors(arguments)}
    # In small tensors only a step on the way to an offset can wrap, and that is largest in the last program.
    is_large = any(storage.nbytes > INT32_END for storage in storages.values())
    indices = itertools.product(*(_along(size) if is_large else [size - 1] for size in grid))
    variants = [storages, *([_with_largest_indices(storages)] if is_large else [])]
    try:
        for index, variant in itertools.product(indices, filter(None, variants)):
            Program(grid, index, variant).run(function, values)
    except Wraps as error:
        return f"in {source.name}, {error}"
    return None


def _along(size: int) -> list[int]:
    """The last programs may have nothing to do, and some kernels walk their tensors backwards."""
    return list(dict.fromkeys([size - 1, 0, max(0, size - 2), size - 1 - size // 16, size // 2]))


def _storage(tensor: torch.Tensor) -> Storage:
    nbytes, size = tensor.untyped_storage().nbytes(), tensor.element_size()
    if tensor.is_meta or tensor.dtype not in (torch.int32, torch.int64) or not 0 < nbytes // size <= MOST_INDICES:
        return Storage(nbytes)
    return Storage(nbytes, tensor.as_strided([nbytes // size], [1], 0).numpy())


def _with_largest_indices(storages: dict[str, Storage]) -> dict[str, Storage]:
    """Any program may be the one that meets a table's largest entry. It is empty if there is no table."""
    tables = {name: each for name, each in storages.items() if each.integers is not None}
    largest = {name: each._replace(integers=np.full(1, each.integers.max())) for name, each in tables.items()}
    return storages | largest if largest else {}


def _ir_arguments(function: Function, source: Any, arguments: Mapping[str, Any]) -> Values | None:
    """Gives None if they cannot be matched with the launch's."""
    # Triton for Ascend lists the arguments that it has made constants among the others.
    leaves = [
        leaf
        for name, kind in source.signature.items()
        if name not in source.constants
        for leaf in _leaves(name, kind, arguments[name])
    ]
    for fixed, for_each_axis in DESCRIPTOR_ARGUMENTS:
        values: Values = []
        for name, value in leaves:
            if hasattr(value, "block_shape"):
                values += [None] * (fixed + for_each_axis * len(value.block_shape))
            elif tensors := [tensor for _, tensor in named_tensors({name: value})]:
                values.append(constant(tensors[0].storage_offset() * tensors[0].element_size(), name))
            else:
                values.append(constant(value) if isinstance(value, int) and abs(value) < 2**63 else None)
        if len(values) == len(function.arguments):
            return values
    return None


def _leaves(name: str, kind: Any, value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(kind, tuple):
        for (own, item), own_kind in zip(members_of(name, value).items(), kind, strict=True):
            yield from _leaves(own, own_kind, item)
    elif kind != "constexpr":
        yield name, value
