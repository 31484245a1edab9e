"""Completes a shape whose op has a plain reference, by running the reference once."""

import contextlib
import resource
from collections.abc import Iterator

import psutil
import torch

from runner.inputs.definition import definition_of
from runner.inputs.draw import RANDOM, Draw, torch_dtype
from runner.inputs.plain_reference import PlainReference
from runner.numerics.formats import Arithmetic
from runner.opspec.shape import Shape

THREAD_STACK_BYTES = 2**24


def observed(shape: Shape, seed: int, without_data: bool = False, most_bytes: int | None = None) -> Shape:
    """`without_data` tries tensors that have no memory first. `most_bytes` limits what the reference may allocate."""
    reference, specs = PlainReference(shape.spec), shape.inputs()
    if without_data:
        with contextlib.suppress(Exception):  # the reference may read values, or hold tensors of its own
            empty = {
                name: torch.empty(each.dims, dtype=torch_dtype(each), device="meta") for name, each in specs.items()
            }
            return Shape(reference.observed(shape, empty), shape.values)
    tensors = {name: torch.empty(each.dims, dtype=torch_dtype(each)) for name, each in specs.items()}
    draw = Draw(RANDOM, Arithmetic.of(shape.dtype, shape.result_dtype), seed, 0)
    definition_of(shape.spec).fill(shape, tensors, draw)
    with _memory_limit(most_bytes):
        return Shape(reference.observed(shape, tensors), shape.values)


@contextlib.contextmanager
def _memory_limit(most_bytes: int | None) -> Iterator[None]:
    """Small inputs can have huge intermediate results. An allocation that fails is better than a killed machine."""
    before = resource.getrlimit(resource.RLIMIT_DATA)
    used = getattr(psutil.Process().memory_info(), "data", None)  # only Linux tells
    if most_bytes and used and before[0] == resource.RLIM_INFINITY:
        stacks = torch.get_num_threads() * THREAD_STACK_BYTES
        resource.setrlimit(resource.RLIMIT_DATA, (used + stacks + most_bytes, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_DATA, before)
