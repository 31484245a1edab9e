"""Runs one job in this process, and turns whatever happens into its record."""

import os
import sys
import traceback
from dataclasses import dataclass, field, replace
from importlib import import_module
from pathlib import Path

import torch

from runner.accuracy.accuracy_check import DECLINES, AccuracyCheck
from runner.accuracy.precision_hint import precision_to_declare
from runner.accuracy.timed_calls import time_and_check
from runner.core.backend import Backend, Fault, decode_fault, load_backend
from runner.core.checks import CHECKS
from runner.core.crash_context import CrashContext
from runner.core.errors import RuleBroken, Unavailable, describe, first_line
from runner.core.job import BackendRef, Job, as_override
from runner.core.kernel import Kernel
from runner.core.record import Accuracy, Perf, Record, Unstored, fail, make_record, typed
from runner.harness.kernel_files import load_baseline, load_kernel
from runner.harness.kernel_harness import KernelHarness
from runner.inputs.host_inputs import HostInputs
from runner.numerics.formats import PRECISIONS
from runner.tasks.plan import TooBig, check_fits, plan

KEPT_FREE = 0.8


@dataclass
class Executor:
    """Keeps a backend open from job to job."""

    crash_context: CrashContext = field(default_factory=CrashContext)
    _backends: dict[BackendRef, Backend] = field(default_factory=dict)
    _free_at_first: dict[Backend, int] = field(default_factory=dict)
    _settings_at_load: object = None
    _environment_at_load: dict[str, str] | None = None

    def run(self, job: Job, references: Path | None = None) -> Record:
        self.crash_context.clear()
        self._settings_at_load = self._environment_at_load = None
        self.crash_context.note(doing="while loading the kernel", loading=True)
        record = make_record(job, "pass", plan=plan(job.shape), env={"torch": str(torch.__version__)})
        try:
            self._run(job, record, references)
        except RuleBroken as error:
            fail(record, error.check, str(error))
        except BaseException as error:  # a kernel may also call sys.exit
            record.status, record.reason = self._classify(job, error)
            if record.status == "error":
                record.error_type = type(error).__name__
            record.unstored = Unstored.from_note(self.crash_context.read())
            record.unstored.too_big = isinstance(error, TooBig)
        return record

    def is_tainted(self) -> bool:
        """Whether the last kernel changed a setting or leaked device memory. Asking gives back what is cached."""
        try:
            if self._settings_at_load not in (None, _process_settings()):
                return True
            return any(backend.free_memory() < KEPT_FREE * free for backend, free in self._free_at_first.items())
        except Exception:  # the device has faulted
            return True

    @property
    def has_changed_environment(self) -> bool:
        return self._environment_at_load not in (None, dict(os.environ))

    def why_unavailable(self, job: Job) -> str | None:
        try:
            self.load(job)
        except Exception as error:
            return self._classify(job, error)[1]
        return None

    def open(self, ref: BackendRef) -> Backend:
        if ref not in self._backends:
            backend = load_backend(ref)
            backend.open()
            self._backends[ref] = backend
            if backend.device != "cpu":
                self._free_at_first[backend] = backend.free_memory()
        return self._backends[ref]

    def load(self, job: Job) -> tuple[Backend, Kernel]:
        backend, kernel = self.open(job.backend), load_kernel(job)
        if _is_interpreted(job, backend, kernel):
            backend.start_interpreter()
        kernel.check_available(job, backend.describe())
        return backend, kernel

    def _run(self, job: Job, record: Record, references: Path | None) -> None:
        if job.task == "plan":
            load_kernel(job).check_accepts(job, None)
            record.status, record.reason = "planned", "The kernel accepts this case; nothing was run."
            return
        facts = self.open(job.backend).describe()
        record.env |= facts
        if job.driver:
            module, _, name = job.driver.partition(":")
            getattr(import_module(module), name)(job, self.open(job.backend), record)
            return
        backend, kernel = self.load(job)
        self.crash_context.note(loading=False)
        self._settings_at_load, self._environment_at_load = _process_settings(), dict(os.environ)
        kernel.check_accepts(job, facts)
        if backend.immutable and (buffers := kernel.names & {"out", "scratch"}):
            raise NotImplementedError(f"this backend's arrays cannot be written to, so there is no {min(buffers)}")
        check_fits(job.shape, backend)
        if waived := kernel.traits.waives:
            record.warnings += [f"The adapter waives {check}: {reason}." for check, reason in waived.items()]
            job = replace(job, skip_checks=tuple(check for check in CHECKS if check in (*waived, *job.skip_checks)))
            record.skip_checks = list(job.skip_checks)
        if own := kernel.precision(job, facts):
            record.kernel_precision = list(own)
            job = replace(job, precision=tuple(name for name in PRECISIONS if name in own + job.precision))
        if _is_interpreted(job, backend, kernel):
            if job.task == "perf":
                raise NotImplementedError("the kernel runs interpreted here, so it is not timed: use task=accuracy")
            record.warnings += ["Interpreted, so checked but not timed."]
            record.warnings += [] if job.kernel.builtin else backend.interpreter_warnings(job.shape)
            job = replace(job, task="accuracy")
        host_inputs = HostInputs(job, backend.reference_device, self.crash_context, references)
        self._examine(AccuracyCheck(KernelHarness(host_inputs, backend, kernel, job)), record)

    def _examine(self, accuracy: AccuracyCheck, record: Record) -> None:
        job = accuracy.job
        torch.manual_seed(job.seed % 2**63)
        try:
            accuracy.run(brief=job.task == "perf")
            if job.timed and not accuracy.findings:
                self._time(accuracy, record)
        except (*DECLINES, Unavailable, ModuleNotFoundError) as error:
            if job.is_trial and isinstance(error, DECLINES) and self.crash_context.read().get("check"):
                raise NotImplementedError(describe(error)) from error
            # Bowing out on some values of a shape is no way to pass, or to shed what was found.
            if accuracy.calls and not isinstance(error, ValueError | AssertionError):
                raise RuntimeError(f"the kernel declined a case that it had accepted: {error}") from error
            raise
        finally:
            if accuracy.findings or (accuracy.calls and job.task != "perf"):
                record.accuracy = typed(Accuracy, accuracy.summary())
        if accuracy.findings:
            reason = accuracy.findings[accuracy.failed_checks[0]].sentence()
            if job.is_trial:
                record.unstored.call = accuracy.failing_call
            elif record.accuracy and (precision := precision_to_declare(accuracy)):
                record.accuracy.precision_hint = list(precision)
                value = as_override(precision[0] if len(precision) == 1 else precision)
                reason += f"; lower precision explains it, so if that is meant, declare precision={value}"
            record.status, record.reason = "fail", f"Failed {reason}."

    def _time(self, accuracy: AccuracyCheck, record: Record) -> None:
        job, baseline = accuracy.job, None
        if job.against:
            self.crash_context.note(doing="while loading the baseline", beside_baseline=True)
            baseline = load_baseline(job)
            if _is_interpreted(job.against, accuracy.harness.backend, baseline):
                baseline = None
        perf = time_and_check(accuracy, baseline, record.warnings)
        if not accuracy.findings:
            record.perf = typed(Perf, perf)

    def _classify(self, job: Job, error: BaseException) -> tuple[str, str]:
        if isinstance(error, Unavailable):
            return "unavailable", f"{first_line(error)}."
        if isinstance(error, NotImplementedError):
            return "unsupported", _sentence(first_line(error) or "the kernel does not support this case")
        if isinstance(error, ModuleNotFoundError) and error.name:
            return "unavailable", f"The kernel needs the module {error.name}, which is not installed."
        traceback.print_exception(error, file=sys.stderr)
        fault = decode_fault(job.backend, str(error)) or _host_fault(error)
        return fault.status, f"{fault.meaning}, {self.crash_context.read().get('doing', 'in the worker')}."


def _process_settings() -> object:
    """Those that would change what a later job computes."""
    modes = torch.get_default_dtype(), torch.is_grad_enabled(), torch.are_deterministic_algorithms_enabled()
    try:
        precision = torch.get_float32_matmul_precision()
    except RuntimeError:  # once it has been set through torch's newer interface
        precision = "mixed"
    return os.getcwd(), modes, precision, [(stream, stream.closed) for stream in (sys.stdout, sys.stderr)]


def _is_interpreted(job: Job, backend: Backend, kernel: Kernel) -> bool:
    return job.interpret or (kernel.traits.interpreted_on_host and backend.interprets)


def _host_fault(error: BaseException) -> Fault:
    exhausted = type(error).__name__.endswith("MemoryError") or "can't allocate memory" in str(error)
    return Fault("oom", f"Out of memory ({describe(error)})") if exhausted else Fault("error", describe(error))


def _sentence(text: str) -> str:
    capital = text.split(" ")[0] in ("the", "a", "it", "this", "only", "no")
    return f"{text[0].upper() + text[1:] if capital else text}."
