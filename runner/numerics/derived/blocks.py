"""Finds by experiment whether a large case can be worked in blocks of rows, which fit in the processor's cache."""

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from runner.numerics.derived.wide_tensor import Call, Tensors, eager

BLOCK_ELEMENTS = 2**18
FEWEST_BLOCKS = 4
MOST_TRIES = 16


@dataclass(frozen=True)
class Block:
    """Some rows of the results, and of the inputs named in `split`. By default, everything."""

    split: tuple[str, ...] = ()
    axis: int = 0
    start: int = 0
    rows: int = 0
    summed: tuple[str, ...] = ()  # results that are the sum over all blocks, as a weight's gradient is

    def of(self, result: Tensor) -> Tensor:
        return result.narrow(self.axis, self.start, self.rows) if self.split else result

    def within(self, part: Tensor, shape: torch.Size) -> Tensor:
        """Puts zeros around the block's part of a result."""
        if not self.split:
            return part
        whole = part.new_zeros(shape, dtype=torch.float32)
        self.of(whole).copy_(part)
        return whole

    def results(self, results: Tensors) -> Tensors:
        return {name: self.of(result) for name, result in results.items() if name not in self.summed}

    def inputs(self, tensors: Tensors) -> Tensors:
        return {name: self.of(tensor) if name in self.split else tensor for name, tensor in tensors.items()}


def run_as_written(call: Call, tensors: Tensors) -> Tensors:
    with eager(), torch.no_grad():
        results = call({name: tensor.detach().clone() for name, tensor in tensors.items()})
    return {name: result.detach() for name, result in results.items()}


def blocks_for(call: Call, tensors: Tensors, whole: Tensors, gradients: Mapping[str, str] = {}) -> list[Block]:
    """Blocks are used only if every one of them gives its part of the `whole` results.

    `gradients` names the gradient of each input. That of an input which all blocks share is then their sum.
    """
    forward = {name: result for name, result in whole.items() if name not in gradients.values()}
    for candidate in itertools.islice(_candidates(tensors, forward), MOST_TRIES if forward else 0):
        summed = tuple(own for name, own in gradients.items() if name not in candidate[0].split)
        blocks = [replace(block, summed=summed) for block in candidate]
        if all(_agrees(call, tensors, whole, block) for block in blocks):
            return blocks
    return [Block()]


def _candidates(tensors: Tensors, results: Tensors) -> Iterator[list[Block]]:
    shapes = [result.shape for result in results.values()]
    sizes = {axis: own[0] for axis, own in enumerate(zip(*shapes, strict=False)) if len(set(own)) == 1}
    # The last axis is the least likely to be free, and the slowest to slice.
    for axis in sorted(sizes, key=lambda axis: (axis == len(shapes[0]) - 1, -sizes[axis])):
        size = sizes[axis]
        names = [name for name, tensor in tensors.items() if tensor.shape[axis : axis + 1] == (size,)]
        for count in range(len(names), 0, -1):
            for split in itertools.combinations(names, count):
                largest = max(tensor.numel() for tensor in (*results.values(), *map(tensors.__getitem__, split)))
                # Each block reads all of the other inputs, so it must be no smaller than they are.
                shared = sum(tensor.numel() for name, tensor in tensors.items() if name not in split)
                rows = max(1, size * max(BLOCK_ELEMENTS, shared) // max(1, largest))
                if rows * FEWEST_BLOCKS <= size:
                    yield [Block(split, axis, start, min(rows, size - start)) for start in range(0, size, rows)]


def _agrees(call: Call, tensors: Tensors, whole: Tensors, block: Block) -> bool:
    try:
        part = run_as_written(call, block.inputs(tensors))
    except Exception:  # the reference may insist on its sizes
        return False
    return part.keys() == whole.keys() and all(is_same(part[name], own) for name, own in block.results(whole).items())


def is_same(part: Tensor, whole: Tensor) -> bool:
    if part.shape != whole.shape or part.dtype != whole.dtype:
        return False
    if torch.equal(part, whole):
        return True
    if not part.is_floating_point():
        return False
    # A product of another size may sum in another order. That moves few half-precision elements, and others little.
    found, wanted = (each.double().nan_to_num(0, 0, 0) for each in (part, whole))
    tolerance = torch.finfo(part.dtype).eps * (16 if part.dtype.itemsize > 2 else 0.05)
    return bool((found - wanted).abs().sum() <= tolerance * wanted.abs().sum())
