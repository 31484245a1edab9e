"""Runs jobs in this process. `Executor.run` is the whole path of one."""

import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from pkgutil import resolve_name
from time import monotonic

import torch

from runner.checks.checker import Checker
from runner.checks.schedule import run_checks
from runner.core.backend import Backend, decode_fault, load_backend, toolchain_of
from runner.core.crash_context import CrashContext
from runner.core.errors import Unavailable
from runner.core.host import free_host_memory
from runner.core.job import BackendRef, Job
from runner.core.kernel import Kernel
from runner.core.record import Record, make_record
from runner.execution.admission import admit, baseline_of
from runner.execution.compile_step import compile_for_chip
from runner.execution.exceptions import record_exception
from runner.execution.launches import watching_launches
from runner.execution.partner import Partner, Pipes
from runner.execution.plan import check_fits, checking_devices, declared_plan, host_bytes, plan
from runner.execution.timing_step import time_kernel
from runner.execution.verdict import has_passed, recording_findings
from runner.harness.blame import blaming_the_reference
from runner.harness.kernel_files import adapter_of, kernel_of, load_kernel
from runner.harness.kernel_harness import KernelHarness
from runner.harness.master_inputs import MasterInputs
from runner.harness.revision_modules import reference_beside
from runner.numerics.tiles import tiles_within
from runner.ops.build import build
from runner.ops.problem import BuildContext, Problem
from runner.opspec.outline import Outline, outline_of

# A kernel has leaked if less than this share of the device's first free memory is left after its job.
KEPT_FREE = 0.8
# What a reference may allocate at one of a hunt's shapes, beyond its tensors.
# Otherwise it may take half of what is free.
MOST_BYTES_IN_HUNT = 2**28


