"""The exit status of a run, from its records."""

from collections.abc import Sequence

from runner.core.job import REVISION
from runner.core.record import FAILED, INCONCLUSIVE, NOT_RUN, Record

PASSED_EXIT, FAILED_EXIT, NOT_RUN_EXIT, INCONCLUSIVE_EXIT = 0, 1, 3, 4


def exit_status(records: Sequence[Record], strict: bool = False) -> int:
    statuses = [record.status for record in records if not record.known]
    if any(status in FAILED for status in statuses):
        return FAILED_EXIT
    if INCONCLUSIVE in statuses:
        return INCONCLUSIVE_EXIT
    not_run = sum(status in NOT_RUN for status in statuses)
    if not_run == len(records) or (strict and not_run) or kernels_that_never_ran(records):
        return NOT_RUN_EXIT
    return PASSED_EXIT


def kernels_that_never_ran(records: Sequence[Record]) -> list[str]:
    """Names the user's own kernels that ran in none of their jobs.

    A suite may name a kernel for each backend. If one of those ran, the others are excused where they had no device.
    """
    own = [record for record in records if _is_users_kernel(record)]
    ran = [record for record in own if record.status not in NOT_RUN]
    if any(record.kernel != record.baseline for record in ran):
        own = [record for record in own if not _lacked_its_device(record)]
    names_that_ran = {record.kernel for record in ran}
    return list(dict.fromkeys(record.kernel for record in own if record.kernel not in names_that_ran))


def _is_users_kernel(record: Record) -> bool:
    """A built-in kernel's name has no colon. A gate gives its own verdict where its earlier revision did not run."""
    if record.kernel.startswith(REVISION):
        return "min_speedup" not in record.settings
    return ":" in record.kernel or bool(record.benchmark and record.benchmark.solution)


def _lacked_its_device(record: Record) -> bool:
    return record.status == "unavailable" and not record.env.get("device")
