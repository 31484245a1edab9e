"""Refuses a case that a library's documentation rules out."""

from runner.core.kernel import Facts
from runner.opspec.shape import Shape

HALF = ("bfloat16", "float16")


def demand(library: str, *rules: tuple[object, str]) -> None:
    """Each rule is a condition and its description. The first false one makes the job unsupported."""
    for holds, words in rules:
        if not holds:
            raise NotImplementedError(f"{library} needs {words}")


def half_and_contiguous(shape: Shape) -> list[tuple[object, str]]:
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
