"""Refuses a case that a library's documentation rules out."""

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
