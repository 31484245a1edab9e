"""Times a kernel that has passed, and checks that the calls which were timed did the work."""

from collections.abc import Callable
from typing import Any

from torch import Tensor

from runner.accuracy.accuracy_check import AccuracyCheck
from runner.accuracy.diagnosis import Finding, describe
from runner.core.backend import Call
from runner.core.errors import describe as describe_error
from runner.core.kernel import Kernel
from runner.harness.guarded_tensor import POISON, fill_bytes
from runner.harness.kernel_harness import KernelHarness
from runner.harness.results import WrongResultType
from runner.inputs.draw import RANDOM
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


def time_and_check(accuracy: AccuracyCheck, baseline: Kernel | None, warnings: list[str]) -> dict[str, Any]:
    """A record's `perf`. Anything wrong is reported to the accuracy."""
    harness, host_inputs, job = accuracy.harness, accuracy.host_inputs, accuracy.job
    backend = harness.backend
    if host_inputs.sample is not accuracy.plain:
        host_inputs.load(accuracy.plain)
    calls = [harness.for_baseline(baseline).bind({}, "timed_output", timing=True)] if baseline else []
    calls.insert(0, harness.bind({}, "timed_output", timing=True))
    peak_memory = backend.peak_memory(calls[0])
    graphs = _graphs(harness, calls, warnings) if job.perf.graph else None
    timed = [LastResult(call) for call in graphs or calls]
    cache = job.perf.cache or backend.usual_cache
    timing, *others = measure([backend.stopwatch(call, cache) for call in timed], job.perf.seconds, backend.calibration)

    perf = timing.figures(job.shape.flops(), job.shape.bytes_moved())
    perf |= {"first_call_ms": 1e3 * harness.first_call_s, "peak_memory_bytes": peak_memory, "graph": bool(graphs)}
    if accuracy.compile_ms is not None:
        perf["compile_ms"] = accuracy.compile_ms
    if others and (speedup := timing.speedup_over(others[0])):
        perf |= {"speedup": speedup.value, "speedup_interval": speedup[1:], "baseline_ms": others[0].median_ms}
    if "timed_output" not in job.skip_checks:
        _check(accuracy, timed[0], is_graph=bool(graphs))
        if not accuracy.findings and not graphs:
            _check_not_cached(accuracy, timing.median_ms)
    return perf


def _graphs(harness: KernelHarness, calls: list[Call], warnings: list[str]) -> list[Call] | None:
    try:
        return [harness.backend.capture(call) for call in calls]
    except Exception as error:
        harness.backend.synchronize()  # a fault of the device is raised again here
        why = str(error) if isinstance(error, NotImplementedError) else f"capture failed with {describe_error(error)}"
        warnings.append(f"Timed without a graph: {why}.")
        return None


def _check(accuracy: AccuracyCheck, timed: LastResult, is_graph: bool) -> None:
    harness, host_inputs = accuracy.harness, accuracy.host_inputs
    try:
        # A kernel that may change its inputs has by now worked on others than the reference did.
        if "inputs_unchanged" not in accuracy.job.skip_checks:
            if is_graph:
                _poison_results(harness, timed.returned)
                timed()
            _judge(accuracy, timed.returned, "in a replay of its graph" if is_graph else "in the last timed call")
        host_inputs.mirror()
        call = harness.bind({}, "timed_output", timing=True)
        # A graph holds on to what `prepare` made of the old values.
        if is_graph and not harness.kernel.prepare:
            _judge(accuracy, timed.call(), "in a replay of its graph on new values")
        else:
            _judge(accuracy, call(), "on new values, after the timed calls")
    except WrongResultType as error:
        accuracy.report(Finding("timed_output", str(error)))


def _poison_results(harness: KernelHarness, returned: Any) -> None:
    """Work that the capture missed leaves the result of the call that was captured, which looks right."""
    results = list(returned) if isinstance(returned, tuple | list) else [returned]
    own = [slot.tensor for slot in harness.slots() if slot.name == "out"]
    for result in results[: len(harness.job.shape.outputs())] + own:
        if isinstance(result, Tensor):
            fill_bytes(result.detach(), POISON)


def _judge(accuracy: AccuracyCheck, returned: Any, circumstance: str) -> None:
    verdict = accuracy.judged(accuracy.harness.collect(returned))
    if not verdict.right:
        accuracy.report(describe("timed_output", verdict, accuracy.host_inputs.sample, circumstance))


def _check_not_cached(accuracy: AccuracyCheck, median_ms: float) -> None:
    """A kernel that remembers its last answer is right in every call, but its timing is not."""
    harness, fresh, repeated = accuracy.harness, [], []
    for _ in range(CACHED_TRIES):
        sample = accuracy.sample(RANDOM)
        accuracy.host_inputs.draw(sample)
        fresh.append(harness.backend.time_ms(harness.bind({}, "timed_output", timing=True), 1))
        if fresh[-1] < CACHED_FACTOR * median_ms + CACHED_MS:
            return
        # The control: the very same steps lead up to the call, and disturb it as much, but no value changes.
        accuracy.host_inputs.draw(sample)
        repeated.append(harness.backend.time_ms(harness.bind({}, "timed_output", timing=True, unchanged=True), 1))
    if min(fresh) > CACHED_FACTOR * sorted(repeated)[-2] + CACHED_MS:
        what = f"a call takes {min(fresh):.3g} ms on new values but {median_ms:.3g} ms on repeated ones"
        accuracy.report(Finding("timed_output", what, ["work that is cached between calls belongs in prepare"]))
