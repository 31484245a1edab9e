"""Times a kernel that has passed, beside its baseline."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from runner.checks.checker import Checker
from runner.checks.timed_calls import check_timed_backward, check_timed_forward
from runner.core.errors import describe as describe_error
from runner.core.job import Job
from runner.core.openmp_waiting import WAITING
from runner.core.record import Perf, Record, leave_inconclusive, typed
from runner.diagnosis.findings import Finding
from runner.execution.partner import Partner
from runner.harness.kernel_files import load_baseline
from runner.harness.timed_call import TimedBackward, TimedCall
from runner.timing.sampling import gate_verdict, measure

# A graph holds several calls if they take less than this together, so that launching it does not show.
GRAPH_MS, MOST_GRAPH_CALLS = 20.0, 32
BUSY = (
    "Busy: the timed threads waited for cores that other processes had, so no conclusion uses this timing. "
    "Use a quieter machine, or fewer threads."
)
UNEVEN = "Uneven: some calls are far slower than the median, so many calls take much longer than it says."

Timed = TimedCall | Partner
# Gets its forward pass ready to be timed, or with True its backward pass.
Baseline = Callable[[bool], Timed]


def time_kernel(checker: Checker, baseline_job: Job | None, record: Record, partner: Partner | None) -> None:
    """Adds the record's `perf`, unless the timed calls turn out to be wrong."""
    harness, cost = checker.harness, checker.problem.cost
    if checker.master.current is not checker.plain:
        checker.master.load(checker.plain)
    baseline = _baseline(baseline_job, checker, partner) if baseline_job else None
    others = [baseline(False)] if baseline else []  # first, as the two may share their inputs
    own = TimedCall(harness)
    peak_memory = harness.run(partial(harness.backend.peak_memory, own.call))
    is_graph = checker.job.perf.graph and _capture_graphs(own, others, record)

    perf = _measured(own, others, cost.flops, cost.bytes_moved, record.warnings)
    perf |= {"first_call_ms": 1e3 * harness.first_call_s, "peak_memory_bytes": peak_memory, "graph": is_graph}
    perf |= {"graph_calls": own.calls_in_one if is_graph else None, "compile_ms": checker.compile_ms}
    check_timed_forward(checker, own, perf["median_ms"], is_graph)
    if harness.conduct and perf["timer"].endswith("all_streams"):
        checker.report(Finding("side_work", "the solution returns while its work runs on another stream"))
    if checker.job.grad and not checker.findings:
        perf["backward"] = _time_backward(checker, baseline, record.warnings)
        perf["backward_ms"] = perf["backward"]["median_ms"]
    if not checker.findings:
        record.perf = typed(Perf, perf)


def _baseline(job: Job, checker: Checker, partner: Partner | None) -> Baseline | None:
    """Loads the baseline. Gives None if it runs interpreted, and so cannot be timed."""
    checker.master.context.note(doing="while loading the baseline", beside_baseline=True, checking=False)
    if partner and partner.opens_the_device():
        return partner.timed if partner.load() else None
    kernel = load_baseline(job, checker.problem, beside=checker.job)
    if kernel.is_interpreted(checker.harness.backend):
        return None
    harness = checker.harness.for_baseline(kernel)
    return lambda is_backward: TimedBackward(harness) if is_backward else TimedCall(harness)


def _time_backward(checker: Checker, baseline: Baseline | None, warnings: list[str]) -> dict[str, Any]:
    cost = checker.problem.cost
    checker.master.load(checker.plain)
    others, own = [baseline(True)] if baseline else [], TimedBackward(checker.harness)
    perf = _measured(own, others, cost.backward_flops or 0, cost.backward_bytes or 0, warnings)
    check_timed_backward(checker, own)
    return perf


def _measured(
    own: TimedCall, baselines: Sequence[Timed], flops: int, bytes_moved: int, warnings: list[str]
) -> dict[str, Any]:
    """Gives the kernel's figures, with its speed-up over a baseline."""
    backend, settings, timed = own.harness.backend, own.harness.job.perf, list[Timed]([own, *baselines])
    cache, watches = settings.cache or backend.usual_cache, []
    try:
        watches = [each.stopwatch(cache, by_profiler=True) for each in timed if settings.timer]
    except NotImplementedError as error:
        if (warning := f"Timed without the profiler: {error}.") not in warnings:
            warnings.append(warning)
    watches = watches or [each.stopwatch(cache) for each in timed]
    gate = own.harness.job.min_speedup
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


def _capture_graphs(own: TimedCall, baselines: Sequence[Timed], record: Record) -> bool:
    backend, calls, timed = own.harness.backend, 1, list[Timed]([own, *baselines])
    # Calls in a row find a warm cache, and leave no room to restore what they update.
    if (own.harness.job.perf.cache or backend.usual_cache) == "warm" and not any(
        each.needs_restoring() for each in timed
    ):
        longest_ms = max(each.one_call_ms() for each in timed)
        calls = max(1, min(MOST_GRAPH_CALLS, int(GRAPH_MS / longest_ms)))
    try:
        for each in timed:
            each.capture(calls)
    except Exception as error:
        backend.synchronize()  # a fault of the device is raised again here
        if isinstance(error, NotImplementedError):
            record.warnings.append(f"Timed without a graph: {error}.")
        else:
            why = f"capture failed with {describe_error(error)}"
            leave_inconclusive(record, f"Timed without a graph, as {why}: mend that, or leave out perf.graph.")
        return False
    for each in timed:
        each.use_graph()
    return True
