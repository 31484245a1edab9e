"""Large tensors that cost little to make."""

import contextlib
import mmap
import sys

import torch
from torch import Tensor

HUGE_PAGE = 2**21
# A pool that is mostly never touched may be larger than the memory. Python has no name for the flag before 3.13.
NO_RESERVE = getattr(mmap, "MAP_NORESERVE", 0x4000 if sys.platform == "linux" else 0)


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
