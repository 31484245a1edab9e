"""Runs one job in this process, and turns whatever happens into its record."""

import sys
import traceback
from dataclasses import dataclass, field
from typing import Any

import torch

from runner.accuracy.black_box import BlackBox
from runner.accuracy.examination import Examination
from runner.accuracy.precision_hint import precision_to_declare
from runner.accuracy.rig import Rig
from runner.accuracy.samples import Master
from runner.accuracy.timed_calls import time_and_check
from runner.adapter import Backend, Fault, Kernel, decode_fault, load_backend
from runner.errors import RuleBroken, Unavailable, describe, first_line
from runner.job import BackendRef, Job, as_override
from runner.kernel_files import load_kernel
from runner.record import Record, make_record
from runner.tasks.plan import check_fits, plan
from runner.timing.sampling import Timing


@dataclass
class Executor:
    """Keeps a backend open from job to job."""

    black_box: BlackBox = field(default_factory=BlackBox)
    _backends: dict[BackendRef, Backend] = field(default_factory=dict)
    _described: dict[BackendRef, dict[str, Any]] = field(default_factory=dict)

    def run(self, job: Job) -> Record:
        self.black_box.clear()
        self.black_box.note(doing="while loading the kernel")
        record = make_record(job, "pass", plan=plan(job.shape), env={"torch": str(torch.__version__)})
        try:
            self._run(job, record)
        except BaseException as error:  # a kernel may also call sys.exit
            record["status"], record["reason"] = self._classify(job, error)
        return record

    def why_unavailable(self, job: Job) -> str | None:
        try:
            backend = self._open(job.backend)
            load_kernel(job).check_available(backend, job.options)
        except Exception as error:
            return self._classify(job, error)[1]
        return None

    def _open(self, ref: BackendRef) -> Backend:
        if ref not in self._backends:
            self._backends[ref] = load_backend(ref)
        if ref not in self._described:
            self._backends[ref].open()
            self._described[ref] = self._backends[ref].describe()
        return self._backends[ref]

    def _run(self, job: Job, record: Record) -> None:
        if job.task == "plan":
            load_kernel(job).check_accepts(job.shape, job.options)
            record.update(status="planned", reason="The kernel accepts this case; nothing was run.")
            return
        backend = self._open(job.backend)
        record["env"] |= self._described[job.backend]
        kernel = load_kernel(job)
        kernel.check_available(backend, job.options)
        kernel.check_accepts(job.shape, job.options)
        check_fits(job.shape, backend)
        self._examine(job, backend, kernel, record)

    def _examine(self, job: Job, backend: Backend, kernel: Kernel, record: Record) -> None:
        torch.manual_seed(job.seed % 2**63)
        examination = Examination(Rig(Master(job, backend.reference_device, self.black_box), backend, kernel))
        try:
            examination.run(brief=job.task == "perf")
            if job.timed and not examination.findings:
                timing = time_and_check(examination)
                if not examination.findings:
                    record["perf"] = _perf(job, backend, timing)
        except NotImplementedError as error:
            # Declining some values of a shape is no way to pass, or to shed what was found.
            if examination.calls:
                raise RuntimeError(f"the kernel declined a case that it had accepted: {error}") from error
            raise
        finally:
            if examination.findings or (examination.calls and job.task != "perf"):
                record["accuracy"] = examination.summary()
        if examination.findings:
            reason = examination.findings[examination.failed_checks[0]].sentence()
            if precision := precision_to_declare(examination):
                record["accuracy"]["precision_hint"] = list(precision)
                value = as_override(precision[0] if len(precision) == 1 else precision)
                reason += f"; lower precision explains it, so if that is meant, declare precision={value}"
            record.update(status="fail", reason=f"Failed {reason}.")

    def _classify(self, job: Job, error: BaseException) -> tuple[str, str]:
        if isinstance(error, Unavailable):
            return "unavailable", f"{first_line(error)}."
        if isinstance(error, RuleBroken):
            return "fail", _sentence(str(error))
        if isinstance(error, NotImplementedError):
            return "unsupported", _sentence(first_line(error) or "the kernel does not support this case")
        if isinstance(error, ModuleNotFoundError) and error.name:
            return "unavailable", f"The kernel needs the module {error.name}, which is not installed."
        traceback.print_exception(error, file=sys.stderr)
        fault = decode_fault(job.backend, str(error)) or _host_fault(error)
        return fault.status, f"{fault.meaning}, {self.black_box.read().get('doing', 'in the worker')}."


def _host_fault(error: BaseException) -> Fault:
    exhausted = isinstance(error, MemoryError | torch.cuda.OutOfMemoryError) or "can't allocate memory" in str(error)
    return Fault("oom", f"Out of memory ({describe(error)})") if exhausted else Fault("error", describe(error))


def _sentence(text: str) -> str:
    capital = text.split(" ")[0] in ("the", "a", "it", "this", "only", "no")
    return f"{text[0].upper() + text[1:] if capital else text}."


def _perf(job: Job, backend: Backend, timing: Timing) -> dict[str, Any]:
    median = timing.median_ms
    return {
        "median_ms": median,
        "samples_ms": timing.samples_ms,
        "calls_per_sample": timing.calls_per_sample,
        "tflops": job.shape.flops() / median / 1e9 if median else None,
        "gb_per_s": job.shape.bytes_moved() / median / 1e6 if median else None,
        "timer": backend.timer,
    }
