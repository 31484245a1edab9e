"""Interprets one launch, and says whose fault it is if that stops."""

import functools
import inspect
import traceback
from collections.abc import Mapping
from typing import Any

import numpy as np
import triton.language as tl
from triton.runtime import interpreter

from backends.triton.interpreter.bounds import StrayAccess
from backends.triton.interpreter.language import as_interpreted
from backends.triton.interpreter.libdevice import patch_libdevice
from backends.triton.interpreter.memory import MemoryWatch, patch_memory
from backends.triton.interpreter.numbers import patch_numbers
from backends.triton.interpreter.programs import Deadlock, Grid, Programs
from backends.triton.interpreter.reductions import patch_reductions
from backends.triton.interpreter.syntax import is_kernel_code, rewritten
from backends.triton.patching import around
from backends.triton.source_lines import place
from runner.core.errors import InterpreterLimit, RuleBroken, describe, first_line, is_out_of_memory

# The interpreter's own assertions in these hold on a GPU too: for tl.assume, and for the alignment of descriptors.
RULES_OF_THE_DEVICE = ("create_assert", "create_assume", "validate", "materialize_pointers")
SCALAR_TYPES = {"i64": tl.int64, "u64": tl.uint64, "u32": tl.uint32, "fp64": tl.float64}


def interpret(function: Any, grid: Grid, arguments: Mapping[str, Any], finds_races: bool = True) -> str | None:
    """Runs a Triton function on every one of its arguments, by name. Gives the first race, in words."""
    _correct_the_interpreter()
    try:
        with as_interpreted():
            converted = {each.name: _converted(each, arguments[each.name]) for each in function.params}
            bound = inspect.BoundArguments(function.signature, converted)
            programs = Programs(grid, functools.partial(rewritten(function), *bound.args, **bound.kwargs))
            watch = MemoryWatch(arguments, programs, finds_races)
            with watch.active():
                programs.run()
    except Exception as error:
        if is_out_of_memory(error):
            raise
        raise _blamed(error) from error
    return watch.race()


@functools.cache
def _correct_the_interpreter() -> None:
    for patch in (patch_numbers, patch_reductions, patch_libdevice, patch_memory):
        patch()
    # The compiler's front end has already held each product's precision to what the chip takes.
    options = interpreter.interpreter_builder.options
    vars(options)["allowed_dot_input_precisions"] = (*options.allowed_dot_input_precisions, "bf16x3", "bf16x6")

    @around(interpreter, "_implicit_cvt")
    def argument(old: Any, value: Any) -> Any:
        return _scalar(value, tl.float32) if isinstance(value, float) else old(value)


def _converted(parameter: Any, value: Any) -> Any:
    if parameter.is_constexpr:
        return value
    # An annotation can make a number wider than its value needs.
    if isinstance(value, int | float) and (dtype := SCALAR_TYPES.get(parameter.annotation_type)):
        return _scalar(value, dtype)
    return interpreter._implicit_cvt(value)


def _scalar(value: float, dtype: Any) -> Any:
    return tl.tensor(interpreter.TensorHandle(np.array([value], interpreter._get_np_dtype(dtype)), dtype), dtype)


def _blamed(error: Exception) -> Exception:
    """The compiler has accepted the kernel, so all that no GPU would object to is a limit of the interpreter."""
    frames = list(traceback.walk_tb(error.__traceback__))
    lines = [f", at {place(frame.f_code.co_filename, line)}" for frame, line in frames if is_kernel_code(frame)]
    at, innermost = "".join(lines[-1:]), frames[-1][0]
    if isinstance(error, StrayAccess):
        return RuleBroken("guard_bands", f"{error}{at}")
    if isinstance(error, Deadlock):
        return RuntimeError(f"{error}{at}")
    if isinstance(error, AssertionError) and (
        is_kernel_code(innermost) or innermost.f_code.co_name in RULES_OF_THE_DEVICE
    ):
        return interpreter.InterpreterError(describe(error) + at)
    why = first_line(error) if isinstance(error, NotImplementedError) else describe(error)
    return InterpreterLimit(f"Triton's interpreter cannot run this kernel ({why}{at}); task=plan chip=h100 compiles it")
