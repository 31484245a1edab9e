"""Runs one job in this process: load, admit, check, time, record."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from pkgutil import resolve_name
from time import monotonic

import torch

from runner.accuracy.accuracy_check import AccuracyCheck
from runner.core.backend import Backend, load_backend
from runner.core.backward_call import NoBackward
from runner.core.crash_context import CrashContext
from runner.core.errors import Unavailable
from runner.core.host import free_host_memory
from runner.core.job import BackendRef, Job
from runner.core.kernel import Kernel
from runner.core.record import Record, make_record
from runner.harness import conduct
from runner.harness.kernel_files import load_kernel
from runner.harness.kernel_harness import KernelHarness
from runner.inputs.host_inputs import HostInputs, blaming_the_reference
from runner.inputs.observation import observed
from runner.inputs.problem_code import problem_code
from runner.numerics.tiles import tiles_within
from runner.opspec.windowed_shape import windowed
from runner.tasks import problems, steps
from runner.tasks.exceptions import record_exception
from runner.tasks.plan import TooBig, check_fits, checking_devices, host_bytes, plan

KEPT_FREE = 0.8
MOST_BYTES_IN_HUNT = 2**28


@dataclass
class Executor:
    """Keeps a backend open from job to job."""

    crash_context: CrashContext = field(default_factory=CrashContext)
    open_failed: bool = False
    _backends: dict[BackendRef, Backend] = field(default_factory=dict)
    _free_at_first: dict[Backend, int] = field(default_factory=dict)
    _lasting_at_load: object = None

    def run(self, job: Job, references: Path | None = None) -> Record:
        with self._recording(job) as record, _broken_rules_first(job), problems.unavailable_without_cuda(job):
            record.plan = None if job.shape.spec.problem else plan(job.shape)
            if job.task != "plan":
                record.env |= self.open(job.backend).describe()
            job = self.observed(job)
            record.plan = plan(job.shape)
            if job.task == "plan":
                load_kernel(job).check_accepts(job, None)
                record.status, record.reason = "planned", "The kernel accepts this case; nothing was run."
                return record
            backend, kernel = self.load(job)
            job = steps.admit(job, backend, kernel, record)
            devices = checking_devices(job.shape, backend)
            host = HostInputs(job, self.crash_context, devices, references)
            accuracy = AccuracyCheck(KernelHarness(host, backend, kernel, job))
            upstream = problems.then_upstreams_check(job, backend, kernel, record, self.crash_context)
            with upstream, tiles_within(devices.spare_bytes):
                with steps.keeping_findings(accuracy, record):
                    steps.check(accuracy, record)
                    steps.time(accuracy, record)
                steps.record_verdict(accuracy, record)
            if backend.device != "cpu":  # with the flags as the kernel has set them
                record.env |= accuracy.harness.run(backend.describe)
        return record

    def run_function(self, job: Job, target: str) -> Record:
        """For work that is no op of ours. `target` is a module:function that takes the job, backend and record."""
        with self._recording(job) as record:
            record.env |= self.open(job.backend).describe()
            self.crash_context.note(doing="in the workload", loading=False)
            resolve_name(target)(job, self.open(job.backend), record)
        return record

    def why_unavailable(self, job: Job) -> str | None:
        with self._recording(job) as record, problems.unavailable_without_cuda(job):
            self.load(self.observed(job) if job.shape.spec.problem else job)
        return record.reason

    def observed(self, job: Job) -> Job:
        """The job with its gradients, and with its results and FLOPs if only a run of its reference shows them."""
        shape = job.shape
        if shape.spec.observed or shape.gradients:
            return job
        if job.is_trial and not job.grad:
            shape = windowed(shape)
        if not shape.spec.reference:
            return job.at(observed(shape, job.seed, job.grad)) if job.grad or shape is not job.shape else job
        if job.interpret:  # before the reference's file can import a kernel
            load_backend(job.backend).start_interpreter()
        if shape.spec.problem:
            if job.task != "plan":
                self.open(job.backend)
            conduct.first_functions()
            with blaming_the_reference(self.crash_context, "while loading the problem"):
                shape = problem_code(shape.spec).completed(shape, job.seed)
        if job.task != "plan":
            check_fits(shape, self.open(job.backend))
        limit = MOST_BYTES_IN_HUNT + host_bytes(shape, False) if job.is_trial else free_host_memory() // 2
        try:
            with blaming_the_reference(self.crash_context, "while running the reference"):
                job = job.at(observed(shape, job.seed, job.grad, job.task == "plan", limit))
        except NoBackward:
            raise
        except (MemoryError, RuntimeError) as error:
            raise TooBig(f"the reference needs more than {limit / 2**30:.1f} GiB of memory at this shape") from error
        self.crash_context.note(doing="while loading the kernel", checking=False)
        return job

    def open(self, ref: BackendRef) -> Backend:
        if ref not in self._backends:
            backend = load_backend(ref)
            self.open_failed = True
            backend.open()
            self.open_failed = False
            self._backends[ref] = backend
            if backend.device != "cpu":
                self._free_at_first[backend] = backend.free_memory()
        return self._backends[ref]

    @property
    def holds_device(self) -> bool:
        return bool(self._backends)

    def load(self, job: Job) -> tuple[Backend, Kernel]:
        backend, kernel = self.open(job.backend), load_kernel(job)
        if steps.is_interpreted(job, backend, kernel):
            backend.start_interpreter()
        kernel.check_available(job, backend.describe())
        self.crash_context.note(loading=False)
        self._lasting_at_load = _lasting_state()
        return backend, kernel

    def is_tainted(self) -> bool:
        """Whether the last kernel left a lasting change or leaked device memory. Asking gives back what is cached."""
        try:
            if self._lasting_at_load not in (None, _lasting_state()):
                return True
            return any(backend.free_memory() < KEPT_FREE * free for backend, free in self._free_at_first.items())
        except Exception:  # the device has faulted
            return True

    @contextmanager
    def _recording(self, job: Job) -> Iterator[Record]:
        """A record that starts as a pass. Any exception becomes its status and reason."""
        self.crash_context.clear()
        self._lasting_at_load = None
        self.crash_context.note(doing="while loading the kernel", loading=True)
        record, start = make_record(job, "pass", env={"torch": str(torch.__version__)}), monotonic()
        try:
            yield record
        except BaseException as error:  # a kernel may also call sys.exit
            record_exception(job, record, error, self.crash_context.read())
        record.seconds = monotonic() - start


@contextmanager
def _broken_rules_first(job: Job) -> Iterator[None]:
    """A fault that an adapter can tell from the shape alone is a failure, even where the kernel cannot run."""
    try:
        yield
    except Unavailable:
        if job.kernel.builtin and not job.kernel.is_reference:
            with suppress(NotImplementedError, Unavailable, ImportError):
                load_kernel(job).check_limits(job, None)
        raise


def _lasting_state() -> object:
    """What a kernel may change, and `UserState` cannot put back."""
    modes = (
        torch.is_inference_mode_enabled(),
        torch._C._len_torch_function_stack(),
        torch._C._len_torch_dispatch_stack(),
    )
    return modes, [(stream, stream.closed) for stream in (sys.stdout, sys.stderr)]
