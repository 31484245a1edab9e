"""Times a kernel that has passed, and checks that the calls which were timed did the work."""

from collections.abc import Callable
from typing import Any

from torch import Tensor

from runner.accuracy.diagnosis import Finding, describe
from runner.accuracy.examination import Examination
from runner.accuracy.results import WrongResultType
from runner.accuracy.rig import Rig
from runner.accuracy.slots import POISON, fill_bytes
from runner.backend import Call
from runner.errors import describe as describe_error
from runner.kernel import Kernel
from runner.ops.common.draw import RANDOM
from runner.timing.sampling import measure

# New values may well be slower than repeated ones, but not by this factor plus this time, in every try.
CACHED_FACTOR, CACHED_MS, CACHED_TRIES = 4, 0.2, 8


class LastResult:
    """A call that keeps what it last returned."""

    def __init__(self, call: Callable[[], Any]) -> None:
        self.call = call
        self.returned: Any = None

    def __call__(self) -> None:
        self.returned = self.call()


def time_and_check(examination: Examination, baseline: Kernel | None, warnings: list[str]) -> dict[str, Any]:
    """A record's `perf`. Anything wrong is reported to the examination."""
    rig, master, job = examination.rig, examination.master, examination.job
    backend = rig.backend
    if master.sample is not examination.plain:
        master.load(examination.plain)
    calls = [rig.for_baseline(baseline).bind({}, "timed_output", timing=True)] if baseline else []
    calls.insert(0, rig.bind({}, "timed_output", timing=True))
    peak_memory = backend.peak_memory(calls[0])
    graphs = _graphs(rig, calls, warnings) if job.perf.graph else None
    timed = [LastResult(call) for call in graphs or calls]
    cache = job.perf.cache or backend.usual_cache
    timing, *others = measure([backend.stopwatch(call, cache) for call in timed], job.perf.seconds, backend.yardsticks)

    perf = timing.figures(job.shape.flops(), job.shape.bytes_moved())
    perf |= {"first_call_ms": 1e3 * rig.first_call_s, "peak_memory_bytes": peak_memory, "graph": bool(graphs)}
    if examination.compile_ms is not None:
        perf["compile_ms"] = examination.compile_ms
    if others and (speedup := timing.speedup_over(others[0])):
        perf |= {"speedup": speedup.value, "speedup_interval": speedup[1:], "baseline_ms": others[0].median_ms}
    if "timed_output" not in job.skip_checks:
        _check(examination, timed[0], is_graph=bool(graphs))
        if not examination.findings and not graphs:
            _check_not_cached(examination, timing.median_ms)
    return perf


def _graphs(rig: Rig, calls: list[Call], warnings: list[str]) -> list[Call] | None:
    try:
        return [rig.backend.capture(call) for call in calls]
    except Exception as error:
        rig.backend.synchronize()  # a fault of the device is raised again here
        why = str(error) if isinstance(error, NotImplementedError) else f"capture failed with {describe_error(error)}"
        warnings.append(f"Timed without a graph: {why}.")
        return None


def _check(examination: Examination, timed: LastResult, is_graph: bool) -> None:
    rig, master = examination.rig, examination.master
    try:
        # A kernel that may change its inputs has by now worked on others than the reference did.
        if "inputs_unchanged" not in examination.job.skip_checks:
            if is_graph:
                _poison_results(rig, timed.returned)
                timed()
            _judge(examination, timed.returned, "in a replay of its graph" if is_graph else "in the last timed call")
        master.mirror()
        call = rig.bind({}, "timed_output", timing=True)
        # A graph holds on to what `prepare` made of the old values.
        if is_graph and not rig.kernel.prepare:
            _judge(examination, timed.call(), "in a replay of its graph on new values")
        else:
            _judge(examination, call(), "on new values, after the timed calls")
    except WrongResultType as error:
        examination.report(Finding("timed_output", str(error)))


def _poison_results(rig: Rig, returned: Any) -> None:
    """Work that the capture missed leaves the result of the call that was captured, which looks right."""
    results = list(returned) if isinstance(returned, tuple | list) else [returned]
    own = [slot.tensor for slot in rig.slots() if slot.name == "out"]
    for result in results[: len(rig.job.shape.outputs())] + own:
        if isinstance(result, Tensor):
            fill_bytes(result.detach(), POISON)


def _judge(examination: Examination, returned: Any, circumstance: str) -> None:
    verdict = examination.judged(examination.rig.collect(returned))
    if not verdict.right:
        examination.report(describe("timed_output", verdict, examination.master.sample, circumstance))


def _check_not_cached(examination: Examination, median_ms: float) -> None:
    """A kernel that remembers its last answer is right in every call, but its timing is not."""
    rig, fresh, repeated = examination.rig, [], []
    for _ in range(CACHED_TRIES):
        sample = examination.sample(RANDOM)
        examination.master.draw(sample)
        fresh.append(rig.backend.time_ms(rig.bind({}, "timed_output", timing=True), 1))
        if fresh[-1] < CACHED_FACTOR * median_ms + CACHED_MS:
            return
        # The control: the very same steps lead up to the call, and disturb it as much, but no value changes.
        examination.master.draw(sample)
        repeated.append(rig.backend.time_ms(rig.bind({}, "timed_output", timing=True, unchanged=True), 1))
    if min(fresh) > CACHED_FACTOR * sorted(repeated)[-2] + CACHED_MS:
        what = f"a call takes {min(fresh):.3g} ms on new values but {median_ms:.3g} ms on repeated ones"
        examination.report(Finding("timed_output", what, ["work that is cached between calls belongs in prepare"]))
