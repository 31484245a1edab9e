"""What the doctor asks of a worker."""

from runner.core.backend import Backend
from runner.core.job import Job
from runner.core.record import Record
from runner.timing.sampling import measure

# A reading may be off by this share, and by the microseconds that two events take.
TOLERANCE, SLACK_MS = 0.1, 0.005


def describe(job: Job, backend: Backend, record: Record) -> None:
    """Opening the backend has already put its facts into the record."""


def check_timer(job: Job, backend: Backend, record: Record) -> None:
    readings = []
    for call, known_ms in backend.known_durations():
        watch = (backend.profiler_stopwatch if job.perf.timer else backend.stopwatch)(call, backend.usual_cache)
        [timing] = measure([watch])
        if timing.is_busy:
            raise NotImplementedError("the machine is too busy to test the timer")
        readings.append(f"{known_ms:.3g} ms as {timing.median_ms:.3g}")
        if abs(timing.median_ms - known_ms) > TOLERANCE * known_ms + SLACK_MS:
            record.status = "fail"
    record.reason = f"{watch.timer} reads {' and '.join(readings)}"
