"""Tells a kernel that refuses a shape from one that breaks at it."""

import re

from runner.core.backend import decode_fault
from runner.core.errors import is_out_of_memory
from runner.harness.kernel_harness import KernelHarness

DECLINES = (NotImplementedError, ValueError, AssertionError)
# TORCH_CHECK and its like raise the first, and Triton the second.
LIBRARY_CHECKS = ("RuntimeError", "OutOfResources")
# When torch's own operators say this, the kernel has got its sizes wrong.
WRONG_SIZES = re.compile(
    "is invalid for input of size|must match the (existing )?size|[Ss]izes? (of tensors must match|mismatch)"
    "|shape mismatch|cannot be multiplied|match the broadcast shape|cannot reshape|view size is not compatible"
    "|out of (bounds|range)|to be equal size|Expected size for|non-zero size|numel\\(\\) == 0|non-empty"
    "|exceeds dimension size|split_sizes|unflatten|ZeroDivisionError|negative dimension"
)


def is_refusal(error: Exception, harness: KernelHarness) -> bool:
    """Whether the kernel raised what a check of its arguments does, and left the device usable."""
    if type(error).__name__ not in LIBRARY_CHECKS or not harness.host.context.read().get("check"):
        return False
    if is_out_of_memory(error) or WRONG_SIZES.search(str(error)) or decode_fault(harness.job.backend, str(error)):
        return False
    harness.backend.synchronize()
    return True
