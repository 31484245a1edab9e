"""The ops. Each is a folder with `shape.py`, which imports without torch, `inputs.py` and `reference.py`."""

import importlib
from functools import cache
from pathlib import Path

from runner.opspec.shape import Shape


@cache
def op_names() -> tuple[str, ...]:
    return tuple(sorted(path.parent.name for path in Path(__file__).parent.glob("*/shape.py")))


@cache
def shape_class(op: str) -> type[Shape]:
    members = vars(importlib.import_module(f"{__name__}.{op}.shape")).values()
    return next(member for member in members if isinstance(member, type) and vars(member).get("op") == op)
