"""How waiting for a core is kept out of times and timeouts. Real busy processes are for the benchmark."""

import time

import pytest

from runner.core import backend
from runner.core.backend import Stopwatch, WallClock
from runner.core.scheduler_counts import ThreadCounts
from runner.timing.sampling import Timing
from runner.timing.turns import Series, Turn
from runner.workers import deadline
from runner.workers.deadline import Deadline


def series(turns, is_crowded=True):
    return Series(Stopwatch("wall_clock", "warm", list), turns=turns, is_crowded=is_crowded)


def test_the_clock_leaves_out_the_callers_wait(monkeypatch):
    counts, times = iter([ThreadCounts(), ThreadCounts(1, 15, 0)]), iter([0, 0.016])
    monkeypatch.setattr(backend, "own_counts", lambda: next(counts))
    monkeypatch.setattr(backend, "perf_counter", lambda: next(times))
    clock = WallClock(lambda call, repeats: 16.0, is_on_host=True)
    assert (clock.time_ms(time.time, 1), clock.waited_ms) == pytest.approx((1, 15))


def test_one_threads_time_is_true_without_its_waits():
    found = series([Turn([0.2], left_out_ms=wait) for wait in (0, 4, 8, 4, 12, 2, 7)])
    assert not found.is_busy() and set(found.medians_ms()) == {0.2}


def test_a_kernel_that_polls_a_clock_is_not_made_faster_by_waiting():
    assert series([Turn([10 - wait], left_out_ms=wait) for wait in (3, 4, 8, 5, 6, 2, 7)]).is_busy()


@pytest.mark.parametrize(("spoilt", "is_busy"), [(3, False), (8, True)])
def test_turns_in_which_a_team_waited_do_not_count(spoilt, is_busy):
    turns = [Turn([15.8], helpers_waited_ms=15, is_shared=True)] * spoilt + [Turn([0.2], is_shared=True)] * 4
    assert series(turns).is_busy() == is_busy and (is_busy or set(series(turns).medians_ms()) == {0.2})


def test_threads_that_only_waited_for_each_other_are_the_kernels_own_cost():
    assert not series([Turn([15.8], helpers_waited_ms=15, is_shared=True)] * 9, is_crowded=False).is_busy()


def test_a_busy_time_is_marked_and_has_no_speed_up():
    quiet, busy = (
        Timing([1.0] * 9, 1, "wall_clock", turns_ms=[1.0] * 9, means_ms=[1.0] * 9, waited_for_cores=waited)
        for waited in (False, True)
    )
    assert busy.figures(1, 1)["busy"] and quiet.speedup_over(quiet).value == 1
    assert busy.speedup_over(quiet) is quiet.speedup_over(busy, by_totals=True) is None


@pytest.mark.parametrize(
    ("waiting_ms", "note", "has_ended"),
    [
        (0, {}, True),
        (6000, {}, False),
        (0, {"checked_s": 5.0}, False),
        (0, {"checking": True, "step_start": 1.0}, False),
        (0, {"checking": True, "step_start": -100.0}, True),
    ],
    ids=["the kernel", "waiting", "earlier references", "a reference", "a reference that hangs"],
)
def test_only_the_kernels_own_time_is_its_timeout(monkeypatch, waiting_ms, note, has_ended):
    now, counts = 0.0, {}
    monkeypatch.setattr(deadline, "monotonic", lambda: now)
    monkeypatch.setattr(deadline, "counts_by_thread", lambda pid: counts)
    limit = Deadline(1, timeout=10, compile_seconds=0, is_wall_time=False)
    now, counts = 10.0, {1: ThreadCounts(10_000 - waiting_ms, waiting_ms, 0)}
    limit.extend(note)
    assert (limit.at <= now) == has_ended


def test_a_slow_reference_does_not_time_out_its_kernel(cli, write):
    slow = "def reference(x):\n    time.sleep(next(waits, 0))\n    return x * 2"
    write("code.py", f"import time\nwaits = iter([0.9] * 3)\n{slow}\ndef kernel(x): return x + x")
    write("slow.yaml", "reference: code.py:reference\ndtype: fp32\ninputs: {x: [8]}")
    assert cli("+case=slow.yaml", "kernel=code.py:kernel", "task=accuracy", "timeout=1").statuses == ["pass"]
