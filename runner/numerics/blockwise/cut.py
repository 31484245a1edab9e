"""Finds by experiment along which axis a reference's inputs can be cut into blocks."""

import itertools
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, replace

import torch

from runner.numerics.answer import Rows
from runner.numerics.derived import Recorded
from runner.numerics.derived.as_written import is_same, run_as_written
from runner.numerics.derived.decisions import Decisions
from runner.numerics.derived.wide_tensor import is_continuous
from runner.numerics.tiles import at_a_time
from runner.standalone.tensor_trees import Call, Tensors

# Of a block's largest intermediate result.
BLOCK_ELEMENTS = 2**18
FEWEST_BLOCKS = 4
MOST_TRIES = 16
# Without a run of the whole, blocks are tried against a run of this many of them.
TRIED_BLOCKS = 32
# Blocks are tried again with so many times the rows, as a reference may work on tiles of rows.
LARGER_BLOCKS = (1, 8)


@dataclass(frozen=True)
class Cut:
    axis: int
    inputs: frozenset[str]
    rows: int = 1  # of a block on the host
    results: frozenset[str] = frozenset()  # those that have the axis too. Any other is a sum over the blocks
    averaged: frozenset[str] = frozenset()  # those of the sums in which each block counts by its share of the rows

    def size(self, tensors: Tensors) -> int:
        return tensors[min(self.inputs)].shape[self.axis]

    def some(self, start: int, count: int) -> Rows:
        return Rows(self.inputs | self.results, self.axis, start, count)

    def blocks(self, tensors: Tensors) -> list[Rows]:
        size, device = self.size(tensors), tensors[min(self.inputs)].device
        rows = self.rows << (at_a_time(1, device).bit_length() - 1)
        return [self.some(start, min(rows, size - start)) for start in range(0, size, rows)]


def ways_to_slice(tensors: Tensors, in_order: Iterable[str], uncut: Collection[str]) -> Iterator[Cut]:
    """Yields each axis of each of these inputs, with the sets of other inputs that have the same size there."""
    tensors = {name: tensor for name, tensor in tensors.items() if name not in uncut}

    # A last axis is the least likely to be free. The first axis whose rows are small enough is the quickest to slice.
    def place(number: int, tensor: torch.Tensor, axis: int) -> tuple[int, ...]:
        row = max(BLOCK_ELEMENTS, tensor.numel() // max(1, tensor.shape[axis]))
        return axis == tensor.dim() - 1, number, row, axis, tensor.shape[axis]

    own = enumerate(tensors[name] for name in in_order if name in tensors)
    places = sorted(place(number, tensor, axis) for number, tensor in own for axis in range(tensor.dim()))
    for axis, size in dict.fromkeys(each[-2:] for each in places if each[-1] >= FEWEST_BLOCKS):
        names = [name for name, each in tensors.items() if each.shape[axis : axis + 1] == (size,)]
        subsets = (some for count in range(len(names), 0, -1) for some in itertools.combinations(names, count))
        yield from (Cut(axis, frozenset(some)) for some in itertools.islice(subsets, MOST_TRIES // 2))


def find_cut(
    call: Call, tensors: Tensors, whole: Tensors, largest: int, weights: int, uncut: Collection[str] = ()
) -> Cut | None:
    """`whole` has the results, perhaps without data. `largest` counts the elements of the largest intermediate result,
    and `weights` those of the tensors that the reference holds itself. The inputs in `uncut` stay whole.
    """
    largest_first = sorted(tensors, key=lambda name: -tensors[name].numel())
    for cut in itertools.islice(ways_to_slice(tensors, largest_first, uncut), MOST_TRIES):
        size = cut.size(tensors)
        # Each block reads all of the other inputs, so it must be no smaller than they are.
        shared = weights + sum(tensor.numel() for name, tensor in tensors.items() if name not in cut.inputs)
        rows = 1 << max(1, size * max(BLOCK_ELEMENTS, shared) // max(1, largest)).bit_length() - 1
        for times in LARGER_BLOCKS:
            if rows * times * FEWEST_BLOCKS <= size:
                try:
                    if found := _tried(call, tensors, whole, replace(cut, rows=rows * times)):
                        return found
                    break
                except Exception:  # the reference may insist on its sizes
                    continue
    return None


def holds(call: Call, tensors: Tensors, whole: Tensors, cut: Cut, blocks: list[Rows]) -> bool:
    """Tells whether these blocks give their parts of the whole results. With sums, they must be all the blocks."""
    totals = {name: torch.zeros_like(whole[name], dtype=torch.float64) for name in whole.keys() - cut.results}
    masses = dict.fromkeys(totals, 0.0)
    for block in blocks:
        part = run_as_written(call, block.of_all(tensors))
        if not all(is_same(part[name], block.of(name, whole[name])) for name in cut.results):
            return False
        for name in totals:
            term = part[name].double() * (block.count / cut.size(tensors) if name in cut.averaged else 1)
            totals[name] += term
            masses[name] += float(term.abs().sum()) * max(torch.finfo(part[name].dtype).eps, 2**-16)
    return not any((totals[name] - whole[name]).abs().sum() > 2 * masses[name] for name in totals)


def _tried(call: Call, tensors: Tensors, whole: Tensors, cut: Cut) -> Cut | None:
    first = run_as_written(call, cut.some(0, cut.rows).of_all(tensors))
    summed = {name for name in whole if first[name].shape == whole[name].shape}
    cut = replace(cut, results=frozenset(whole.keys() - summed))
    if any(first[name].shape != cut.some(0, cut.rows).of(name, whole[name]).shape for name in cut.results):
        return None
    if any(whole[name].shape[cut.axis] != cut.size(tensors) for name in cut.results):
        return None
    if summed:
        # Cutting the axis that a product sums over would leave each block's intermediate results as large as they are.
        if cut.axis and all(tensors[name].dim() == cut.axis + 1 for name in cut.inputs):
            return None
        if (averaged := _averaged(call, tensors, cut, summed)) is None:
            return None
        cut = replace(cut, averaged=averaged)
    if any(result.is_meta for result in whole.values()):
        size = cut.size(tensors)
        tensors = cut.some(0, min(size, TRIED_BLOCKS * cut.rows + size % cut.rows)).of_all(tensors)
        whole = run_as_written(call, tensors)
    blocks = cut.blocks(tensors)
    tried = blocks if summed else [blocks[number] for number in (1, len(blocks) // 2, -1, 0)]
    return cut if holds(call, tensors, whole, cut, tried) else None


def _averaged(call: Call, tensors: Tensors, cut: Cut, names: set[str]) -> frozenset[str] | None:
    """Tells sums from means, in float64. Gives None if a result is neither, such as a maximum or a norm."""
    reference = Recorded(call)
    spans = (0, cut.rows), (cut.rows, cut.rows), (0, 2 * cut.rows)
    one, other, both = (reference.exact(cut.some(*span).of_all(tensors), Decisions)[1] for span in spans)
    if not all(is_continuous(both[name].dtype) for name in names):
        return None

    def is_sum(name: str, factor: float) -> bool:
        error, mass = factor * (one[name] + other[name]) - both[name], one[name].abs() + other[name].abs()
        return bool(error.abs().sum() < 1e-12 * mass.sum())

    averaged = frozenset(name for name in names if not is_sum(name, 1))
    return averaged if all(is_sum(name, 0.5) for name in averaged) else None
