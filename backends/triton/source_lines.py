"""Where a kernel's code stands in its file."""

import os
from typing import Any


def place(file: str, line: int) -> str:
    return f"{os.path.basename(file)}:{line}"


def first_line_of(function: Any) -> int:
    """Gives the line of a Triton function's `def`, below its decorators."""
    before = next(number for number, line in enumerate(function.raw_src) if line.lstrip().startswith("def "))
    return function.starting_line_number + before
