"""Tells a kernel that declines a shape from one that breaks at it."""

import re
import sys
import traceback
from types import FrameType
from typing import Any

from runner.core.backend import decode_fault
from runner.core.errors import is_out_of_memory
from runner.harness.kernel_harness import KernelHarness
from runner.standalone.declining import DEVICE_ERROR, is_deliberate, is_general, last_instruction

# Among torch's operators, these are a library's kernels, with limits of their own. The others take any valid sizes.
TORCH_KERNELS = re.compile(r"_(?!_)\w+|scaled_dot_product_attention")
# When compiled code passes on such words of torch's, it has got its own sizes wrong.
WRONG_SIZES = re.compile(
    "is invalid for input of size|must match the (existing )?size|[Ss]izes? (of tensors must match|mismatch)"
    "|shape mismatch|cannot be multiplied|match the broadcast shape|cannot reshape|view size is not compatible"
    "|out of (bounds|range)|to be equal size|Expected size for|non-zero size|numel\\(\\) == 0|non-empty"
    "|exceeds dimension size|split_sizes|unflatten|ZeroDivisionError|negative dimension"
)


def is_refusal(error: Exception, harness: KernelHarness) -> bool:
    """Whether the kernel's last call declined its shape on purpose, and left the device usable.

    It makes the call again, without poison. A kernel that objects only to the poison has read it.
    """
    check = harness.master.context.read().get("check")
    if not check or is_fault(error, harness):
        return False
    is_own = is_deliberate(error)
    may_be_compiled_check = type(error) in (RuntimeError, ValueError) and not error.__cause__
    if not is_own and (not may_be_compiled_check or DEVICE_ERROR.search(str(error)) or WRONG_SIZES.search(str(error))):
        return False
    harness.backend.synchronize()
    again, function = _call_again(harness, check)
    if type(again) is not type(error):
        return False
    return is_own or _is_compiled_check(error, function)


def is_fault(error: Exception, harness: KernelHarness) -> bool:
    """Tells whether the device has faulted or run out of memory."""
    return is_out_of_memory(error) or bool(decode_fault(harness.job.backend, str(error)))


def _call_again(harness: KernelHarness, check: str) -> tuple[Exception | None, Any]:
    """Gives what the call raises, and the compiled function that raised it, which no traceback names."""
    raisers: dict[FrameType, Any] = {}

    def watch(frame: FrameType, event: str, function: Any) -> None:
        if event == "c_call":
            raisers.pop(frame, None)
        elif event == "c_exception":
            raisers[frame] = function

    earlier, note, last_call = sys.getprofile(), harness.master.context.read(), harness.last_call
    sys.setprofile(watch)
    try:
        harness.call({}, check, rules=False)
    except Exception as error:
        return error, raisers.get(_innermost(error))
    finally:
        sys.setprofile(earlier)
        harness.last_call = last_call
        harness.master.context.note(doing=note["doing"], check=check, call=last_call)
    return None, None


def _is_compiled_check(error: Exception, function: Any) -> bool:
    """Whether it comes from TORCH_CHECK, or its like, in an extension or in one of torch's own kernels."""
    frame = _innermost(error)
    if frame.f_globals.get("__name__") == "torch._ops":
        namespace, name, *_ = [*str(frame.f_locals.get("self")).split("."), ""]
        return namespace != "aten" or bool(TORCH_KERNELS.fullmatch(name))
    if function is None:
        # Python reports no call of a type or of a foreign function object. Of Python's own, none raises this.
        is_in_general_library = is_general(str(frame.f_globals.get("__name__")))
        return type(error) is RuntimeError and "CALL" in last_instruction(error) and not is_in_general_library
    module = function.__module__ or _defining_module(function)
    if module.partition(".")[0] == "torch":
        return bool(TORCH_KERNELS.fullmatch(function.__name__))
    return not is_general(module)


def _defining_module(method: Any) -> str:
    """A subclass of a tensor, or of a list, has its base's compiled methods."""
    owners = (kind for kind in type(method.__self__).__mro__ if method.__name__ in vars(kind))
    return next(owners, type(method.__self__)).__module__


def _innermost(error: BaseException) -> FrameType:
    return list(traceback.walk_tb(error.__traceback__))[-1][0]
