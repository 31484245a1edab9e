"""Runs an op's code once on its first inputs, to learn what its description does not say."""

import contextlib
import resource
from collections.abc import Callable, Iterator
from typing import TypeVar

import psutil
import torch

from runner.core.errors import TooBig, is_out_of_memory
from runner.numerics.formats import Arithmetic
from runner.ops.draw import RANDOM, Draw, Tensors, empty_tensors
from runner.ops.problem import BuildContext
from runner.opspec.outline import Outline
from runner.opspec.tensors import total_elements

THREAD_STACK_BYTES = 2**24
# Tensors without data cost a second of imports. Above this size, a run with data costs more.
MOST_ELEMENTS_WITH_DATA = 2**26
Found = TypeVar("Found")


def observe(
    outline: Outline, fill: Callable[[Tensors, Draw], object], run: Callable[[Tensors], Found], context: BuildContext
) -> Found:
    """Gives what `run` finds. It may change the tensors that it gets, and those may have no data."""
    most_bytes, specs, shape = context.reserve(outline), outline.layout.inputs, outline.shape

    def drawn(tensors: Tensors) -> Tensors:
        fill(tensors, Draw(RANDOM, Arithmetic.of(shape.dtype, shape.result_dtype), context.seed, 0))
        return tensors

    try:
        with context.step("while running the reference"):
            if context.without_data or total_elements(specs) > MOST_ELEMENTS_WITH_DATA:
                with contextlib.suppress(Exception):  # the reference may read values
                    return run(empty_tensors(specs, "meta"))
                # Lengths and indices are small, and are mostly all that it reads.
                if integers := {name: spec for name, spec in specs.items() if spec.dtype in ("int32", "int64", "bool")}:
                    with contextlib.suppress(Exception), _memory_limit(most_bytes):
                        return run(drawn(empty_tensors(specs, "meta") | empty_tensors(integers)))
            tensors = drawn(empty_tensors(specs))
            with _memory_limit(most_bytes):
                return run(tensors)
    except Exception as error:
        if most_bytes and is_out_of_memory(error):
            raise TooBig(
                f"the reference needs more than {most_bytes / 2**30:.1f} GiB of memory at this shape"
            ) from error
        raise


@contextlib.contextmanager
def _memory_limit(most_bytes: int | None) -> Iterator[None]:
    """Makes larger allocations fail. Small inputs can have huge intermediate results, which could kill the machine."""
    before = resource.getrlimit(resource.RLIMIT_DATA)
    used = getattr(psutil.Process().memory_info(), "data", None)  # only Linux tells
    if most_bytes and used and before[0] == resource.RLIM_INFINITY:
        stacks = torch.get_num_threads() * THREAD_STACK_BYTES
        resource.setrlimit(resource.RLIMIT_DATA, (used + stacks + most_bytes, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_DATA, before)
