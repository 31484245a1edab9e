"""What every public benchmark adds to a job: a baseline, a watch for cheats, and its own verdict beside ours."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import torch

from runner.benchmarks.conduct import SolutionWatch, first_functions
from runner.core.backend import Backend
from runner.core.crash_context import CrashContext
from runner.core.errors import ReferenceFault, Unavailable, Undecided, is_out_of_memory
from runner.core.job import Job, KernelRef
from runner.core.kernel import Kernel
from runner.core.openmp_waiting import WAITING
from runner.core.process_state import AT_IMPORT, UserState
from runner.core.record import Benchmark, Record, to_plain, typed
from runner.core.toolchain import CallLog, Toolchain
from runner.ops.builders.function import Observed
from runner.ops.problem import BenchmarkRules, BuildContext, Problem
from runner.timing.sampling import measure


class UpstreamCheck(NamedTuple):
    """What the benchmark's own check would say."""

    passed: bool
    max_abs_err: float | None = None
    max_rel_err: float | None = None
    calls: tuple[Callable[[], Any], ...] = ()  # of the solution and of the reference, as the benchmark times them


class PublicRules(BenchmarkRules):
    def upstream_check(self, job: Job, kernel: Kernel, device: str) -> UpstreamCheck | None:
        """Gives None where the benchmark's own rule is not repeated here."""
        return None

    def usual_baseline(self, job: Job) -> KernelRef | None:
        reference = KernelRef("reference", job.shape.op.code.own_kernels()["reference"], builtin=True)
        return None if job.kernel == reference else reference

    def conduct_watch(self) -> SolutionWatch:
        return SolutionWatch()

    @contextmanager
    def scoring(
        self, job: Job, backend: Backend, kernel: Kernel, record: Record, context: CrashContext
    ) -> Iterator[None]:
        """Runs the benchmark's own check after ours, even if the kernel raised in those."""
        try:
            yield
        except (NotImplementedError, Unavailable, Undecided, ReferenceFault):
            raise
        except Exception:
            note = context.read()
            self._score(job, backend, kernel, record)
            context.note(**note)
            raise
        context.note(doing="in the benchmark's own check", check=None, checking=False)
        self._score(job, backend, kernel, record)

    def _score(self, job: Job, backend: Backend, kernel: Kernel, record: Record) -> None:
        if job.is_trial or not self.usual_baseline(job) or backend.immutable:
            return
        found: UpstreamCheck | None = UpstreamCheck(False)
        # The benchmarks leave cuDNN's TF32 on, as torch does. A backend that turns it off has timed other work.
        is_same_work = record.baseline == "reference" and torch.backends.cudnn.allow_tf32
        speedup = record.perf.speedup if record.perf and is_same_work else None
        # For the benchmark too, a solution that raises is wrong.
        with suppress(Exception), UserState(AT_IMPORT).active(), torch.no_grad():
            torch.backends.cudnn.allow_tf32 = True
            try:
                toolchain = backend.toolchain if kernel.is_interpreted(backend) else Toolchain()
                with toolchain.calling(CallLog(is_for_chip=False)):
                    found = self.upstream_check(job, kernel, backend.device)
            except Exception as error:
                found = None if is_out_of_memory(error) else found  # our own buffers may be what it lacks
                raise
            if found and found.passed and job.timed and not speedup and not kernel.is_interpreted(backend):
                watch = partial(backend.stopwatch, cache=job.perf.cache or backend.usual_cache)
                WAITING.spin()
                own, theirs = measure(list(map(watch, found.calls)), job.perf.seconds)
                speedup = None if own.is_busy or theirs.is_busy else theirs.median_ms / own.median_ms
        if found:
            figures = {"max_abs_err": found.max_abs_err, "max_rel_err": found.max_rel_err}
            figures |= {"upstream_passed": found.passed, "upstream_speedup": speedup if found.passed else None}
            record.benchmark = typed(Benchmark, to_plain(record.benchmark) | figures)


def loading(context: BuildContext) -> AbstractContextManager[None]:
    """Wraps the first run of a problem's own code, which could replace a function as a solution might."""
    first_functions()
    return context.step("while loading the problem")


def as_public_problem(problem: Problem, observed: Observed, rules: PublicRules, notes: Sequence[str]) -> Problem:
    # Layers and loops cost more than the inputs show.
    elements = max(problem.cost.replayed_elements, observed.count.elements)
    return replace(
        problem,
        cost=replace(problem.cost, replayed_elements=elements),
        calling=replace(problem.calling, clobbers=observed.clobbers),
        reference=replace(problem.reference, allows_transforms=True, must_depend_on_inputs=True),
        warnings=lambda names: list(notes),
        benchmark=rules,
    )
