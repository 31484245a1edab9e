"""The doctor's experiments. Each gives a result in one line."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

from runner.config.kernels import Catalogue
from runner.config.known import load_known, mark_known
from runner.config.matrix import Matrix
from runner.config.overrides import Assignment
from runner.config.sweep_points import make_point
from runner.core.backend import load_backend
from runner.core.checks import FAMILY_OF
from runner.core.host import BUNDLED
from runner.core.job import Job, KernelRef
from runner.core.record import NOT_RUN, RED, Record
from runner.reading.library import Library
from runner.store.run_folder import RunFolder
from runner.sweep.dispatch import Dispatch
from runner.workers.exits import exit_record
from runner.workers.pool import Pool
from runner.workers.requests import Request, WorkerExit

SMALL = {"case": "gemm", "dtype": "float32", "case.m": 8, "case.n": 128, "case.k": 16}
PADDED = {"case": "paged_decode", "dtype": "float32", "case.context_len": 37}


class PlantedFault(NamedTuple):
    shows: str
    kernel: str  # in the backend's module of faulty kernels
    keys: dict[str, Any]
    check: str  # the one that must catch it


FAULTS = (
    PlantedFault("a wrong result is caught", "wrong_result", SMALL, "random"),
    PlantedFault("an overrun is caught", "overrun", SMALL, "guard_bands"),
    PlantedFault("a read beyond a tensor is caught", "overread", SMALL, "guard_bands"),
    PlantedFault("a guard page stops such a read", "overread", SMALL | {"skip_checks": "guard_bands"}, "guard_pages"),
    PlantedFault("a read of NaN in unused slots is caught", "padding_read", PADDED, "nan_padding"),
    PlantedFault("a read of huge values there is caught", "padding_read", PADDED, "huge_padding"),
    PlantedFault("a read of a result buffer is caught", "adds_to_result", SMALL, "poisoned_output"),
    PlantedFault("a read of the last result is caught", "adds_to_last_result", SMALL, "reused_output"),
    PlantedFault("a read of torch.empty is caught", "reads_empty", SMALL, "poisoned_output"),
    PlantedFault("a changed input is caught", "changes_input", SMALL, "inputs_unchanged"),
)
# These are tried in turn on a built-in kernel that refuses its op's example.
OTHER_FIELDS: dict[str, list[dict[str, Any]]] = {
    "paged_decode": [{"case.block_size": 256}],
    "gemm": [{"case.n": 256}],
    "scaled_gemm": [{"case.format": "int8"}, {"case.format": "fp8_fnuz"}],
}
WITHOUT_BFLOAT16 = {"dtype": "float16"}


@dataclass
class Result:
    name: str
    status: Literal["ok", "FAILED", "skipped", "known"]
    detail: str
    records: list[Record] = field(default_factory=list)


class Doctor:
    def __init__(self, library: Library, backend: str, pool: Pool, folder: RunFolder) -> None:
        self._matrix, self._config = Matrix(library), Catalogue(library).backend(backend)
        self._pool, self._folder = pool, folder

    def device(self) -> Record:
        return self._in_worker("describe")

    def results(self) -> Iterator[Result]:
        yield self._timer("the timer reads a known duration")
        profiler = self._timer("so does perf.timer=profiler", **{"perf.timer": "profiler"})
        if "backend has none" not in profiler.detail:
            yield profiler
        [record] = self._run([self._faulty("right", SMALL)])
        yield _result("a right kernel passes", record.status == "pass", record.reason or "", [record])
        yield from map(self._fault_is_caught, FAULTS)
        yield from self._built_ins()
        yield self._fault_costs_one_job()  # last, in case the device does not recover

    def _timer(self, name: str, **keys: Any) -> Result:
        record = self._in_worker("check_timer", **keys)
        if record.status == "unsupported":
            return Result(name, "skipped", str(record.reason))
        return _result(name, record.status == "pass", str(record.reason), [record])

    def _fault_is_caught(self, fault: PlantedFault) -> Result:
        if fault.check == "guard_pages" and not load_backend(self._config.ref).shares_host_memory:
            return Result(fault.shows, "skipped", "only the host's memory has guard pages")
        [record] = self._run([self._faulty(fault.kernel, fault.keys)])
        if record.status == "unsupported":
            return Result(fault.shows, "skipped", str(record.reason))
        if fault.check in record.skip_checks:
            return Result(fault.shows, "skipped", " ".join(record.warnings))
        if fault.check in record.failed_checks:
            return Result(fault.shows, "ok", f"by {fault.check}")
        if FAMILY_OF[fault.check] == "bounds" and record.status == "crash":  # at a guard page, or in an interpreter
            return Result(fault.shows, "ok", "as a crash")
        found = f"the faulty kernel's status is {record.status}. {record.reason or ''}"
        return Result(fault.shows, "FAILED", found, [record])

    def _fault_costs_one_job(self) -> Result:
        jobs = [self._faulty("device_fault", SMALL | {"case.m": rows}) for rows in (7, 8)]
        records = faulted, after = [self._run([job])[0] for job in jobs]
        is_right = faulted.status == "crash" and after.status == "pass"
        detail = f"{faulted.status}, then {after.status}. {after.reason or faulted.reason or ''}"
        return _result("a device fault costs one job", is_right, detail, records)

    def _built_ins(self) -> Iterator[Result]:
        return map(self._built_in, dict.fromkeys(name for names in self._config.kernels.values() for name in names))

    def _built_in(self, kernel: str) -> Result:
        name, ops = f"kernel={kernel}", [op for op, names in self._config.kernels.items() if kernel in names]
        records = self._run([self._job({"case": op, "kernel": kernel}) for op in ops])
        for op in [record.op for record in records if record.status == "unsupported"]:
            for fields in [*OTHER_FIELDS.get(op, []), WITHOUT_BFLOAT16]:
                records += self._run([self._job({"case": op, "kernel": kernel, **fields})])
                if records[-1].status != "unsupported":
                    break
        known = load_known(BUNDLED / "library_faults.yaml")
        for record in records:
            mark_known(record, known)
        if failed := [record for record in records if record.status in RED and not record.known]:
            return Result(name, "FAILED", " ".join(f"{record.op}: {record.reason}" for record in failed), failed)
        if all(record.status in NOT_RUN for record in records):
            return Result(name, "skipped", str(records[0].reason))
        passed = [record.op for record in records if record.status == "pass"]
        ran = {record.op for record in records if record.status not in NOT_RUN}
        parts = [f"passes {', '.join(passed)}"] if passed else []
        parts += [f"the library itself fails {each.op}: {each.known_reason}" for each in records if each.known]
        parts += [f"not run on {', '.join(left)}"] if (left := [op for op in ops if op not in ran]) else []
        return Result(name, "ok" if passed else "known", "; ".join(parts))

    def _job(self, keys: dict[str, Any]) -> Job:
        keys = {"backend": self._config.ref.name, "task": "accuracy"} | keys
        return next(self._matrix.jobs_of(make_point({}, [Assignment(key, value) for key, value in keys.items()])))

    def _faulty(self, kernel: str, keys: dict[str, Any]) -> Job:
        target = f"{self._config.faulty_kernels}:{kernel}"
        return replace(self._job(keys), kernel=KernelRef(target, target))

    def _run(self, jobs: Sequence[Job]) -> list[Record]:
        records = []
        for job, record in Dispatch(self._pool, self._folder, {}).records(jobs):
            self._folder.append(job, record)
            records.append(record)
        return records

    def _in_worker(self, function: str, **keys: Any) -> Record:
        job, target = self._job(SMALL | {"task": "perf"} | keys), f"runner.doctor.in_worker:{function}"
        [(request, answer)] = self._pool.map([Request("run_function", job, details={"target": target})])
        return exit_record(request, answer, self._pool.timeout) if isinstance(answer, WorkerExit) else answer


def _result(name: str, is_right: bool, detail: str, records: list[Record]) -> Result:
    return Result(name, "ok", detail) if is_right else Result(name, "FAILED", detail, records)
