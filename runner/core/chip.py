"""A chip that kernels can be compiled for, as conf/peaks describes it."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Limits:
    """What one launch may ask of an architecture. None stands for a limit that it does not have, or that is unknown."""

    compiler: Literal["cuda", "hip", "npu", "tpu"]
    shared_bytes: int  # for one program: shared memory, LDS, the unified buffer or VMEM
    scalar_bytes: int | None = None  # a TPU's SMEM
    tensor_memory_columns: int | None = None
    threads: int | None = None
    grid: tuple[int, int, int] | None = None
    grid_threads: int | None = None  # along the first axis of a grid, over all its programs
    programs: int | None = None  # in a whole grid
    source: str = ""


@dataclass(frozen=True)
class Chip:
    name: str
    arch: str  # as its compiler names it
    processors: int
    limits: Limits
