"""The record of a job whose worker gave no answer."""

import signal

from runner.job import Job
from runner.record import Record, make_record
from runner.sweep.requests import Death
from runner.tasks.plan import plan


def death_record(job: Job, death: Death, timeout: float) -> Record:
    note = death.note
    doing, failed = note.get("doing", "while starting"), note.get("failed_checks", [])
    if death.exit_code is None:
        status, reason = "timeout", f"No result after {timeout:g} s (timeout=), {doing}."
    elif death.out_of_memory:
        status, reason = "oom", f"The system ran out of memory and killed the worker, {doing}."
    elif overrun := note.get("overrun"):
        status, reason = (
            "crash",
            f"Failed guard_pages: the kernel read or wrote {overrun} ({_ending(death.exit_code)}).",
        )
        failed = [*failed, "guard_pages"]
    else:
        status, reason = "crash", f"The worker died ({_ending(death.exit_code)}), {doing}."
        if side := note.get("guard"):
            reason = f"{reason[:-1]}, with an unreadable page just {side} each tensor."
            failed = [*failed, "guard_pages"]
    accuracy = {"rel_err": None, "max_abs_err": None, "failed_checks": failed} if failed else None
    return make_record(job, status, reason, accuracy=accuracy, plan=plan(job.shape))


def _ending(exit_code: int) -> str:
    if exit_code >= 0:
        return f"it exited with status {exit_code}"
    known = -exit_code in set(signal.Signals)
    return f"{signal.Signals(-exit_code).name}: {signal.strsignal(-exit_code)}" if known else f"signal {-exit_code}"
