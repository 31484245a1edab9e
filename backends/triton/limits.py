"""Holds a launch against what its chip has."""

import math
import os

from backends.triton.as_gpu import warp_size
from backends.triton.builds import Build
from runner.core.chip import Chip


def lacking_resource(build: Build, chip: Chip) -> tuple[str, int, int] | None:
    """Gives the first that the chip has too little of, with what the kernel needs and what there is."""
    if build.overflow:
        return f"bytes of {build.overflow[0]}", *build.overflow[1:]
    limits, metadata = chip.limits, build.metadata
    needs = (
        ("bytes of shared memory", build.shared_bytes, limits.shared_bytes),
        ("columns of tensor memory", metadata.get("tmem_size"), limits.tensor_memory_columns),
        ("threads", metadata["num_warps"] * warp_size(chip), limits.threads),
    )
    return next(((what, need, most) for what, need, most in needs if need and most and need > most), None)


def grid_fault(grid: tuple[int, int, int], build: Build, chip: Chip) -> str | None:
    limits, metadata = chip.limits, build.metadata
    blocks = (grid[0] * metadata.get("num_ctas", 1), *grid[1:])
    needs = [
        (f"programs on axis {axis} of its grid", blocks[axis], most) for axis, most in enumerate(limits.grid or ())
    ]
    if limits.grid_threads:
        needs.append(
            ("threads on axis 0 of its grid", blocks[0] * metadata["num_warps"] * warp_size(chip), limits.grid_threads)
        )
    # With this variable, Triton for Ascend loops over the programs itself.
    if limits.programs and os.environ.get("TRITON_ALL_BLOCKS_PARALLEL", "0") == "0":
        needs.append(("programs in its grid", math.prod(grid), limits.programs))
    faults = (f"has {need:,} {what}, where the {chip.name} takes {most:,}" for what, need, most in needs if need > most)
    return next(faults, None) if all(grid) else None
