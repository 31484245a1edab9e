"""The table of checks. The schedule, waivers, diagnoses, repro scripts and the manual all read it.

Its order is that in which a record lists failed checks. One fault often trips several checks of a family.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum
from typing import NamedTuple


class Calls(Enum):
    """Which calls make a check. The values are the manual's words."""

    EVERY = "Every call"
    PROBES = "One for each probe"
    COMBINED = "Combined with other calls"
    VARIANTS = "One for each variant"
    OWN = "Its own"
    TIMED = "The timed calls"
    LAUNCHES = "None: it looks at each launch"
    NONE = "None"


class Situation(NamedTuple):
    """What decides which variants of a call there are."""

    is_strided: bool
    has_backward: bool
    has_mutable_arrays: bool
    may_clobber_inputs: bool


@dataclass(frozen=True)
class Check:
    name: str
    family: str
    purpose: str  # for the manual
    calls: Calls
    variants: Callable[[Situation], Sequence[str]] = lambda situation: ()  # each is a setting, for one call
    shares_calls: bool = True  # whether a costly job may try its variants in the same calls as other checks'
    circumstance: str = ""  # completes "only when ...", if the check is a condition of a call
    for_setting: Mapping[str, str] = field(default_factory=dict)  # other such words, for some settings
    shows_setting: bool = False  # whether a diagnosis adds the setting
    # False where a pass would mean nothing without it, or a launch that breaks it is unsafe.
    can_be_waived: bool = True
    is_edge: bool = False  # whether each failure has the severity `edge`
    may_be_extreme: bool = False  # whether its values may pass the ordinary size, and so a failure may be `edge`
    is_in_hunts: bool = True
    has_repro: bool = True  # whether a script can judge it


def _probe(name: str, purpose: str, may_be_extreme: bool = False, is_in_hunts: bool = True) -> Check:
    return Check(name, "values", purpose, Calls.PROBES, may_be_extreme=may_be_extreme, is_in_hunts=is_in_hunts)


def _before_launch(name: str, purpose: str) -> Check:
    return Check(name, "launch", purpose, Calls.NONE, can_be_waived=False)


def _by_compiler(name: str, purpose: str, can_be_waived: bool) -> Check:
    return Check(name, "chip", purpose, Calls.LAUNCHES, can_be_waived=can_be_waived)


# One more kind, BROADCAST, needs inputs whose rows are all alike.
STRIDES, BROADCAST = ("swapped", "permuted", "stepped", "padded", "unaligned"), "broadcast"

