"""Tells a kernel that is wrong on ordinary inputs from one that fails only at the edge of what it may be given."""

import math

from runner.core.checks import TABLE
from runner.harness.input_set import InputSet
from runner.harness.kernel_harness import KernelHarness
from runner.harness.vetting import NothingToJudge
from runner.ops.draw import BLEND

ORDINARY_SIZE, LARGEST_SIZE = 1e4, 2.0**23
# The probes whose inputs or logits may be larger than that.
EXTREME = {BLEND, *(check.name for check in TABLE if check.may_be_extreme)}
BISECTIONS = 5


def onset(harness: KernelHarness, inputs: InputSet, bisect: bool) -> str | None:
    """Says where the fault starts, if the wrong inputs give a right result once they are of ordinary size.

    They then stay at that size, so that later calls on them can show other faults.
    """
    if inputs.probe.check not in EXTREME or inputs.limit:
        return None
    ordinary = inputs.changed(limit=ORDINARY_SIZE)
    if not _is_right(harness, ordinary):
        harness.master.load(inputs)
        return None
    low, high = ORDINARY_SIZE, LARGEST_SIZE
    for _ in range(BISECTIONS if bisect else 0):
        middle = math.sqrt(low * high)
        low, high = (middle, high) if _is_right(harness, inputs.changed(limit=middle)) else (low, middle)
    inputs.limit, inputs.answer = ordinary.limit, ordinary.answer
    harness.master.load(inputs)
    starts = f", and wrong at {_rounded(high):,}" if high < LARGEST_SIZE else ""
    return f"right with {inputs.probe.varies} up to {_rounded(low):,} in size{starts}"


def _is_right(harness: KernelHarness, inputs: InputSet) -> bool:
    try:
        harness.master.load(inputs)
    except NothingToJudge:
        return False
    return harness.master.judge(harness.call({}, "random", rules=False).results).right


def _rounded(size: float) -> int:
    return int(float(f"{size:.2g}"))
