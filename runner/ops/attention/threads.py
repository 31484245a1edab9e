"""Shares independent pieces of a reference out among the host's threads."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import torch

Piece = TypeVar("Piece")
# Beyond this, Python threads mostly wait for each other.
MOST_THREADS = 8


def share_out(work: Callable[[Sequence[Piece]], None], pieces: Sequence[Piece]) -> None:
    """A reference is many short operations, between which torch's own threads would all have to meet."""
    cores = torch.get_num_threads()
    threads = min(cores, MOST_THREADS, len(pieces) // 4)
    if threads < 2:
        work(pieces)
        return
    try:
        with ThreadPoolExecutor(threads, initializer=torch.set_num_threads, initargs=(cores // threads,)) as pool:
            list(pool.map(work, (pieces[start::threads] for start in range(threads))))
    finally:
        torch.set_num_threads(cores)