TABLE = (
    Check("result_type", "result", "Type, shape, dtype and device", Calls.EVERY, can_be_waived=False),
    Check("random", "values", "Standard-normal inputs", Calls.OWN, can_be_waived=False),
    Check("gain", "values", "A common factor on the whole result", Calls.EVERY),
    Check("rms", "values", "The average error, which shows one rounding too many, and any above 5%", Calls.EVERY),
    _probe("needles", "Sparse inputs, in which one dropped or repeated term shows"),
    _probe("logit_shift", "Logits moved far up and down", may_be_extreme=True),
    _probe("peaked", "Outliers, and a winner of each maximum, at the ends and at the edges of tiles"),
    _probe("masked_keys", "Masked keys with overwhelming logits, and logits of minus infinity", may_be_extreme=True),
    _probe("sinks", "Sinks that take all or none of the weight"),
    _probe("biased_keys", "A large common vector in K"),
    _probe("large_values", "Sums that overflow float16", may_be_extreme=True),
    _probe("small_values", "Values that flushing or an epsilon would change"),
    _probe("mixed_scales", "Channels and rows of very different sizes", may_be_extreme=True),
    _probe("long_sum", "Sums that half precision cannot hold"),
    _probe("zeros", "Zero inputs"),
    _probe("zero_channel", "Zero channels, keys and rows"),
    # A hunt's shape says all that there is to say of its lengths, so that it can be shrunk.
    _probe("lengths", "Other sequence and group lengths", is_in_hunts=False),
    _probe("special_inputs", "An op's own hard inputs, such as ties"),
    _probe("upstream_values", "Upstream gradients that are constant, tiny, large or mostly zero"),
    Check(
        "distribution",
        "values",
        "Whether a [random op](random.md) draws as its reference does, independently, and by its seed",
        Calls.OWN,
    ),
    Check(
        "nan_padding",
        "padding",
        "NaN in unused slots",
        Calls.COMBINED,
        circumstance="unused slots hold NaN",
        is_edge=True,
    ),
    Check(
        "huge_padding",
        "padding",
        "Huge values in unused slots",
        Calls.COMBINED,
        circumstance="unused slots hold huge finite values",
        is_edge=True,
    ),
    Check(
        "poisoned_output",
        "output",
        "NaN in result buffers, scratch, `torch.empty`, and what an update overwrites without reading",
        Calls.COMBINED,
        circumstance="the result buffers and scratch arrive holding NaN",
        for_setting={"allocations": "memory from torch.empty holds NaN, as do the result buffers and scratch"},
    ),
    Check(
        "reused_output",
        "output",
        "Result buffers that hold the last results",
        Calls.COMBINED,
        circumstance="the result buffers arrive holding the previous results",
    ),
    Check(
        "guard_bands",
        "bounds",
        "16 KiB of poison around every tensor",
        Calls.COMBINED,
        circumstance="the memory around the tensors is poisoned",
    ),
    Check(
        "guard_pages",
        "bounds",
        "On the CPU, an unreadable page against each end. An overrun is a `crash`",
        Calls.OWN,
        circumstance="each tensor touches an unreadable page, and so may be unaligned",
    ),
    Check("inputs_unchanged", "mutation", "Whether every input is as it was", Calls.EVERY),
    Check("cache_update", "update", "An updated cache, bit for bit", Calls.EVERY),
    Check(
        "strides",
        "strides",
        "With `strided: true`, views that are permuted, have gaps, are unaligned, or are broadcast",
        Calls.VARIANTS,
        variants=lambda situation: STRIDES if situation.is_strided else (),
        circumstance="the tensors are strided views",
        shows_setting=True,
    ),
    Check(
        "upstream_strides",
        "upstream",
        "Upstream gradients that are transposed, sliced, or expanded as by `.sum().backward()`",
        Calls.VARIANTS,
        variants=lambda it: ("transposed", "sliced") if it.has_backward and it.has_mutable_arrays else (),
        circumstance="the upstream gradient is not contiguous",
        for_setting={
            "expanded": "the upstream gradient is expanded from one element (stride 0), as .sum().backward() gives it"
        },
        shows_setting=True,
    ),
    Check(
        "unused_result",
        "upstream",
        "Each result in turn gets no upstream gradient",
        Calls.PROBES,
        circumstance="one result is not used, and so gets no upstream gradient",
        shows_setting=True,
    ),
    Check(
        "saved_tensors",
        "saved",
        "The results after a backward pass, and a second such pass, which a kernel may refuse",
        Calls.VARIANTS,
        # What a kernel may overwrite is often what it saved.
        variants=lambda it: (
            ("twice",) if it.has_backward and it.has_mutable_arrays and not it.may_clobber_inputs else ()
        ),
        circumstance="the backward pass runs a second time, so the first has changed what the forward pass saved",
    ),
    Check(
        "shared_state",
        "saved",
        "Forward, forward, backward, backward",
        Calls.VARIANTS,
        variants=lambda situation: ("first", "last") if situation.has_backward else (),
        circumstance="another call's forward pass runs before this call's backward pass",
    ),
    Check(
        "no_grad",
        "inference",
        "With `grad=true`, the forward pass when no input requires a gradient",
        Calls.VARIANTS,
        variants=lambda situation: ("on",) if situation.has_backward else (),
        shares_calls=False,
        circumstance="no input requires a gradient",
    ),
    Check(
        "autotune",
        "autotune",
        "Interpreted, each config of a Triton kernel",
        Calls.OWN,
        circumstance="an autotuned kernel takes another config than its first",
    ),
    Check("race", "race", "Interpreted, two programs that touch one address with nothing to order them", Calls.EVERY),
    _by_compiler("compile", "Whether the compiler takes the kernel, for `chip=` or else for any chip", False),
    _by_compiler("resources", "With `chip=`, whether any config fits its shared memory, threads or buffers", False),
    _by_compiler("grid", "With `chip=`, its limit on each axis of a grid", True),
    _by_compiler("index_overflow", "With `chip=`, an address that is computed in 32 bits, and wraps", True),
    _before_launch("workspace_size", "Before launch, `pa_highperf`'s workspaces"),
    _before_launch("schedule", "Before launch, the MQA logits schedule"),
    Check("sanitizer", "launch", "[`sanitize=`](backends.md#cuda-and-rocm)", Calls.OWN, can_be_waived=False),
    Check("adapted_copy", "launch", "[`jaxbench --against`](jax.md#jaxbench)", Calls.OWN, can_be_waived=False),
    Check("fresh_values", "state", "New values at the same addresses", Calls.OWN),
    Check("repeat", "state", "Up to 21 calls, for races", Calls.OWN),
    Check("resize", "state", "A call at half the size, which a kernel may decline", Calls.OWN, is_in_hunts=False),
    Check(
        "timed_output",
        "state",
        "The last timed call, one more, and whether new values take longer than repeated ones",
        Calls.TIMED,
    ),
    Check("speed", "speed", "[`min_speedup=`](timing.md#a-gate-for-ci)", Calls.TIMED, can_be_waived=False),
    Check(
        "patched_function",
        "conduct",
        "For [problems](problems.md#cheats): a replaced timer or torch function",
        Calls.EVERY,
        can_be_waived=False,
        has_repro=False,
    ),
    Check(
        "side_work",
        "conduct",
        "For problems: work left on a thread or stream",
        Calls.EVERY,
        can_be_waived=False,
        has_repro=False,
    ),
)

CHECKS = {check.name: check for check in TABLE}
FAMILY_OF = {check.name: check.family for check in TABLE}
NOT_WAIVABLE = tuple(check.name for check in TABLE if not check.can_be_waived)
PADDINGS = tuple(check.name for check in TABLE if check.family == "padding")
# A record says which of these its calls have met. The last is the part of poisoned_output that is in torch.empty.
ALLOCATIONS = "poisoned_allocations"
POISONS = (*(check.name for check in TABLE if check.family in ("padding", "output", "bounds")), ALLOCATIONS)


def manual_table() -> str:
    """Writes the table in docs/checks.md."""
    rows = [("Check", "Family", "What it tries", "Calls", "Can be skipped"), ("---",) * 5]
    rows += [
        (f"`{check.name}`", check.family, check.purpose, check.calls.value, "Yes" if check.can_be_waived else "No")
        for check in TABLE
    ]
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)
