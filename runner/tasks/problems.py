"""The further steps of a job whose case is a problem of a public benchmark."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial

import torch

from runner.core.backend import Backend
from runner.core.crash_context import CrashContext
from runner.core.errors import ReferenceFault, Unavailable, first_line
from runner.core.job import Job, KernelRef
from runner.core.kernel import Kernel
from runner.core.openmp_waiting import WAITING
from runner.core.process_state import AT_IMPORT, UserState
from runner.core.record import Benchmark, Record, leave_inconclusive, to_plain, typed
from runner.inputs.problem_code import UpstreamCheck, problem_code
from runner.opspec.shape import Shape
from runner.timing.sampling import measure

MOST_NAMED = 3
NEEDS_CUDA = re.compile("CUDA_HOME|not compiled with CUDA|no NVIDIA driver|No CUDA GPUs|[Nn]inja is required")


@contextmanager
def unavailable_without_cuda(job: Job) -> Iterator[None]:
    """Solutions are written for CUDA, and build or move their tensors without asking."""
    try:
        yield
    except Exception as error:
        if job.shape.spec.problem and NEEDS_CUDA.search(str(error)):
            who = "problem" if isinstance(error, ReferenceFault) else "solution"
            raise Unavailable(f"The {who} needs CUDA, or a build tool that is missing ({first_line(error)})") from error
        raise


def with_solution(job: Job, kernel: Kernel, record: Record) -> Job:
    """The job with the weights that stay as they are, and timed beside the reference if it has no other baseline."""
    op = job.shape.spec
    if not op.problem:
        return job
    record.warnings += op.problem.notes
    if fixed := tuple(kernel.fixed_weights):
        why = "the solution lacks their names, or holds further tensors that are made from them"
        record.warnings.append(f"These weights keep their first values, as {why}: {_named(fixed)}.")
        if neutral := [name for name in fixed if kernel.fixed_weights[name]]:
            remedy = "give each the model's name, and read it in forward"
            leave_inconclusive(record, f"Forgetting {_named(neutral)} would pass, as they stay all 0 or 1: {remedy}.")
        forward = Shape(replace(job.shape.forward_shape.spec, fixed=fixed), job.shape.values)
        job = job.at(job.shape.over(forward))
    if job.timed and not job.baseline and not _is_the_reference(job):
        record.baseline = "reference"
        job = replace(job, against=replace(job, kernel=KernelRef("reference", op.reference, builtin=True)))
    return job


@contextmanager
def then_upstreams_check(
    job: Job, backend: Backend, kernel: Kernel, record: Record, context: CrashContext
) -> Iterator[None]:
    """After our own checks, even if the kernel raised in them."""
    try:
        yield
    except (NotImplementedError, Unavailable, ReferenceFault):
        raise
    except Exception:
        note = context.read()
        _upstreams_check(job, backend, kernel, record)
        context.note(**note)
        raise
    context.note(doing="in the benchmark's own check", check=None, checking=False)
    _upstreams_check(job, backend, kernel, record)


def _upstreams_check(job: Job, backend: Backend, kernel: Kernel, record: Record) -> None:
    if not record.benchmark or job.is_trial or _is_the_reference(job) or backend.immutable:
        return
    found: UpstreamCheck | None = UpstreamCheck(False)
    speedup = record.perf.speedup if record.perf and record.baseline == "reference" else None
    # For the benchmark too, a solution that raises is wrong.
    with suppress(Exception), UserState(AT_IMPORT).active(), torch.no_grad():
        found = problem_code(job.shape.spec).upstream_check(job, kernel, backend.device)
        if found and found.passed and job.timed and not speedup:
            watch = partial(backend.stopwatch, cache=job.perf.cache or backend.usual_cache)
            WAITING.spin()
            own, theirs = measure(list(map(watch, found.calls)), job.perf.seconds)
            speedup = None if own.is_busy or theirs.is_busy else theirs.median_ms / own.median_ms
    if found:
        figures = {"max_abs_err": found.max_abs_err, "max_rel_err": found.max_rel_err}
        figures |= {"upstream_passed": found.passed, "upstream_speedup": speedup if found.passed else None}
        record.benchmark = typed(Benchmark, to_plain(record.benchmark) | figures)


def _named(weights: Sequence[str]) -> str:
    return ", ".join(weights[:MOST_NAMED]) + (" and more" if len(weights) > MOST_NAMED else "")


def _is_the_reference(job: Job) -> bool:
    return job.kernel.is_reference and job.kernel.name == "reference"
