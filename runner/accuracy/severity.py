"""Tells a kernel that is wrong on ordinary inputs from one that fails only at the edge of what it may be given."""

import math
from dataclasses import replace

from runner.harness.kernel_harness import KernelHarness
from runner.inputs.draw import BLEND
from runner.inputs.host_inputs import InputSet, NothingToJudge

ORDINARY_SIZE, LARGEST_SIZE = 1e4, 2.0**23
# The probes whose inputs or logits may be larger than that.
EXTREME = ("logit_shift", "masked_keys", "large_values", "mixed_scales", BLEND)
BISECTIONS = 5


def onset(harness: KernelHarness, inputs: InputSet, bisect: bool) -> str | None:
    """If the wrong inputs give a right result once they are of ordinary size: where the fault starts, in words.

    They then stay at that size, so that later calls on them can show other faults.
    """
    if inputs.probe.check not in EXTREME or inputs.limit:
        return None
    ordinary = replace(inputs, limit=ORDINARY_SIZE, expected={})
    if not _is_right(harness, ordinary):
        harness.host.load(inputs)
        return None
    low, high = ORDINARY_SIZE, LARGEST_SIZE
    for _ in range(BISECTIONS if bisect else 0):
        middle = math.sqrt(low * high)
        low, high = (
            (middle, high) if _is_right(harness, replace(ordinary, limit=middle, expected={})) else (low, middle)
        )
    inputs.limit, inputs.expected = ordinary.limit, ordinary.expected
    harness.host.load(inputs)
    what = "logits" if "softmax_scale" in inputs.shape.spec.derived and inputs.probe.check in EXTREME[:2] else "values"
    starts = f", and wrong at {_rounded(high):,}" if high < LARGEST_SIZE else ""
    return f"right with {what} up to {_rounded(low):,} in size{starts}"


def _is_right(harness: KernelHarness, inputs: InputSet) -> bool:
    try:
        harness.host.load(inputs)
    except NothingToJudge:
        return False
    return harness.host.judge(harness.call({}, "random", rules=False).results).right


def _rounded(size: float) -> int:
    return int(float(f"{size:.2g}"))
