"""Tells an exception that was raised on purpose from a bug. Repro scripts use it too."""

import dis
import re
import sys
import sysconfig
import traceback

# When these raise, the kernel has used them wrongly. JAX's own kernels lie outside jax._src. The last is the caller.
GENERAL_LIBRARIES = ("torch", "numpy", "scipy", "einops", "triton", "jax._src", "jaxlib", __name__.partition(".")[0])
# They raise in their caller's name.
ASSERTING_FUNCTIONS = re.compile(r"_check(_with|_value|_not_implemented)?|_assert|\w*static_assert")
# A launch that the device refuses is a fault at that shape, whoever passes the message on.
DEVICE_ERROR = re.compile(
    r"\b(CUDA|HIP|NPU|ACL) (runtime |driver )?error|Triton Error \[|(cuda|hip)Error|CUDA_ERROR_|BLAS_STATUS_"
    r"|out of resource|too many resources requested|invalid configuration argument|RESOURCE_EXHAUSTED"
)


def is_deliberate(error: BaseException) -> bool:
    """Whether a `raise` or an `assert` in the kernel, or in its library, has declined the call."""
    if isinstance(error, NotImplementedError) or type(error).__name__ == "CompileTimeAssertionFailure":
        return True
    # Such a wrapper says only that something failed.
    if type(error).__name__ in ("RuntimeError", "InterpreterError", "CompilationError") and error.__cause__:
        return is_deliberate(error.__cause__)
    is_declining_type = isinstance(error, ValueError | AssertionError) or type(error) is RuntimeError
    if not is_declining_type or DEVICE_ERROR.search(str(error)) or last_instruction(error) != "RAISE_VARARGS":
        return False
    for frame, _ in reversed(list(traceback.walk_tb(error.__traceback__))):
        if not is_general(str(frame.f_globals.get("__name__"))):
            return True
        if not ASSERTING_FUNCTIONS.fullmatch(frame.f_code.co_name):
            return False
    return False


def last_instruction(error: BaseException) -> str:
    """Names the bytecode instruction that raised."""
    last = error.__traceback__
    while last and last.tb_next:
        last = last.tb_next
    if last is None:
        return ""
    # Python may point into the cache entries that follow an instruction.
    return [each.opname for each in dis.get_instructions(last.tb_frame.f_code) if each.offset <= last.tb_lasti][-1]


def is_general(module: str) -> bool:
    if module.partition(".")[0] in sys.stdlib_module_names:  # a user's file may have such a name too
        file = getattr(sys.modules.get(module), "__file__", None)
        return not file or file.startswith(sysconfig.get_path("stdlib"))
    return f"{module}.".startswith(tuple(f"{name}." for name in GENERAL_LIBRARIES))
