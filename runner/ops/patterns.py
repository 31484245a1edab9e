"""Terms for a long sum that make its faults stand out, whichever op does the summing."""

import torch
from torch import Tensor

from runner.numerics.formats import BFLOAT16, FLOAT16, Arithmetic
from runner.ops.draw import Draw
from runner.opspec.expressions import ceil_div

# With this many terms of one size in a sum, each is over twice the budget in bfloat16.
NEEDLES_PER_SUM = 128
MOST_PHASES = 64
TILES = (32, 64, 128, 16, 256)  # the likeliest first
OUTLIER = 32.0  # times the usual size
# A winner leads by so much that exp overflows float32 if a kernel has missed it.
WINNING_LEAD = 192.0


def edge_positions(length: int) -> list[int]:
    """Lists the ends of an axis, and the places on both sides of a tile's edge, the likeliest to be missed first."""
    edges = [place for tile in TILES for place in ((length - 1) // tile * tile, tile - 1, tile)]
    return [place for place in dict.fromkeys([length - 1, 0, *edges, length - 2, length // 2]) if 0 <= place < length]


def hiding_masks(length: int) -> Tensor:
    """[4, length]: hides all but the last logit of a row, all but the first, the first half, and every other one."""
    places = torch.arange(length)
    return torch.stack([places < length - 1, places > 0, places < length // 2, places % 2 == 0])


def needle_phases(length: int, sums: int, arithmetic: Arithmetic, blended: bool) -> int:
    """How many draws it takes to give each of `length` positions a needle in one of `sums` sums."""
    coarse = arithmetic.sums.unit_roundoff or arithmetic.operands.unit_roundoff > BFLOAT16.unit_roundoff
    per_sum = 2 if coarse and not blended else NEEDLES_PER_SUM
    return min(MOST_PHASES, max(1, ceil_div(length, sums * per_sum)))


def balanced_needles(draw: Draw, length: int, sums: int, phase: int) -> Tensor:
    """[length, sums]: each position of this phase has ±1 in one sum.

    The signs of a sum cancel, which keeps its budget small, and are shuffled, so that no run of them does.
    """
    rounds = ceil_div(length, sums)
    chosen = torch.arange(rounds)[phase :: draw.probe.phases]
    order = draw.randn(len(chosen), sums).argsort(0)
    positions = chosen[:, None] * sums + torch.arange(sums)
    # Each round starts at another sum, so that positions one tile apart differ.
    columns = (torch.arange(sums) + chosen[:, None]) % sums
    table = torch.zeros(rounds * sums, sums)
    table[positions, columns] = (order % 2 * 2.0 - 1).gather(1, columns)
    return table[:length]


def absorbed_tail(length: int, sums: int, arithmetic: Arithmetic) -> Tensor:
    """[length, sums]: a one, then terms that matter together but that a half-precision running sum drops."""
    step = (
        FLOAT16.unit_roundoff if arithmetic.storage.unit_roundoff < BFLOAT16.unit_roundoff else BFLOAT16.unit_roundoff
    )
    tails = torch.tensor([7.0, 30.0, 3.8, 15.0, 120.0])[torch.arange(sums) % 5] * step
    table = (tails / length).expand(length, sums).clone()
    table[0] = 1
    return table
