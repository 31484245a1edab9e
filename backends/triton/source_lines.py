"""Where a kernel's code stands in its file."""

import inspect
import os
from typing import Any


def place(file: str, line: int) -> str:
    return f"{os.path.basename(file)}:{line}"


def first_line_of(function: Any) -> int:
    """Gives the line of a Triton function's `def`, below its decorators."""
    lines, start = inspect.getsourcelines(function.fn)
    return start + next(number for number, line in enumerate(lines) if line.lstrip().startswith("def "))
