"""Puts what a toolchain has seen of a job's launches into the record."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from runner.core.crash_context import CrashContext
from runner.core.job import Job
from runner.core.record import Launch, Record, leave_inconclusive, typed
from runner.core.toolchain import JobLog, Toolchain


@contextmanager
def watching_launches(toolchain: Toolchain, job: Job, record: Record, context: CrashContext) -> Iterator[None]:
    log = JobLog(job.skip_checks, partial(_compiling, context))
    toolchain.begin_job(log)
    try:
        yield
    finally:
        record.warnings += dict.fromkeys(log.warnings)
        record.env |= toolchain.versions()
        if job.chip and record.plan:
            record.plan.launches = [typed(Launch, launch) for launch in log.launches]
    # At other shapes than the case's, a kernel may have nothing to do, or leave small ones to torch.
    if log.launch_count or (job.trial and not job.trial.is_declared):
        return
    if job.chip and job.kernel.builtin:
        raise NotImplementedError(f"it launches no {toolchain.language} kernel, so there is none to compile for a chip")
    if job.chip or (toolchain.has_kernels() and not job.kernel.builtin):
        remedy = "see what it asks before it launches one, or leave out " + ("chip=" if job.chip else "interpret=true")
        leave_inconclusive(record, f"No {toolchain.language} kernel was launched, so none was checked: {remedy}.")


@contextmanager
def _compiling(context: CrashContext) -> Iterator[None]:
    """A build has its own deadline, so its time is neither the kernel's nor that of one of our steps."""
    context.note(checking=True, compiling=True)
    try:
        yield
    finally:
        context.note(checking=False, compiling=False)
