"""Switches Triton's language between its compiler's meaning and its interpreter's, as both run in one process."""

import dataclasses
import functools
from collections.abc import Iterator
from contextlib import contextmanager
from types import MethodType, SimpleNamespace
from typing import Any

import triton
import triton.compiler.code_generator  # it keeps some of the language's functions as they are when it is imported
import triton.language as tl
from triton.runtime import interpreter

from backends.triton.interpreter.syntax import rewritten

_ABSENT = object()


@contextmanager
def as_interpreted() -> Iterator[None]:
    changes = _changes()
    try:
        for owner, name, _, interpreted in changes:
            setattr(owner, name, interpreted)
        yield
    finally:
        _undo(changes)


@functools.cache
def _changes() -> list[tuple[Any, str, Any, Any]]:
    """Has Triton patch its language once, and notes each member as it was before and after."""
    builder = interpreter.interpreter_builder
    # Each integer operation would be done twice, for an assertion that only debug mode makes.
    builder.options = dataclasses.replace(builder.options, sanitize_overflow=builder.options.debug)
    classes = [
        each for each in vars(tl.core).values() if isinstance(each, type) and each.__module__.startswith("triton")
    ]
    before = {owner: dict(vars(owner)) for owner in (tl, tl.core, tl.math, triton.JITFunction, *classes)}
    interpreter._patch_lang(SimpleNamespace(__globals__={"tl": tl, "core": tl.core}))
    tl.tensor.__index__ = lambda scalar: int(scalar.handle.data.item())  # newer NumPy has no `int` of an array
    triton.JITFunction.__call__ = lambda function, *args, **kwargs: rewritten(function)(*args, **kwargs)
    triton.JITFunction.__get__ = lambda function, this, kind=None: (
        function if this is None else MethodType(function, this)
    )
    changes = [
        (owner, name, members.get(name, _ABSENT), member)
        for owner, members in before.items()
        for name, member in vars(owner).items()
        if member is not members.get(name, _ABSENT)
    ]
    _undo(changes)
    return changes


def _undo(changes: list[tuple[Any, str, Any, Any]]) -> None:
    for owner, name, compiled, _ in changes:
        if compiled is _ABSENT:
            delattr(owner, name)
        else:
            setattr(owner, name, compiled)
