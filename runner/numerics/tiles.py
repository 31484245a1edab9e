"""How much of a tensor is worked on at a time. On the host a tile fits a cache; on a device it saves launches."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import torch

LARGEST_FACTOR = 64
# What the temporaries of one tile of the host's size take at most.
TILE_BYTES = 2**27
_factor = ContextVar("factor", default=1)


def at_a_time(on_host: int, device: torch.device | str) -> int:
    return on_host if torch.device(device).type == "cpu" else on_host * _factor.get()


@contextmanager
def tiles_within(nbytes: int) -> Iterator[None]:
    """Inside, tiles on a device are as large as so many bytes of its memory allow."""
    before = _factor.set(min(LARGEST_FACTOR, max(1, nbytes // TILE_BYTES)))
    try:
        yield
    finally:
        _factor.reset(before)
