"""Refuses a case that a library's documentation rules out."""

import re

from runner.core.kernel import Facts
from runner.opspec.shape import Shape

HALF = ("bfloat16", "float16")
Rule = tuple[object, str]  # a condition, and what it asks for


def demand(library: str, *rules: Rule) -> None:
    """The first rule that does not hold makes the job unsupported."""
    for holds, words in rules:
        if not holds:
            raise NotImplementedError(f"{library} needs {words}")


def half_and_contiguous(shape: Shape) -> list[Rule]:
    return [
        (shape.dtype in HALF, "bfloat16 or float16"),
        (shape.result_dtype == shape.dtype, "a result of the inputs' dtype"),
        (not shape.strided, "contiguous tensors"),
    ]


def sm(device_facts: Facts) -> int | None:
    """The compute capability as one number, such as 90. None in a plan, and on other devices than NVIDIA's."""
    text = (device_facts or {}).get("compute_capability")
    return int(text.replace(".", "")) if text else None


def on_nvidia(device_facts: Facts) -> tuple[bool, str]:
    return "hip" not in (device_facts or {}), "an NVIDIA GPU"


def at_least(device_facts: Facts, least: int) -> tuple[bool, str]:
    return (sm(device_facts) or least) >= least, f"a GPU of sm{least} or later"


def compiles_dtype(shape: Shape, device_facts: Facts) -> Rule:
    """Older GPUs have no instructions for bfloat16. torch widens it there, but a library's kernels do not build."""
    return shape.dtype != "bfloat16" or at_least(device_facts, 80)[0], "a GPU of sm80 or later for bfloat16"


def is_older(device_facts: Facts, distribution: str, release: tuple[int, ...]) -> bool:
    """Tells whether the installed library is known to be older than this release."""
    installed = (device_facts or {}).get(distribution)
    return bool(installed) and tuple(map(int, re.findall(r"\d+", str(installed))[:3])) < release
