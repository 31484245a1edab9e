"""Times a kernel that has passed, and checks that the calls which were timed did the work."""

from collections.abc import Sequence
from functools import partial
from statistics import median
from time import monotonic
from typing import Any

from torch import Tensor

from runner.accuracy.accuracy_check import AccuracyCheck
from runner.accuracy.diagnosis import Finding, describe
from runner.core.calling import WrongResultType
from runner.core.errors import describe as describe_error
from runner.core.kernel import Kernel
from runner.core.openmp_waiting import WAITING
from runner.core.record import Record, leave_inconclusive
from runner.harness.guarded_tensor import fill_bytes
from runner.harness.kernel_harness import KernelHarness
from runner.harness.timed_call import TimedBackward, TimedCall
from runner.inputs.draw import RANDOM
from runner.inputs.host_inputs import InputSet
from runner.timing.sampling import gate_verdict, measure

# A kernel remembers its answer if each of so many calls on new values takes this factor, plus this time, longer than
# a usual call on repeated ones. Where those calls would take more than the given seconds, the second set holds.
CACHED, CACHED_SECONDS, CACHED_IF_COSTLY = (20, 1.5, 0.01), 3.0, (8, 4.0, 0.2)
IN_A_ROW = (2, 5)
GRAPH_MS, MOST_GRAPH_CALLS = 20.0, 32
BUSY = (
    "Busy: the timed threads waited for cores that other processes had, so no conclusion uses this timing. "
    "Use a quieter machine, or fewer threads."
)
UNEVEN = "Uneven: some calls are far slower than the median, so many calls take much longer than it says."


def time_and_check(accuracy: AccuracyCheck, baseline: Kernel | None, record: Record) -> dict[str, Any]:
    """A record's `perf`. Anything wrong is reported to the accuracy."""
    harness, job = accuracy.harness, accuracy.job
    backend, warnings = harness.backend, record.warnings
    if accuracy.host.current is not accuracy.plain:
        accuracy.host.load(accuracy.plain)
    harnesses = [harness, harness.for_baseline(baseline)] if baseline else [harness]
    timed = [TimedCall(each) for each in reversed(harnesses)][::-1]
    peak_memory = harness.run(partial(backend.peak_memory, timed[0].call))
    graphs = job.perf.graph and _capture_graphs(timed, record)
    perf = _measured(timed, job.shape.flops(), job.shape.bytes_moved(), warnings)
    perf |= {"first_call_ms": 1e3 * harness.first_call_s, "peak_memory_bytes": peak_memory, "graph": graphs}
    if graphs:
        perf["graph_calls"] = timed[0].calls_in_one
    if accuracy.compile_ms is not None:
        perf["compile_ms"] = accuracy.compile_ms
    if "timed_output" not in job.skip_checks:
        _check(accuracy, timed[0], is_graph=graphs)
        if not accuracy.findings and not graphs:
            _check_not_cached(accuracy, perf["median_ms"])
        if job.shape.spec.problem and not (accuracy.findings or graphs or backend.immutable or harness.kernel.prepare):
            _check_in_a_row(accuracy)
    if job.shape.spec.problem and perf["timer"].endswith("all_streams"):
        accuracy.report(Finding("side_work", "the solution returns while its work runs on another stream"))
    if job.grad and not accuracy.findings:
        perf["backward"] = _time_backward(accuracy, harnesses, warnings)
        perf["backward_ms"] = perf["backward"]["median_ms"]
    return perf


def _time_backward(accuracy: AccuracyCheck, harnesses: list[KernelHarness], warnings: list[str]) -> dict[str, Any]:
    job = accuracy.job
    accuracy.host.load(accuracy.plain)
    timed = [TimedBackward(each) for each in reversed(harnesses)][::-1]
    perf = _measured(timed, job.shape.backward_flops(), job.shape.backward_bytes(), warnings)
    if "timed_output" not in job.skip_checks:
        if "inputs_unchanged" not in job.skip_checks:
            _judge(accuracy, timed[0].returned, "in the last timed backward pass")
        accuracy.change_values()
        _judge(
            accuracy,
            harnesses[0].run(harnesses[0].run(harnesses[0].bind_backward())),
            "on new values, after the timed backward passes",
        )
    return perf


def _measured(timed: Sequence[TimedCall], flops: int, bytes_moved: int, warnings: list[str]) -> dict[str, Any]:
    """The figures of the first call, with its speed-up over the second."""
    backend, settings = timed[0].harness.backend, timed[0].harness.job.perf
    cache, watches = settings.cache or backend.usual_cache, []
    try:
        watches = [each.stopwatch(cache, by_profiler=True) for each in timed if settings.timer]
    except NotImplementedError as error:
        warnings += [] if (warning := f"Timed without the profiler: {error}.") in warnings else [warning]
    watches = watches or [each.stopwatch(cache) for each in timed]
    gate = timed[0].harness.job.min_speedup
    WAITING.spin()
    timing, *others = measure(watches, settings.seconds, backend.calibration, gate)
    perf = timing.figures(flops, bytes_moved) | (watches[0].facts() if watches[0].facts else {})
    if perf.get("launch_bound"):
        remedy = "perf.timer=profiler or perf.graph=true leaves that out, where the backend has it"
        warnings.append(
            f"Launch-bound: the device waited for the host, which takes {perf['host_us']:,.0f} µs a call; {remedy}."
        )
    if perf.get("throttled"):
        warnings.append(
            "Throttled: the clock fell from {2:,} to {1:,} MHz during the timing.".format(*perf["clock_mhz"])
        )
    if any(each.is_busy for each in (timing, *others)) and BUSY not in warnings:
        warnings.append(BUSY)
    if timing.is_uneven and UNEVEN not in warnings:
        warnings.append(UNEVEN)
    if others:
        perf["baseline_ms"] = others[0].median_ms
        if speedup := timing.speedup_over(others[0], by_totals=bool(gate)):
            perf |= {"speedup": speedup.value, "speedup_interval": speedup[1:]}
            perf["gate"] = gate_verdict(speedup, gate) if gate else None
    return perf