@dataclass
class Executor:
    """Keeps a backend open from job to job."""

    crash_context: CrashContext = field(default_factory=CrashContext)
    open_failed: bool = False
    _backends: dict[BackendRef, Backend] = field(default_factory=dict)
    _free_at_first: dict[Backend, int] = field(default_factory=dict)
    _lasting_at_load: object = None

    def run(self, job: Job, shared_answers: Path | None = None, pipes: Pipes | None = None) -> Record:
        """Takes a job from its shape to its record. Any exception on the way becomes the record's status."""
        if job.task == "plan":
            return self.plan(job)
        with self._recording(job) as record, _broken_rules_first(job):
            record.plan = declared_plan(job.shape)
            backend = self.open(job.backend)
            record.env |= backend.describe()

            problem = self.build(job)  # tensors, costs, probes and a reference, whatever kind the op is
            record.plan = plan(problem.layout, problem.cost)
            problem, kernel = self.load(job, problem)
            terms = admit(problem, kernel, backend, record)  # waivers and precision, or a refusal
            baseline = baseline_of(job, problem, record)

            devices = checking_devices(problem, backend)
            master = MasterInputs(problem, terms, self.crash_context, devices, shared_answers)
            checker = Checker(KernelHarness(master, backend, kernel, terms.precision))
            scoring = problem.benchmark.scoring(job, backend, kernel, record, self.crash_context)
            launches = watching_launches(checker.harness.toolchain, job, record, self.crash_context)
            with launches, scoring, tiles_within(devices.spare_bytes), recording_findings(checker, record):
                torch.manual_seed(job.seed % 2**63)
                run_checks(checker)  # for each call: draw, call between guards, judge, and explain if wrong
                if has_passed(checker, record) and terms.is_timed:
                    with closing(Partner(pipes)) if pipes else nullcontext() as partner:
                        time_kernel(checker, baseline, record, partner)
            if backend.device != "cpu":  # with the flags as the kernel has set them
                record.env |= checker.harness.run(backend.describe)
        return record

    def plan(self, job: Job) -> Record:
        """Goes as far as it can without a device, and without data."""
        with self._recording(job) as record, _broken_rules_first(job):
            record.plan = declared_plan(job.shape)
            problem = self.build(job)
            record.plan = plan(problem.layout, problem.cost)
            kernel = load_kernel(job, problem, adapter_of(job, problem))
            kernel.check_accepts(None)
            if job.chip:
                self.crash_context.note(loading=False)
                compile_for_chip(problem, kernel, record, self.crash_context)
            if record.status == "pass":
                did = f"compiles for the {job.chip.name}, and fits it" if job.chip else "accepts this case"
                record.status, record.reason = "planned", f"The kernel {did}; nothing was run."
        return record

    def run_function(self, job: Job, target: str) -> Record:
        """Runs work that is no op of ours. `target` is a module:function that takes the job, backend and record."""
        with self._recording(job) as record:
            record.env |= self.open(job.backend).describe()
            self.crash_context.note(doing="in the workload", loading=False)
            resolve_name(target)(job, self.open(job.backend), record)
        return record

    def why_unavailable(self, job: Job) -> str | None:
        """Loads the kernel, and says what keeps it from running here."""
        with self._recording(job) as record:
            self.open(job.backend)
            if job.shape.op.code.has_kernels_to_inspect:
                self._start(load_kernel(job, outline_of(job.shape)))
            else:
                self.load(job, self.build(job))
        return record.reason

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

    def build(self, job: Job, fixed_weights: tuple[str, ...] = (), has_steady_weights: bool = False) -> Problem:
        toolchain_of(job)  # it starts before the reference's file can import a kernel
        context = BuildContext(
            seed=job.seed,
            grad=job.grad,
            without_data=job.task == "plan",
            may_window=job.is_trial and job.task != "plan",
            fixed_weights=fixed_weights,
            has_steady_weights=has_steady_weights,
            reserve=partial(self._reserve, job),
            step=partial(blaming_the_reference, self.crash_context),
        )
        with reference_beside(job) as shape:
            problem = build(shape, context)
        self.crash_context.note(doing="while loading the kernel", checking=False)
        return problem

    def load(self, job: Job, problem: Problem) -> tuple[Problem, Kernel]:
        """Loads the job's kernel. It gives another problem only if the reference's weights cannot all vary."""
        kernel = load_kernel(job, problem, adapter_of(job, problem))
        self._start(kernel)
        lacking = tuple(name for name in problem.calling.weights if name not in kernel.names)
        if (is_steady := problem.benchmark.needs_steady_weights(kernel)) or lacking:
            problem = self.build(job, lacking, is_steady)
            kernel = kernel_of(kernel.function, job, problem)
        return problem, kernel

    @property
    def holds_device(self) -> bool:
        return bool(self._backends)

    def is_tainted(self) -> bool:
        """Tells whether the last kernel left a lasting change or leaked device memory. Asking frees what is cached."""
        try:
            if self._lasting_at_load not in (None, _lasting_state()):
                return True
            if any(backend.is_spoilt for backend in self._backends.values()):
                return True
            return any(backend.free_memory() < KEPT_FREE * free for backend, free in self._free_at_first.items())
        except Exception:  # the device has faulted
            return True

    def _reserve(self, job: Job, outline: Outline) -> int:
        if job.task != "plan":
            check_fits(outline, self.open(job.backend))
        if job.is_trial:
            return MOST_BYTES_IN_HUNT + host_bytes(outline.shape.op.code, outline.layout, False)
        return free_host_memory() // 2

    def _start(self, kernel: Kernel) -> None:
        backend = self.open(kernel.job.backend)
        if kernel.is_interpreted(backend):
            backend.toolchain.start(kernel.job.chip)
        kernel.check_available(backend.describe())
        self.crash_context.note(loading=False)
        self._lasting_at_load = _lasting_state()

    @contextmanager
    def _recording(self, job: Job) -> Iterator[Record]:
        """Gives a record that starts as a pass. Any exception becomes its status and reason."""
        self.crash_context.clear()
        self._lasting_at_load = None
        self.crash_context.note(doing="while loading the kernel", loading=True)
        record, start = make_record(job, "pass", env={"torch": str(torch.__version__)}), monotonic()
        try:
            yield record
        except BaseException as error:  # a kernel may also call sys.exit
            record_exception(job, record, self._first_cause(job, error), self.crash_context.read())
        record.seconds = monotonic() - start

    def _first_cause(self, job: Job, error: BaseException) -> BaseException:
        """Asks the device for a fault. After one, the next library that is called raises an error of its own."""
        backend = self._backends.get(job.backend)
        try:
            if backend and backend.device != "cpu":
                backend.synchronize()
        except Exception as fault:
            return error if _is_crash(job, error) or not _is_crash(job, fault) else fault
        return error


@contextmanager
def _broken_rules_first(job: Job) -> Iterator[None]:
    """Makes a fault that an adapter can tell from the shape alone a failure, even where the kernel cannot run."""
    try:
        yield
    except Unavailable:
        if job.kernel.builtin and not job.kernel.is_reference:
            with suppress(NotImplementedError, Unavailable, ImportError):
                load_kernel(job, outline_of(job.shape)).check_limits(job.shape, None)
        raise


def _is_crash(job: Job, error: BaseException) -> bool:
    return (fault := decode_fault(job.backend, str(error))) is not None and fault.status == "crash"


def _lasting_state() -> object:
    """Reads what a kernel may change, and `UserState` cannot put back."""
    modes = (
        torch.is_inference_mode_enabled(),
        torch._C._len_torch_function_stack(),
        torch._C._len_torch_dispatch_stack(),
    )
    return modes, [(stream, stream.closed) for stream in (sys.stdout, sys.stderr)]
