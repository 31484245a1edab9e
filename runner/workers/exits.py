"""The record of a job whose worker gave no answer."""

import re
import signal
from pathlib import Path

from runner.core.backend import decode_fault
from runner.core.record import Accuracy, Record, Unstored, make_record
from runner.execution.plan import declared_plan
from runner.workers.deadline import step_seconds
from runner.workers.requests import Request, WorkerExit

LOG_TAIL = 2**16


def exit_record(request: Request, ended: WorkerExit, timeout: float) -> Record:
    job, note = request.job, ended.note
    doing, failed = note.get("doing", "while starting"), note.get("failed_checks", [])
    if ended.exit_code is None and note.get("checking") and not request.limits_wall_time:
        status, reason = "timeout", f"No result after {step_seconds(timeout):g} s in one step (timeout=), {doing}."
    elif ended.exit_code is None:
        status, reason = "timeout", f"No result after {timeout:g} s (timeout=), {doing}."
    elif ended.out_of_memory:
        status, reason = "oom", f"The system ran out of memory and killed the worker, {doing}."
    elif fault := decode_fault(job.backend, _tail(request.log)):
        status = "oom" if fault.status == "oom" else "crash"
        reason = f"{fault.meaning} ({_ending(ended.exit_code)}), {doing}."
    elif overrun := note.get("overrun"):
        status = "crash"
        reason = (
            f"Failed guard_pages: the kernel read or wrote {overrun}{_place(request.log)} ({_ending(ended.exit_code)})."
        )
        failed = [*failed, "guard_pages"]
    else:
        status, reason = "crash", f"The worker died ({_ending(ended.exit_code)}), {doing}{_place(request.log)}."
        if side := note.get("check") and note["call"]["conditions"].get("guard_pages"):
            reason = f"{reason[:-1]}, with an unreadable page just {side} each tensor."
            failed = [*failed, "guard_pages"]
    accuracy = Accuracy(failed_checks=failed, severity="ordinary") if failed else None
    record = make_record(job, status, reason, accuracy=accuracy, unstored=Unstored.from_note(note))
    record.seconds = ended.seconds
    record.plan = declared_plan(job.shape) if request.action == "run" else None
    # A kernel that has been called may have damaged memory, and so be the cause of any later crash.
    if note.get("in_reference") and (status != "crash" or "call" not in note):
        record.blame = "reference"
    return record


def _place(log: Path | None) -> str:
    """The innermost line of the user's own code, in the stack that a dying worker prints."""
    stack = _tail(log).rpartition("most recent call first")[2] if "most recent call first" in _tail(log) else ""
    for file, line in re.findall(r'File "(.+)", line (\d+) in', stack):
        if Path(file).is_relative_to(Path(__file__).parents[1]):
            break
        if not re.search(r"/lib/python[\d.]+/(?!site-packages)|/(torch|triton|numpy)/|^<", file):
            return f", at {Path(file).name}:{line}"
    return ""


def _tail(log: Path | None) -> str:
    if not log or not log.exists():
        return ""
    with log.open("rb") as file:
        file.seek(max(0, log.stat().st_size - LOG_TAIL))
        return file.read().decode(errors="replace")


def _ending(exit_code: int) -> str:
    if exit_code >= 0:
        return f"it exited with status {exit_code}"
    known = -exit_code in set(signal.Signals)
    return f"{signal.Signals(-exit_code).name}: {signal.strsignal(-exit_code)}" if known else f"signal {-exit_code}"
