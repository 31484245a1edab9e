"""The verdict of min_speedup= on a kernel that is right."""

from runner.core.job import Job
from runner.core.record import Record, fail


def apply_gate(job: Job, record: Record) -> None:
    if not job.min_speedup or record.status != "pass" or job.baseline in (None, job.kernel.name):
        return
    perf, asked = record.perf, f"min_speedup={job.min_speedup:g}"
    if not perf or not perf.gate:
        why = f"the baseline {job.baseline} was not timed beside it" if perf else "the kernel was not timed"
        record.warnings.append(f"{asked} was not tested, as {why}.")
        return
    for which, each in (("speed-up", perf), ("backward pass's speed-up", perf.backward)):
        if each and each.speedup_interval and each.gate != "met":
            low, high = each.speedup_interval
            found = f"the {which} over {job.baseline} is {each.speedup:.3f}× ({low:.3f} to {high:.3f})"
            if each.gate == "undecided":
                record.warnings.append(f"{asked} is undecided: {found}. A larger perf.seconds samples for longer.")
            elif not record.failed_checks:
                fail(record, "speed", f"{found}, below {asked}")
                record.perf = perf
