"""The steps of a job after its kernel has loaded."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import torch

from runner.accuracy.accuracy_check import AccuracyCheck
from runner.accuracy.precision_hint import precision_to_declare
from runner.accuracy.refusals import is_refusal
from runner.accuracy.schedule import run_checks
from runner.accuracy.timed_calls import time_and_check
from runner.core.backend import Backend
from runner.core.backward_call import NoBackward
from runner.core.checks import CHECKS
from runner.core.errors import Unavailable, describe
from runner.core.job import Job, as_override
from runner.core.kernel import Kernel
from runner.core.record import Accuracy, Perf, Record, leave_inconclusive, typed
from runner.harness.kernel_files import load_baseline
from runner.numerics.formats import PRECISIONS
from runner.tasks.plan import TooBig, check_fits
from runner.tasks.problems import with_solution


def is_interpreted(job: Job, backend: Backend, kernel: Kernel) -> bool:
    return job.interpret or (kernel.traits.interpreted_on_host and backend.interprets)


def admit(job: Job, backend: Backend, kernel: Kernel, record: Record) -> Job:
    """Refuse a job that cannot run. Gives the job as it will run, with what its kernel waives and computes in."""
    facts, interpreted = backend.describe(), is_interpreted(job, backend, kernel)
    kernel.check_accepts(job, facts)
    if backend.immutable and (buffers := kernel.names & {*kernel.buffers, "scratch"}):
        raise NotImplementedError(f"this backend's arrays cannot be written to, so there is no {min(buffers)}")
    if backend.immutable and job.kernel.is_reference:
        raise NotImplementedError("the reference is torch code, which this backend cannot run: give kernel=")
    check_fits(job.shape, backend)
    if job.grad and job.shape.windows():
        raise TooBig("a pool that is mostly unused has too large a gradient: lower num_blocks")
    if job.shape.spec.observed and not job.shape.spec.problem:
        record.warnings += _argument_warnings(job, kernel)
    if interpreted and job.task == "perf":
        raise NotImplementedError("the kernel runs interpreted here, so it is not timed: use task=accuracy")
    waived, own_precision = dict(kernel.traits.waives), kernel.precision(job, facts)
    record.warnings += [f"The adapter waives {check}: {reason}." for check, reason in waived.items()]
    if not backend.has_nan:
        waived["nan_padding"] = "This device turns NaN into 0, so unused memory holds huge numbers in place of NaN."
        record.warnings.append(waived["nan_padding"])
    if interpreted:
        record.warnings += ["Interpreted, so checked but not timed."]
        record.warnings += [] if job.kernel.builtin else backend.interpreter_warnings(job.shape)
    record.skip_checks = [check for check in CHECKS if check in (*waived, *job.skip_checks)]
    record.kernel_precision = list(own_precision) or None
    return replace(
        with_solution(job, kernel, record),
        task="accuracy" if interpreted else job.task,
        skip_checks=tuple(record.skip_checks),
        precision=tuple(name for name in PRECISIONS if name in own_precision + job.precision),
        function_errors=backend.function_errors,
    )


def _argument_warnings(job: Job, kernel: Kernel) -> list[str]:
    shape, observed = job.shape, job.shape.spec.observed
    assert observed is not None
    # A kernel can read sizes from its tensors.
    fields = {
        name: shape.spec.fields[name] for name in observed.order if name in shape.settings().keys() & shape.values
    }
    settings = [name for name, field in fields.items() if not (field.hunt or field.conventions)]
    if shape.spec.is_bundled:  # its options are off by default
        settings = [name for name in settings if shape[name] and isinstance(shape[name], float)]
    return [
        *(f"The reference takes {name}, but the kernel does not." for name in settings if name not in kernel.names),
        *(
            f"The reference changes {name}. If a kernel must do so too, list it under updates."
            for name in observed.clobbers
        ),
    ]


def check(accuracy: AccuracyCheck, record: Record) -> None:
    torch.manual_seed(accuracy.job.seed % 2**63)
    run_checks(accuracy, brief=accuracy.job.task == "perf" or accuracy.job.hurry_after == 0)
    if not accuracy.findings and (doubt := accuracy.weak.conclude()):
        leave_inconclusive(record, doubt)


def time(accuracy: AccuracyCheck, record: Record) -> None:
    """Only a kernel that has passed is timed."""
    job, baseline = accuracy.job, None
    if not job.timed or accuracy.findings or record.status != "pass":
        return
    if job.against:
        accuracy.host.context.note(doing="while loading the baseline", beside_baseline=True, checking=False)
        baseline = load_baseline(job)
        if is_interpreted(job.against, accuracy.harness.backend, baseline):
            baseline = None
    perf = time_and_check(accuracy, baseline, record)
    if not accuracy.findings:
        record.perf = typed(Perf, perf)


@contextmanager
def keeping_findings(accuracy: AccuracyCheck, record: Record) -> Iterator[None]:
    """What the calls have shown goes into the record, even if a later call raises."""
    job = accuracy.job
    try:
        yield
    except Exception as error:
        if isinstance(error, NoBackward) and not accuracy.calls:
            raise
        # Otherwise a kernel could avoid a failure by declining the values on which it is wrong.
        if accuracy.calls and isinstance(error, NotImplementedError | Unavailable | ModuleNotFoundError):
            raise RuntimeError(f"the kernel declined a case that it had accepted: {error}") from error
        if job.is_trial and not accuracy.calls and accuracy.host.context.read().get("check"):
            _sort_first_error(error, accuracy, record)
        raise
    finally:
        record.unstored.build_seconds = accuracy.harness.build_s
        record.warnings += accuracy.weak.sentences()
        if accuracy.refusal:
            record.warnings.append(f"The kernel refused a call of half the size ({accuracy.refusal}).")
        record.warnings += [f"Tolerated {finding.sentence()}." for finding in accuracy.tolerated.values()]
        if accuracy.findings or (accuracy.calls and job.task != "perf"):
            record.accuracy = typed(Accuracy, accuracy.summary())


def _sort_first_error(error: Exception, accuracy: AccuracyCheck, record: Record) -> None:
    """In a hunt's trial, makes the error of the first call a decline only if the kernel meant it as one."""
    if not is_refusal(error, accuracy.harness):
        if isinstance(error, NotImplementedError):
            raise RuntimeError(f"the kernel declined a call that it then accepted without poison: {error}") from error
    elif type(error) is RuntimeError:
        record.unstored.is_refusal = True
    else:
        raise NotImplementedError(describe(error)) from error


def record_verdict(accuracy: AccuracyCheck, record: Record) -> None:
    if not accuracy.findings:
        return
    findings = [accuracy.findings[check] for check in accuracy.failed_checks]
    reason = min(findings, key=lambda each: (each.severity == "edge", not each.is_explained)).sentence()
    if accuracy.job.is_trial:
        record.unstored.call = accuracy.failing_call
    elif record.accuracy and not accuracy.job.fail_fast and (precision := precision_to_declare(accuracy)):
        record.accuracy.precision_hint = list(precision)
        value = as_override(precision[0] if len(precision) == 1 else precision)
        reason += f"; lower precision explains it, so if that is meant, declare precision={value}"
        reason += "".join(
            f" ({advice})" for name in precision if (advice := accuracy.harness.backend.precision_advice.get(name))
        )
    if accuracy.severity == "edge":
        reason += f"; to accept this, give tolerate=edge or skip_checks={as_override(accuracy.failed_checks)}"
    record.status, record.reason = "fail", f"Failed {reason}."
