"""The host's memory: large tensors that cost little to make, and where on the heap small ones lie."""

import contextlib
import mmap
import random
import sys
from collections.abc import Iterable, Iterator

import torch
from torch import Tensor

HUGE_PAGE = 2**21
# A pool that is mostly never touched may be larger than the memory. Python has no name for the flag before 3.13.
NO_RESERVE = getattr(mmap, "MAP_NORESERVE", 0x4000 if sys.platform == "linux" else 0)
# Larger buffers outgrow a core's cache wherever they lie.
LARGEST_SHIFTED, BLOCKS_OF_A_SIZE = 2**22, 16


def mapping(size: int, used_from: int = 0, used: int | None = None) -> mmap.mmap:
    """Private memory that goes back to the system when it is dropped. The part that is used gets huge pages."""
    try:
        memory = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE | NO_RESERVE)
    except (OSError, OverflowError) as error:
        raise MemoryError(f"cannot map {size} bytes") from error
    used = size if used is None else used
    if used >= 2 * HUGE_PAGE and hasattr(mmap, "MADV_HUGEPAGE"):
        with contextlib.suppress(OSError):
            memory.madvise(mmap.MADV_HUGEPAGE, used_from, used)
    return memory


def raw_memory(nbytes: int, device: str) -> Tensor:
    """At least so many bytes, which can be viewed as any dtype."""
    if device != "cpu":
        return torch.empty((nbytes // 8 + 1) * 8, dtype=torch.uint8, device=device)
    return torch.frombuffer(mapping((nbytes // mmap.PAGESIZE + 1) * mmap.PAGESIZE), dtype=torch.uint8)


@contextlib.contextmanager
def heap_shifted(counts: Iterable[int], chance: random.Random) -> Iterator[None]:
    """Leaves random holes in the heap, so that buffers of so many elements lie at other addresses each time.

    Where its buffers lie can change a small kernel's time by a fifth. A process would keep its luck from call to
    call, and no interval would show that.
    """
    sizes = {count * width for count in counts for width in (1, 2, 4) if count * width <= LARGEST_SHIFTED}
    order = chance.choices(sorted(sizes), k=BLOCKS_OF_A_SIZE * len(sizes))
    blocks = [torch.empty(size, dtype=torch.uint8, device="cpu") for size in order]
    blocks = chance.sample(blocks, len(blocks) // 2)
    yield
    blocks.clear()
