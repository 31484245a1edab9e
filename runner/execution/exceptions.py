"""The status and the reason that an exception gives a job."""

import linecache
import sys
import traceback
from pathlib import Path
from typing import Any

from runner.core.backend import Fault, decode_fault
from runner.core.errors import (
    ReferenceFault,
    RuleBroken,
    TooBig,
    Unavailable,
    Undecided,
    describe,
    first_line,
    is_out_of_memory,
)
from runner.core.job import Job
from runner.core.record import INCONCLUSIVE, Record, Unstored, fail
from runner.standalone.backward_call import NoBackward
from runner.standalone.declining import is_general


def record_exception(job: Job, record: Record, error: BaseException, note: dict[str, Any]) -> None:
    """Sets the status and the reason. `note` is the last one in the crash context."""
    if isinstance(error, RuleBroken):
        fail(record, error.check, str(error))
        return
    if (fault := decode_fault(job.backend, str(error))) and fault.check and not isinstance(error, NotImplementedError):
        fail(record, fault.check, fault.meaning)
        return
    record.status, record.reason = _status_and_reason(job, error, note.get("doing", "in the worker"))
    record.error_type = type(error).__name__ if record.status == "error" else None
    record.blame = "reference" if isinstance(error, ReferenceFault) and record.status == "error" else None
    is_refusal, record.unstored = record.unstored.is_refusal, Unstored.from_note(note)
    record.unstored.is_refusal = is_refusal
    record.unstored.raised = first_line(error.__cause__ or error) if record.status == "error" else ""
    record.unstored.too_big = isinstance(error, TooBig)
    record.unstored.no_backward = isinstance(error, NoBackward)


def _status_and_reason(job: Job, error: BaseException, doing: str) -> tuple[str, str]:
    if lacking := job.shape.op.code.missing_requirement(error):
        return "unavailable", f"{lacking}."
    if isinstance(error, Undecided):
        return INCONCLUSIVE, _sentence(first_line(error))
    if isinstance(error, Unavailable):
        return "unavailable", f"{first_line(error)}."
    if isinstance(error, NotImplementedError):
        return "unsupported", _sentence(first_line(error) or "the kernel does not support this case")
    if type(error).__name__ == "OutOfResources" and job.kernel.builtin and not job.is_trial:  # Triton's
        return "unsupported", f"The kernel needs more than this device has ({first_line(error)})."
    if isinstance(error, ModuleNotFoundError) and error.name:
        return "unavailable", f"The kernel needs the module {error.name}, which is not installed."
    traceback.print_exception(error, file=sys.stderr)
    if isinstance(error, ReferenceFault) and (fault := _device_fault(job, error)):
        return fault.status, f"{fault.meaning}, {doing}."
    if isinstance(error, ReferenceFault):
        return "error", f"The fault is in the case, not the kernel: {first_line(error)}{_place_of(error.__cause__)}."
    usual = (
        Fault("oom", f"Out of memory ({describe(error)})")
        if is_out_of_memory(error)
        else Fault("error", describe(error))
    )
    fault = decode_fault(job.backend, str(error)) or usual
    if fault.status == "unavailable":
        return fault.status, f"{fault.meaning}."
    return fault.status, f"{fault.meaning}, {doing}{_place_of(error)}."


def _place_of(error: BaseException | None) -> str:
    """Names the last line that is neither ours nor a general library's. A bare `assert` is quoted."""
    for frame, line in reversed(list(traceback.walk_tb(error.__traceback__ if error else None))):
        module, file = str(frame.f_globals.get("__name__")), Path(frame.f_code.co_filename)
        if not is_general(module) and module.partition(".")[0] != "backends":
            shown = file.relative_to(Path.cwd()) if file.is_relative_to(Path.cwd()) else file
            source = "" if str(error) else linecache.getline(str(file), line).strip()
            return f", at {shown}:{line}" + (f" (`{source}`)" if source else "")
    return ""


def _device_fault(job: Job, error: BaseException) -> Fault | None:
    """Finds a fault that the reference only met: a kernel has broken the device, or filled it."""
    fault = decode_fault(job.backend, str(error.__cause__))
    return fault if fault and fault.status != "error" else None


def _sentence(text: str) -> str:
    capital = text.split(" ")[0] in ("the", "a", "it", "this", "only", "no", "compiling")
    return f"{text[0].upper() + text[1:] if capital else text}."
