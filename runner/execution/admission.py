"""Refuses a job that cannot run, and settles the terms on which any other is checked."""

from dataclasses import replace

from runner.core.backend import Backend
from runner.core.checks import CHECKS, TABLE
from runner.core.errors import TooBig, unknown
from runner.core.job import Job
from runner.core.kernel import Kernel
from runner.core.record import Record, leave_inconclusive
from runner.execution.plan import check_fits
from runner.harness.terms import Terms, arithmetic_for
from runner.numerics.formats import PRECISIONS
from runner.ops.builders.module_weights import doubt_about
from runner.ops.problem import Problem

NO_NAN = "This device turns NaN into 0, so unused memory holds huge numbers in place of NaN."


def admit(problem: Problem, kernel: Kernel, backend: Backend, record: Record) -> Terms:
    """Adds to the record what the kernel waives and computes in, and what a pass will not show."""
    job, facts, interpreted = kernel.job, backend.describe(), kernel.is_interpreted(backend)
    kernel.check_accepts(facts)
    _refuse_what_cannot_run(problem, kernel, backend)
    if interpreted and job.task == "perf":
        raise NotImplementedError("the kernel runs interpreted here, so it is not timed: use task=accuracy")

    waived, own_precision = {*job.skip_checks, *kernel.traits.waives}, kernel.precision(facts)
    record.warnings += problem.warnings(kernel.names) + problem.benchmark.remarks(kernel)
    record.warnings += [f"The adapter waives {check}: {reason}." for check, reason in kernel.traits.waives.items()]
    if not backend.has_nan:
        waived.add("nan_padding")
        record.warnings.append(NO_NAN)
    if interpreted:
        record.warnings.append("Interpreted, so checked but not timed.")
    if interpreted and not job.kernel.builtin:
        record.warnings += backend.toolchain.doubts({spec.dtype for spec in problem.layout.tensors.values()})
    # A reference that is no module has no say in the kernel's own weights.
    own = {} if problem.calling.module else dict(kernel.weights.unmatched)
    trained = [name for name, weight in own.items() if job.grad and weight.requires_grad]
    if doubt := problem.doubt or doubt_about(own, trained):
        leave_inconclusive(record, doubt)
    record.skip_checks = [check for check in CHECKS if check in waived]
    record.kernel_precision = list(own_precision) or None

    if job.is_trial:
        waived.update(check.name for check in TABLE if not check.is_in_hunts)
    precision = tuple(name for name in PRECISIONS if name in own_precision + job.precision)
    arithmetic = replace(arithmetic_for(problem, precision, backend.function_errors), rtol=job.rtol)
    return Terms(arithmetic, job.seed, frozenset(waived), is_timed=job.timed and not interpreted)


def baseline_of(job: Job, problem: Problem, record: Record) -> Job | None:
    """Gives the job whose kernel is timed beside this one's. A benchmark may have one for a job that names none."""
    if job.timed and not job.baseline and (usual := problem.benchmark.usual_baseline(job)):
        record.baseline = usual.name
        return replace(job, kernel=usual)
    return job.against


def _refuse_what_cannot_run(problem: Problem, kernel: Kernel, backend: Backend) -> None:
    if strangers := [name for name, _ in kernel.job.rtol if name not in ("", *problem.layout.results)]:
        raise unknown("result", strangers[0], problem.layout.results, " in rtol")
    if kernel.traits.interpreted_on_host and backend.shares_host_memory and not backend.interprets:
        raise NotImplementedError("the kernel is written for an accelerator, and this backend has no interpreter")
    if backend.immutable and (buffers := kernel.names & {*kernel.buffers, "scratch"}):
        raise NotImplementedError(f"this backend's arrays cannot be written to, so there is no {min(buffers)}")
    if backend.immutable and kernel.job.kernel.is_reference:
        raise NotImplementedError("the reference is torch code, which this backend cannot run: give kernel=")
    if problem.calling.seed not in (None, *kernel.names):
        raise NotImplementedError(f"the case's seed is {problem.calling.seed}, which the kernel does not name")
    check_fits(problem, backend)
    if problem.calling.gradients and problem.layout.windows and not problem.layout.is_zero_filled:
        raise TooBig("a pool that is mostly unused has too large a gradient: make it smaller")
