"""The values at which kernels tend to break, for ops to offer to a hunt."""

from collections.abc import Iterable, Iterator
from itertools import cycle, islice
from typing import Any

Changes = dict[str, Any]  # field → its new value


def around(values: Iterable[int]) -> list[int]:
    return sorted({value + step for value in values for step in (-1, 0, 1)})


TILES = (4, 8, 16, 32, 48, 64, 96, 128, 192, 256, 384, 512, 768, 1024, 2048)
# 260 and 516 leave a split with only a few keys.
LENGTHS = [0, 1, 2, *around(TILES), 12, 24, 40, 100, 200, 260, 516, 1000]
COUNTS = [1, 2, *around((4, 8, 16, 32, 64, 96, 128, 256)), 6, 12, 24, 48, 160, 192]
HEADS = [1, 2, 3, 4, 5, 8, 12, 16, 17, 32, 33, 64, 65, 128]
GROUP_SIZES = [1, 2, 3, 4, 5, 6, 7, 8, 9, 12, 16, 17, 32, 33, 71]
HEAD_DIMS = [1, 2, 3, 8, 16, 24, 32, 40, 48, 63, 64, 65, 72, 80, 96, 112, 120, 128, 160, 192, 256, 288, 512]
PAGE_SIZES = [1, 2, 3, 4, 7, 8, 16, 17, 24, 32, 48, 64, 96, 128, 256, 512, 1024]
WINDOWS = [1, 2, 3, 10, *around((16, 32, 64, 128))]
SCALES = [1e-6, 1e-3, 0.5, 1.0, 8.0, 100.0, -0.125, -1.0]
# What real models use, the commonest first.
USUAL_HEAD_DIMS = [128, 64, 256, 96, 192, 80, 512]
USUAL_PAGE_SIZES = [16, 64, 1, 32, 128, 256]
USUAL_GROUP_SIZES = [4, 8, 1, 16, 7, 5, 6]
USUAL_HEADS = [64, 32, 128, 16, 8]
USUAL_WIDTHS = [4096, 7168, 2048, 8192, 5120, 3584, 2880, 768, 11008, 14336, 32000, 50257, 128256, 151936]
# For the expressions in op files.
NAMED_VALUES = {name: tuple(values) for name, values in list(globals().items()) if name.isupper()}

_UNEVEN = (
    (0, 70), (70, 0), (33, 0, 64), (0, 0, 17), (64, 0, 0, 1), (0, 128, 0), (1, 700), (700, 1), (1, 1, 1, 515),
    (16, 17, 15), (129, 2, 64, 63), (256, 16, 32), (5, 9, 31, 65, 130),
)  # fmt: skip


def uneven_lengths() -> Iterator[tuple[int, ...]]:
    """Some empty, at either end and in between, and some far longer than the rest."""
    yield from _UNEVEN
    for count in (32, 33):
        yield from ((0,) * (count - 1) + (20,), (20,) + (0,) * (count - 1), repeated((3, 0, 17), count))


def repeated(values: tuple[int, ...], count: int) -> tuple[int, ...]:
    return tuple(islice(cycle(values), count))
