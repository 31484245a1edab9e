"""Times an earlier revision in a process of its own, by turns with today's.

One process cannot hold two builds of a custom operator. The parent starts both workers, and gives them two pipes.
"""

import os
import time
from contextlib import closing
from multiprocessing.connection import Connection
from pathlib import Path
from typing import TYPE_CHECKING, Any

from runner.core.backend import Stopwatch
from runner.core.errors import Unavailable, describe
from runner.core.job import Job
from runner.core.openmp_waiting import WAITING
from runner.core.record import make_record
from runner.core.scheduler_counts import running_threads
from runner.execution.admission import admit
from runner.execution.plan import checking_devices
from runner.harness.input_set import InputSet
from runner.harness.kernel_harness import KernelHarness
from runner.harness.master_inputs import MasterInputs
from runner.harness.revision_modules import check_libraries
from runner.harness.timed_call import TimedBackward, TimedCall
from runner.timing.turns import Series, Turn

if TYPE_CHECKING:
    from runner.execution.executor import Executor

# A process's threads spin for a while after their work, and would take cores from the other's turn.
REST_S, MOST_RESTS = 2e-4, 100
Pipes = tuple[Path, Path]  # for questions, and for answers


class Partner:
    """The other process, as the job sees it. Once `timed`, it stands for a TimedCall."""

    def __init__(self, pipes: Pipes) -> None:
        self._pipes, self._lines = pipes, list[Connection]()

    def close(self) -> None:
        for line in self._lines:
            line.close()

    def opens_the_device(self) -> bool:
        """A device in exclusive mode takes no second process."""
        self._lines = [_opened(self._pipes[0], os.O_WRONLY), _opened(self._pipes[1], os.O_RDONLY)]
        return self._ask("open")

    def load(self) -> bool:
        """Tells whether the kernel can be timed."""
        return self._ask("load")

    def timed(self, is_backward: bool) -> "Partner":
        self._ask("bind", is_backward)
        return self

    def needs_restoring(self) -> bool:
        return self._ask("of_call", "needs_restoring")

    def one_call_ms(self) -> float:
        return self._ask("of_call", "one_call_ms")

    def capture(self, calls: int) -> None:
        self._ask("of_call", "capture", calls)

    def use_graph(self) -> None:
        self._ask("of_call", "use_graph")

    def stopwatch(self, cache: str, by_profiler: bool = False) -> Stopwatch:
        timer, cache, fewest, has_facts, process = self._ask("start_watch", cache, by_profiler)

        def turn(repeats: int, count: int) -> Turn:
            _let_threads_rest()
            return self._ask("turn", repeats, count)

        def totals_ms(repeats: int, count: int) -> list[float]:
            return [sample * repeats for sample in turn(repeats, count).samples_ms]

        return Stopwatch(timer, cache, totals_ms, fewest, dict if has_facts else None, process=process, turn=turn)

    def _ask(self, *question: Any) -> Any:
        try:
            self._lines[0].send(question)
            answer = self._lines[1].recv()
        except (EOFError, OSError) as error:
            raise RuntimeError("the baseline's process has died") from error
        if isinstance(answer, Exception):
            raise answer
        return answer


def stand_by(executor: "Executor", job: Job, pipes: Pipes) -> None:
    """Runs in the baseline's worker, until the job's own closes the pipes."""
    baseline = _Baseline(executor, job)
    with closing(_opened(pipes[0], os.O_RDONLY)) as questions, closing(_opened(pipes[1], os.O_WRONLY)) as answers:
        while True:
            try:
                name, *arguments = questions.recv()
            except EOFError:
                return
            try:
                answers.send(getattr(baseline, name)(*arguments))
            except NotImplementedError as error:
                answers.send(NotImplementedError(str(error)))
            except Exception as error:  # its class may not exist in the other process
                answers.send(RuntimeError(f"the baseline raised {describe(error)}"))


class _Baseline:
    def __init__(self, executor: "Executor", job: Job) -> None:
        self._executor, self._job = executor, job

    def open(self) -> bool:
        try:
            self._backend = self._executor.open(self._job.backend)
        except Unavailable:
            return False
        return True

    def load(self) -> bool:
        executor, job, backend = self._executor, self._job, self._backend
        problem, kernel = executor.load(job, executor.build(job))
        terms = admit(problem, kernel, backend, make_record(job, "pass"))
        master = MasterInputs(problem, terms, executor.crash_context, checking_devices(problem, backend))
        self._harness = KernelHarness(master, backend, kernel, terms.precision)
        master.draw(InputSet(problem, problem.inputs.plain_probes[0], 0, terms.arithmetic))
        return not kernel.is_interpreted(backend)

    def bind(self, is_backward: bool) -> None:
        self._call = TimedBackward(self._harness) if is_backward else TimedCall(self._harness)
        self._harness.run(self._call)  # a kernel may load its library only now
        check_libraries(self._job.kernel)

    def of_call(self, name: str, *arguments: Any) -> Any:
        return getattr(self._call, name)(*arguments)

    def start_watch(self, cache: str, by_profiler: bool) -> tuple[str, str, int, bool, int]:
        WAITING.spin()
        watch = self._watch = self._call.stopwatch(cache, by_profiler)
        return watch.timer, watch.cache, watch.fewest_at_a_time, bool(watch.facts), os.getpid()

    def turn(self, repeats: int, count: int) -> Turn:
        turn = Series(self._watch, repeats, count).take_turn()
        _let_threads_rest()
        return turn


def _opened(pipe: Path, mode: int) -> Connection:
    return Connection(os.open(pipe, mode), readable=mode == os.O_RDONLY, writable=mode == os.O_WRONLY)


def _let_threads_rest() -> None:
    """Waits until no other thread of this process runs."""
    for _ in range(MOST_RESTS):
        if running_threads() <= 1:
            return
        time.sleep(REST_S)
