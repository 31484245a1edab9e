"""Times a kernel that has passed, beside its baseline."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from runner.checks.checker import Checker
from runner.checks.timed_calls import check_timed_backward, check_timed_forward
from runner.core.errors import describe as describe_error
from runner.core.job import Job
from runner.core.kernel import Kernel
from runner.core.openmp_waiting import WAITING
from runner.core.record import Perf, Record, leave_inconclusive, typed
from runner.diagnosis.findings import Finding
from runner.harness.kernel_files import load_baseline
from runner.harness.kernel_harness import KernelHarness
from runner.harness.timed_call import TimedBackward, TimedCall
from runner.timing.sampling import gate_verdict, measure

# A graph holds several calls if they take less than this together, so that launching it does not show.
GRAPH_MS, MOST_GRAPH_CALLS = 20.0, 32
BUSY = (
    "Busy: the timed threads waited for cores that other processes had, so no conclusion uses this timing. "
    "Use a quieter machine, or fewer threads."
)
UNEVEN = "Uneven: some calls are far slower than the median, so many calls take much longer than it says."


def time_kernel(checker: Checker, baseline_job: Job | None, record: Record) -> None:
    """Adds the record's `perf`, unless the timed calls turn out to be wrong."""
    harness, cost = checker.harness, checker.problem.cost
    baseline = _load(baseline_job, checker) if baseline_job else None
    if checker.master.current is not checker.plain:
        checker.master.load(checker.plain)
    harnesses = [harness, harness.for_baseline(baseline)] if baseline else [harness]
    timed = [TimedCall(each) for each in reversed(harnesses)][::-1]
    peak_memory = harness.run(partial(harness.backend.peak_memory, timed[0].call))
    is_graph = checker.job.perf.graph and _capture_graphs(timed, record)

    perf = _measured(timed, cost.flops, cost.bytes_moved, record.warnings)
    perf |= {"first_call_ms": 1e3 * harness.first_call_s, "peak_memory_bytes": peak_memory, "graph": is_graph}
    perf |= {"graph_calls": timed[0].calls_in_one if is_graph else None, "compile_ms": checker.compile_ms}
    check_timed_forward(checker, timed[0], perf["median_ms"], is_graph)
    if harness.conduct and perf["timer"].endswith("all_streams"):
        checker.report(Finding("side_work", "the solution returns while its work runs on another stream"))
    if checker.job.grad and not checker.findings:
        perf["backward"] = _time_backward(checker, harnesses, record.warnings)
        perf["backward_ms"] = perf["backward"]["median_ms"]
    if not checker.findings:
        record.perf = typed(Perf, perf)


def _load(job: Job, checker: Checker) -> Kernel | None:
    """Loads the baseline. Gives None if it runs interpreted, and so cannot be timed."""
    checker.master.context.note(doing="while loading the baseline", beside_baseline=True, checking=False)
    kernel = load_baseline(job, checker.problem, beside=checker.job)
    return None if kernel.is_interpreted(checker.harness.backend) else kernel


def _time_backward(checker: Checker, harnesses: list[KernelHarness], warnings: list[str]) -> dict[str, Any]:
    cost = checker.problem.cost
    checker.master.load(checker.plain)
    timed = [TimedBackward(each) for each in reversed(harnesses)][::-1]
    perf = _measured(timed, cost.backward_flops or 0, cost.backward_bytes or 0, warnings)
    check_timed_backward(checker, timed[0])
    return perf


def _measured(timed: Sequence[TimedCall], flops: int, bytes_moved: int, warnings: list[str]) -> dict[str, Any]:
    """Gives the figures of the first call, with its speed-up over the second."""
    backend, settings = timed[0].harness.backend, timed[0].harness.job.perf
    cache, watches = settings.cache or backend.usual_cache, []
    try:
        watches = [each.stopwatch(cache, by_profiler=True) for each in timed if settings.timer]
    except NotImplementedError as error:
        if (warning := f"Timed without the profiler: {error}.") not in warnings:
            warnings.append(warning)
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