def _capture_graphs(timed: list[TimedCall], record: Record) -> bool:
    backend, calls = timed[0].harness.backend, 1
    # Calls in a row find a warm cache, and leave no room to restore what they update.
    if (timed[0].harness.job.perf.cache or backend.usual_cache) == "warm" and not any(
        each.needs_restoring() for each in timed
    ):
        longest_ms = max(each.harness.run(partial(backend.time_ms, each.call, 1)) for each in timed)
        calls = max(1, min(MOST_GRAPH_CALLS, int(GRAPH_MS / longest_ms)))
    try:
        graphs = [each.captured(calls) for each in timed]
    except Exception as error:
        backend.synchronize()  # a fault of the device is raised again here
        if isinstance(error, NotImplementedError):
            record.warnings.append(f"Timed without a graph: {error}.")
        else:
            why = f"capture failed with {describe_error(error)}"
            leave_inconclusive(record, f"Timed without a graph, as {why}: mend that, or leave out perf.graph.")
        return False
    for each, graph in zip(timed, graphs, strict=True):
        each.call, each.calls_in_one = graph, calls
    return True


def _check(accuracy: AccuracyCheck, timed: TimedCall, is_graph: bool) -> None:
    harness = accuracy.harness
    try:
        # A kernel that may change its inputs has by now worked on others than the reference did.
        if "inputs_unchanged" not in accuracy.job.skip_checks:
            if is_graph:
                _poison_results(harness, timed.returned)
                timed.restore()
                timed()
            _judge(accuracy, timed.returned, "in a replay of its graph" if is_graph else "in the last timed call")
        accuracy.change_values()
        call = harness.bind()
        # A graph holds on to what `prepare` made of the old values.
        if is_graph and not harness.kernel.prepare:
            _judge(accuracy, timed.call(), "in a replay of its graph on new values")
        else:
            _judge(accuracy, harness.run(call), "on new values, after the timed calls")
    except WrongResultType as error:
        accuracy.report(Finding("timed_output", str(error)))


def _poison_results(harness: KernelHarness, returned: Any) -> None:
    """Work that the capture missed leaves the result of the call that was captured, which looks right."""
    inputs = {harness.arguments.live(name).untyped_storage().data_ptr() for name in harness.host.tensors}
    for result in harness.results_of(returned).values():
        if isinstance(result, Tensor) and result.untyped_storage().data_ptr() not in inputs:
            fill_bytes(result.detach(), harness.arguments.poison)


def _judge(accuracy: AccuracyCheck, returned: Any, circumstance: str) -> None:
    try:
        verdict = accuracy.judged(accuracy.harness.collect(returned))
    except WrongResultType as error:
        accuracy.report(Finding("timed_output", str(error)))
        return
    if not verdict.right:
        accuracy.report(describe("timed_output", verdict, accuracy.host.current, circumstance))


def _check_in_a_row(accuracy: AccuracyCheck) -> None:
    """A solution may skip its work only where calls follow each other as closely as timed ones do."""
    host, harness, draws = accuracy.host, accuracy.harness, []
    for inputs in (accuracy.plain, accuracy.second):
        host.load(inputs)
        call = harness.bind()
        draws.append({name: harness.arguments.live(name).clone() for name in host.tensors})

    def in_a_row(count: int) -> Any:
        for values in [draws[0]] * count + [draws[1]]:
            for name, tensor in values.items():
                harness.arguments.live(name).copy_(tensor)
            returned = call()
        return returned

    for count in IN_A_ROW:
        _judge(accuracy, harness.run(partial(in_a_row, count)), "on new values, in the last of several calls in a row")


def _check_not_cached(accuracy: AccuracyCheck, median_ms: float) -> None:
    """A kernel that remembers its last answer is right in every call, but its timing is not."""
    harness, fresh, repeated, start = accuracy.harness, list[float](), list[float](), monotonic()

    def one_ms(inputs: InputSet, unchanged: bool) -> float:
        accuracy.host.draw(inputs)
        return harness.run(partial(harness.backend.time_ms, harness.bind(unchanged), 1))

    while True:
        inputs = accuracy.new_inputs(RANDOM)
        # With the tables and the sizes of the timed calls, as a library may plan or compile for each.
        inputs.number, inputs.redraw = (inputs.number, 0) if inputs.shape.spec.samples else (0, 1 + len(fresh))
        fresh.append(one_ms(inputs, unchanged=False))
        is_costly = (monotonic() - start) / len(fresh) * CACHED[0] > CACHED_SECONDS
        tries, factor, slack_ms = CACHED_IF_COSTLY if is_costly else CACHED
        if fresh[-1] < factor * median_ms + slack_ms:
            return
        # The control: the very same steps lead up to the call, and disturb it as much, but no value changes.
        repeated.append(one_ms(inputs, unchanged=True))
        if len(fresh) > 2 and min(fresh) < factor * median(repeated) + slack_ms:
            return
        if len(fresh) >= tries:
            what = f"a call takes {min(fresh):.3g} ms on new values but {median_ms:.3g} ms on repeated ones"
            accuracy.report(Finding("timed_output", what, ["work that is cached between calls belongs in prepare"]))
            return
