"""Triton's front end, which turns a kernel's Python into IR and refuses what the language does not have."""

import dataclasses
import re
import traceback
from collections.abc import Iterable
from typing import Any

import triton
from triton._C.libtriton import ir
from triton.backends.compiler import GPUTarget
from triton.compiler.errors import CompilationError, CompileTimeAssertionFailure

from backends.triton.driver import backend_for
from backends.triton.patching import causes
from backends.triton.source_lines import first_line_of, place
from runner.core.errors import describe
from runner.standalone.signatures import Callee

# Between them, these take whatever some GPU takes.
OTHER_TARGETS = (GPUTarget("cuda", 100, 32), GPUTarget("hip", "gfx942", 64), GPUTarget("hip", "gfx950", 64))
PORTABLE_OPTIONS = ("num_warps", "num_stages", "debug")
ASCEND_OPTIONS = ("multibuffer", "unit_flag", "sync_solver", "enable_auto_bind_sub_block", "compile_mode")


def translate(source: Any, target: Any, options: dict[str, Any]) -> None:
    backend = backend_for(target).compiler(target)
    parts = {"target": target, "options": backend.parse_options(dict(options)), "context": ir.context()}
    ir.load_dialects(parts["context"])
    backend.load_dialects(parts["context"])
    parts |= {"codegen_fns": Callee(backend.get_codegen_implementation)(parts), "module_map": backend.get_module_map()}
    Callee(source.make_ir)(parts)


def translate_for_any_chip(source: Any, target: Any, options: dict[str, Any]) -> None:
    """Raises the target's own error, unless the front end takes the kernel for another."""
    try:
        translate(source, target, options)
    except CompilationError as error:
        portable = {name: options[name] for name in PORTABLE_OPTIONS}
        if is_static_assertion(error) or not any(_takes(source, each, portable) for each in OTHER_TARGETS):
            raise


def _takes(source: Any, target: Any, options: dict[str, Any]) -> bool:
    if not backend_for(target):
        return False
    try:
        translate(source, target, options)
    except CompilationError:
        return False
    return True


def options_of_other_chips(target: Any) -> set[str]:
    def names(target: Any) -> set[str]:
        backend = backend_for(target)
        return (
            {each.name for each in dataclasses.fields(backend.compiler(target).parse_options({}))} if backend else set()
        )

    return set(ASCEND_OPTIONS).union(*map(names, OTHER_TARGETS)) - names(target)


def is_static_assertion(error: BaseException) -> bool:
    return any(isinstance(cause, CompileTimeAssertionFailure) for cause in causes(error))


def is_refusal(error: BaseException) -> bool:
    """Tells whether the compiler raised it. Triton checks a launch's options, and the globals of a kernel, first."""
    frames = [frame.f_code for frame, _ in traceback.walk_tb(error.__traceback__)]
    is_tritons = frames[-1].co_filename.startswith(triton.__path__[0])
    is_early = any(code.co_name in ("parse_options", "cache_key") for code in frames) or "unrecognised" in str(error)
    return isinstance(error, CompilationError) or (is_tritons and is_early)


def refusal_text(error: BaseException, functions: Iterable[Any]) -> str:
    """Gives the compiler's reason, with the innermost line of one of these functions."""
    chain, by_source = list(causes(error)), {function.src: function for function in functions}
    at = ""
    for cause in chain:
        if (function := by_source.get(getattr(cause, "src", None))) and hasattr(
            node := getattr(cause, "node", None), "lineno"
        ):
            at = f", at {place(function.fn.__code__.co_filename, first_line_of(function) + node.lineno - 1)}"  # type: ignore[union-attr]
    words = getattr(chain[-1], "error_message", None) or (str(chain[-1]) and describe(chain[-1]).partition(": ")[2])
    words = re.sub(r"""^\w+\((["'])(.*)\1\)$""", r"\2", words or "", flags=re.DOTALL)  # the repr of an exception
    return " ".join((words or type(chain[-1]).__name__).split())[:300].rstrip(". ") + at
