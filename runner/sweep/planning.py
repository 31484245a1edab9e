"""Plans many jobs with one request, as a plan takes less time than a message to a worker."""

from collections.abc import Generator, Iterator, Sequence

from runner.core.job import Job
from runner.core.record import FAILED, Record
from runner.workers.pool import Pool
from runner.workers.requests import Request

JOBS_IN_A_REQUEST = 256


def planned_together(jobs: Sequence[Job], pool: Pool) -> Generator[tuple[Job, Record], None, list[Job]]:
    """Returns the jobs that are left. One that went wrong is among them, so that it gets its own log and worker."""
    done: set[int] = set()
    for request, records in pool.map(_requests(jobs)):
        if isinstance(records, list):
            assert request.details
            loaded = pool.loaded.pop(request.job.id, set())
            for job, record in zip((request.job, *request.details["others"]), records, strict=False):
                if record.status not in FAILED:
                    done.add(job.position)
                    pool.loaded[job.id] = loaded
                    yield job, record
    return [job for job in jobs if job.position not in done]


def _requests(jobs: Sequence[Job]) -> Iterator[Request]:
    groups: dict[object, list[Job]] = {}
    for job in (job for job in jobs if job.task == "plan"):
        affinity = Request("plan", job).affinity
        groups.setdefault(affinity, []).append(job)
        if len(groups[affinity]) == JOBS_IN_A_REQUEST:
            first, *others = groups.pop(affinity)
            yield Request("plan", first, details={"others": others})
