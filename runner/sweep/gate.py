"""The verdict of min_speedup=. A job passes only if its time was compared with the baseline's, and met the limit."""

from runner.core.job import REVISION, Job
from runner.core.record import INCONCLUSIVE, NOT_RUN, Perf, Record, fail, leave_inconclusive


def apply_gate(job: Job, record: Record, baseline_status: str | None) -> None:
    """Call it once the roofline has said whether the time is suspect."""
    if not job.min_speedup or job.baseline in (None, job.kernel.name):
        return
    asked = f"min_speedup={job.min_speedup:g}"
    is_revision = bool(job.against and job.against.kernel.revision)
    if record.status in NOT_RUN and is_revision and baseline_status == "pass":
        record.status = INCONCLUSIVE
        record.reason = (
            f"{asked} was not tested: {job.baseline} passes here, but the kernel did not run. {record.reason}"
        )
    if record.status != "pass":
        return
    if record.perf is None:
        leave_inconclusive(
            record, f"{asked} was not tested, as an interpreted kernel is not timed: run it on a device."
        )
        return
    passes = {"speed-up": record.perf}
    if record.perf.backward:
        passes["backward pass's speed-up"] = record.perf.backward
    doubts = []
    for name, perf in passes.items():
        if obstacle := _obstacle(job, perf, baseline_status):
            perf.gate = None
            doubts.append(f"{asked} was not tested, as {obstacle}.")
            continue
        assert perf.speedup and perf.speedup_interval
        low, high = perf.speedup_interval
        found = f"the {name} over {job.baseline} is {perf.speedup:.3f}× ({low:.3f} to {high:.3f})"
        if perf.gate != "met" and baseline_status == "fail":
            doubts.append(f"{asked} is not met: {found}. But that revision is wrong here, and may have skipped work.")
        elif perf.gate == "missed":
            timed = record.perf
            fail(record, "speed", f"{found}, below {asked}")
            record.perf = timed
            return
        elif perf.gate == "undecided":
            sentence = f"{asked} is undecided: {found}. A larger perf.seconds samples for longer."
            (record.warnings if perf.speedup >= job.min_speedup else doubts).append(sentence)
    if doubts:
        leave_inconclusive(record, doubts[0])


def _obstacle(job: Job, perf: Perf, baseline_status: str | None) -> str | None:
    """Says why this time cannot be held against the baseline's, and what would change that."""
    if perf.busy or (perf.baseline_ms and not perf.speedup):
        return "its threads waited for cores that other processes had: use a quieter machine, or fewer threads"
    if perf.suspect:
        return "the time beats the device's peaks: time all of the work, or correct the peaks"
    if perf.gate:
        return None
    if baseline_status in ("error", "unavailable") and str(job.baseline).startswith(REVISION) and not job.build:
        return f"the job of the baseline {job.baseline} is {baseline_status}: if it has to be built, give build=COMMAND"
    if baseline_status != "pass":
        return f"the job of the baseline {job.baseline} is {baseline_status}: mend that, or choose another baseline"
    return f"the baseline {job.baseline} could not be timed beside it: choose another baseline"
