"""Large inputs on the CPU are drawn straight into the kernel's buffers. A digest then stands in for a second copy."""

from concurrent.futures import ThreadPoolExecutor

import torch
import xxhash
from torch import Tensor

LEAST_BYTES, PIECE_BYTES = 2**26, 2**25


def digest_of(memory: Tensor) -> list[bytes]:
    pieces = [piece.numpy() for piece in memory.split(PIECE_BYTES)]
    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        return list(pool.map(xxhash.xxh3_128_digest, pieces))
