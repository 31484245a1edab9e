"""Puts what the checks have shown into the record."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NoReturn

from runner.checks.checker import Checker
from runner.checks.precision_hint import idle_precisions, precision_to_declare
from runner.checks.refusals import is_refusal
from runner.core.errors import InterpreterLimit, Unavailable, Undecided, describe
from runner.core.job import as_override
from runner.core.record import INCONCLUSIVE, Accuracy, Record, leave_inconclusive, typed
from runner.ops.builders.module_weights import some_names
from runner.standalone.backward_call import NoBackward


@contextmanager
def recording_findings(checker: Checker, record: Record) -> Iterator[None]:
    """Wraps the calls of a kernel. What they have shown goes into the record, even if a later one raises."""
    tally = checker.tally
    try:
        yield
    except Exception as error:
        if isinstance(error, InterpreterLimit | Undecided):
            if not tally.findings:
                raise
        else:
            _raise_as_meant(error, checker, record)
    finally:
        record.unstored.build_seconds = checker.harness.build_s
        record.warnings += checker.weak.sentences() + idle_precisions(checker)
        if checker.refusal:
            record.warnings.append(f"The kernel refused a call of half the size ({checker.refusal}).")
        record.warnings += [f"Tolerated {finding.sentence()}." for finding in tally.tolerated.values()]
        if tally.findings or (tally.calls and checker.job.task != "perf"):
            record.accuracy = typed(Accuracy, checker.summary())
    if tally.findings:
        record.status, record.reason = "fail", f"Failed {_reason(checker, record)}."
        if "random" in tally.findings and not checker.problem.benchmark.matches_weights_by_seed:
            _doubt_the_weights(checker, record)


def has_passed(checker: Checker, record: Record) -> bool:
    """Tells whether the checks have found nothing, and could have. If they could not, the job is inconclusive."""
    if not checker.findings and (doubt := checker.weak.conclude()):
        leave_inconclusive(record, doubt)
    return not checker.findings and record.status == "pass"


def _doubt_the_weights(checker: Checker, record: Record) -> None:
    """A wrong result on plain inputs may only show that the kernel's module has other weights than the reference."""
    weights = checker.harness.kernel.weights
    if weights.foreign:
        record.status, record.reason = (
            INCONCLUSIVE,
            (
                f"The results differ, but no input matches the kernel's {some_names(weights.foreign)}, which may hold "
                "other values than the reference: give the kernel as a function that names the reference's weights."
            ),
        )
    elif weights.guessed:
        pairs = some_names(f"{name} as {weight}" for name, weight in weights.guessed.items())
        record.warnings.append(f"Weights were paired by their order ({pairs}). If that is wrong, give them one name.")


def _raise_as_meant(error: Exception, checker: Checker, record: Record) -> NoReturn:
    calls = checker.tally.calls
    # Otherwise a kernel could avoid a failure by declining the values on which it is wrong.
    if calls and isinstance(error, NotImplementedError | Unavailable | ModuleNotFoundError):
        raise RuntimeError(f"the kernel declined a case that it had accepted: {error}") from error
    is_in_first_call = not calls and checker.master.context.read().get("check")
    if checker.job.is_trial and is_in_first_call and not isinstance(error, NoBackward):
        _sort_first_error(error, checker, record)
    raise error


def _sort_first_error(error: Exception, checker: Checker, record: Record) -> None:
    """Makes the error of a trial's first call a decline only if the kernel meant it as one."""
    if not is_refusal(error, checker.harness):
        if isinstance(error, NotImplementedError):
            raise RuntimeError(f"the kernel declined a call that it then accepted without poison: {error}") from error
    elif type(error) is RuntimeError:
        record.unstored.is_refusal = True
    else:
        raise NotImplementedError(describe(error)) from error


def _reason(checker: Checker, record: Record) -> str:
    """Gives the most telling finding, with what would accept it."""
    tally = checker.tally
    findings = [tally.findings[check] for check in tally.failed_checks]
    reason = min(findings, key=lambda each: (each.severity == "edge", not each.is_explained)).sentence()
    if checker.job.is_trial:
        record.unstored.call = checker.failing_call
    if record.accuracy and not checker.effort.stops_at_first and (precision := precision_to_declare(checker)):
        record.accuracy.precision_hint = list(precision)
        value = as_override(precision[0] if len(precision) == 1 else precision)
        reason += f"; lower precision explains it, so if that is meant, declare precision={value}"
        advice = checker.harness.backend.precision_advice
        reason += "".join(f" ({advice[name]})" for name in precision if name in advice)
    if tally.severity == "edge":
        reason += f"; to accept this, give tolerate=edge or skip_checks={as_override(tally.failed_checks)}"
    return reason
