"""The sampler runs on a made-up clock here. How right real timings are is for the benchmark to say."""

import itertools
import os
import random
from contextlib import contextmanager
from statistics import median

import pytest

from runner.config.peaks import PeakBook
from runner.core.backend import Stopwatch
from runner.reading.library import Library
from runner.timing import sampling, turns
from runner.timing.intervals import median_of
from runner.timing.roofline import Peaks
from tests.made_up import record, with_roofline


class Clock:
    now = 0.0

    def watch(self, milliseconds):
        """`milliseconds` gives each call's time from the time of day."""

        def one():
            spent = milliseconds(self.now)
            self.now += spent / 1e3
            return spent

        return Stopwatch(
            "made_up", "warm", lambda repeats, count: [sum(one() for _ in range(repeats)) for _ in range(count)]
        )


@pytest.fixture
def clock(monkeypatch):
    clock = Clock()
    for module in (sampling, turns):
        monkeypatch.setattr(module, "monotonic", lambda: clock.now)
    return clock


def figures(*watches):
    return sampling.measure(watches)[0].figures(1, 1)


def test_a_steady_kernel_is_soon_done(clock):
    found = figures(clock.watch(lambda now: 1.0))
    assert (found["median_ms"], found["interval_ms"], found["noisy"]) == (1, [1, 1], False) and clock.now < 0.35


def test_a_costly_change_of_turns_does_not_shorten_the_samples(clock):
    @contextmanager
    def changing():
        clock.now += 0.005
        yield

    plain = clock.watch(lambda now: 0.03)
    timings = sampling.measure([plain, plain._replace(around_turn=changing)])
    assert [each.calls_per_sample for each in timings] == [7, 7]


@pytest.mark.parametrize(("every", "speedup"), [(10, 1), (1, 3)])
def test_rare_waits_in_the_other_process_are_no_speed_up(clock, monkeypatch, every, speedup):
    monkeypatch.setattr(sampling.OtherLoad, "is_crowding", lambda self: False)
    numbers = itertools.count()

    def turn(repeats, count):
        waited_ms = 0 if next(numbers) % every else 2
        clock.now += 0.004
        return turns.Turn([1 + waited_ms], helpers_waited_ms=waited_ms, is_shared=True, call_s=0.001)

    plain = clock.watch(lambda now: 1.0)
    own, other = sampling.measure([plain, plain._replace(process=os.getpid(), turn=turn)], gate=0.95)
    assert own.speedup_over(other, by_totals=True).value == pytest.approx(speedup)


def test_a_slow_start_is_waited_out(clock):
    assert figures(clock.watch(lambda now: max(1.0, 3 - 2 * now)))["median_ms"] == 1


def test_an_erratic_kernel_is_marked_and_still_ends(clock):
    found = figures(clock.watch(lambda now: 1 + int(now * 12) % 2))
    assert found["noisy"] and clock.now < 5


@pytest.mark.parametrize(("all_threads_ms", "noisy"), [(0.1, False), (8, True)])
def test_steady_times_are_noisy_if_the_threads_were_starved(all_threads_ms, noisy):
    pace = {"one_thread": [0.05], "all_threads": [all_threads_ms]}
    assert sampling.Timing([24] * 9, 1, "made_up", turns_ms=[24], calibration_ms=pace).figures(1, 1)["noisy"] == noisy


def test_short_calls_are_batched(clock):
    found = figures(clock.watch(lambda now: 0.002))
    assert found["calls_per_sample"] >= 100 and found["median_ms"] == pytest.approx(0.002)


def test_drift_cancels_in_a_speed_up(clock):
    ours, theirs = sampling.measure([clock.watch(lambda now, ms=ms: ms * (1 + 3 * now)) for ms in (1, 2)])
    speedup = ours.speedup_over(theirs)
    assert speedup.low <= 2 <= speedup.high and speedup.value == pytest.approx(2, rel=0.01)


@pytest.mark.parametrize("count", [6, 30, 150])
def test_the_interval_holds_the_median_95_times_in_100(count):
    draw = random.Random(0)
    intervals = [median_of([draw.lognormvariate(0, 0.5) for _ in range(count)]) for _ in range(2000)]
    assert sum(each.low <= 1 <= each.high for each in intervals) >= 1880
    assert count < 150 or median(each.spread for each in intervals) < 0.2


@pytest.mark.parametrize(
    ("m", "ms", "cache", "bound", "suspect"),
    [(4096, 2, "cold", "compute", False), (4096, 1, "warm", "compute", True)]
    + [(1, 0.01, cache, "memory", cache == "cold") for cache in ("cold", "warm")],
)
def test_the_roofline(m, ms, cache, bound, suspect):
    made = record(ms, m=m, n=4096, scatter=0)
    made["perf"]["cache"] = cache
    made = with_roofline(made, Peaks("chip", {"bfloat16": 100.0}, 1000.0, cache_mib=40))
    floor = 2 * 4096**3 / 100e9 if bound == "compute" else 2 * (4096 * 4098) / 1e9
    assert (made["perf"]["bound"], made["perf"]["suspect"]) == (bound, suspect)
    assert made["plan"]["floor_ms"] == pytest.approx(floor) and made["perf"]["bound_share"] == pytest.approx(floor / ms)


@pytest.mark.parametrize(
    ("device", "bfloat16", "gb_per_s"),
    [("NVIDIA H100 80GB HBM3", 989, 3350), ("NVIDIA A100-SXM4-40GB", 312, 1555), ("TPU v5 lite", 197, 819)],
)
def test_chips_are_known_by_their_runtimes_names(device, bfloat16, gb_per_s):
    peaks = PeakBook.of(Library()).find(device, None)
    assert (peaks.tflops["bfloat16"], peaks.gb_per_s) == pytest.approx((bfloat16, gb_per_s), rel=0.005)


def test_peaks_can_be_overridden(cli, tmp_path):
    (tmp_path / "peaks").mkdir()
    (tmp_path / "peaks" / "ours.yaml").write_text("ours: {tflops: {bf16: 2}, gb_per_s: 1e6, unconfirmed: [tflops]}")
    words = ["+case=gemm", "backend=cuda", "task=plan", "--config-dir", "."]
    unknown, named, given = (
        cli(*words, *more).records[0]["plan"]
        for more in ([], ["peaks.chip=ours"], ["peaks.chip=ours", "peaks.tflops=4"])
    )
    assert unknown["floor_ms"] is None and named["peaks"]["unconfirmed"] == ["tflops"]
    assert (named["floor_ms"], given["floor_ms"]) == pytest.approx((named["flops"] / 2e9, named["flops"] / 4e9))


LOGGING = """
def note(name):
    with open("calls", "a") as file:
        file.write(f"{name} ")

def mine(a, b):
    note("mine")
    return a @ b

def sized(a, b):
    note(len(a))
    return a @ b

def base(a, b):
    note("base")
    return a @ b
"""


def callers(folder):
    return [name for name, _ in itertools.groupby((folder / "calls").read_text().split())]


def test_a_baseline_is_timed_by_turns(cli, tmp_path):
    (tmp_path / "k.py").write_text(LOGGING)
    mine, _ = cli("+case=gemm", "dtype=fp32", "kernel=k.py:mine", "baseline=k.py:base").latest
    low, high = mine["perf"]["speedup_interval"]
    assert len(callers(tmp_path)) > 6
    assert low <= mine["perf"]["speedup"] <= high and mine["perf"]["first_call_ms"] > 0
    assert mine["perf"]["pace"].keys() >= {"kernel", "one_thread"}


def test_no_worker_runs_beside_a_timed_job(cli, tmp_path):
    (tmp_path / "k.py").write_text(LOGGING)
    words = ["kernel=k.py:sized", "case.m=1,2,3", "task=perf", "workers=2", "perf.seconds=0.01"]
    assert cli("-m", "+case=gemm", "dtype=fp32", *words).statuses == ["pass"] * 3
    assert callers(tmp_path) == ["1", "2", "3"]


def test_a_wrong_baseline_gives_no_speed_up(cli, tmp_path):
    (tmp_path / "k.py").write_text("def wrong(a, b): return -a @ b")
    result = cli("+case=gemm", "baseline=k.py:wrong", "perf.seconds=0.01")
    assert result.statuses == ["pass", "fail"] and "speedup" not in result.latest[0]["perf"]
    assert "no geometric mean, 1 row left out" in result.out


ON_DEVICE = """
import torch

def cache_bound(a, b):
    torch.cuda.queue_work(40 if torch.cuda.read_cache() else 4)
    return a @ b

def other_stream(a, b):
    torch.cuda.queue_work(20, "other")
    return a @ b

def hungry(a, b):
    workspace = torch.empty(2**20, dtype=torch.uint8, device=a.device)
    return a @ b

def not_captured(a, b):
    with torch._C.DisableTorchFunction():
        product = a @ b
    return product.as_subclass(type(a))

def not_capturable(a, b):
    a.cpu()
    return a @ b
"""


@pytest.fixture
def on_device(on_stand_in, tmp_path):
    (tmp_path / "k.py").write_text(ON_DEVICE)
    usual = ["-m", "+case=gemm", "case.m=8", "dtype=fp32", "task=perf", "perf.seconds=0.01"]
    return lambda *words: on_stand_in("cuda", *usual, *words).latest


def test_an_accelerators_cache_is_cold_unless_asked(on_device):
    cold, warm = (each["perf"] for each in on_device("kernel=k.py:cache_bound", "perf.cache=null,warm"))
    assert (cold["cache"], warm["cache"]) == ("cold", "warm") and cold["median_ms"] >= 40 > warm["median_ms"] >= 4


def test_work_on_another_stream_and_peak_memory_are_counted(on_device):
    other, hungry = (each["perf"] for each in on_device("kernel=k.py:other_stream,k.py:hungry"))
    assert other["median_ms"] >= 20 and other["timer"] == "device_events_all_streams"
    assert (other["peak_memory_bytes"], hungry["peak_memory_bytes"]) == (0, 2**20)


def test_a_graphs_replay_is_checked(on_device):
    right, missed, refused = on_device("kernel=k.py:hungry,k.py:not_captured,k.py:not_capturable", "perf.graph=true")
    assert right["perf"]["graph"] and missed["status"] == "fail" and "replay of its graph" in missed["reason"]
    assert not refused["perf"]["graph"] and refused["status"] == "inconclusive"
    assert "Timed without a graph" in refused["reason"]


def test_a_warm_graph_holds_many_calls_and_a_cold_one_a_single_call(on_device):
    cold, warm = (each["perf"] for each in on_device("perf.graph=true", "perf.cache=cold,warm"))
    assert cold["graph_calls"] == 1 < warm["graph_calls"]


def test_a_launch_bound_time_is_marked_in_the_table(on_stand_in, tmp_path):
    (tmp_path / "k.py").write_text(ON_DEVICE)
    result = on_stand_in("cuda", "+case=gemm", "dtype=fp32", "task=perf", "kernel=k.py:not_capturable")
    assert result.records[0]["perf"]["launch_bound"] and "launch-bound" in result.out and "µs a call" in result.out


def test_the_profiler_names_the_kernels_or_says_why_it_was_not_used(on_stand_in, cli):
    words = ["+case=gemm", "dtype=fp32", "task=perf", "perf.timer=profiler", "perf.seconds=0.01"]
    [record] = on_stand_in("cuda", *words).records
    assert record["perf"]["timer"] == "profiler_device_events" and list(record["perf"]["kernels_ms"]) == ["matmul"]
    for [record] in (on_stand_in("cuda", *words, STAND_IN_WITHOUT_CUPTI="1").records, cli(*words).records):
        assert "profiler" not in record["perf"]["timer"] and "Timed without the profiler" in " ".join(
            record["warnings"]
        )


@pytest.mark.parametrize(
    ("device", "chip"),
    [
        *[("NVIDIA GB200", "gb200"), ("NVIDIA B300 SXM6 AC", "b300"), ("NVIDIA GH200 480GB", "gh200")],
        *[("NVIDIA H200 NVL", "h200_nvl"), ("NVIDIA A10G", "a10g"), ("NVIDIA GeForce RTX 3090", "rtx_3090")],
        *[("NVIDIA GeForce RTX 5090", "rtx_5090"), ("AMD Instinct MI300X", "mi300x")],
        ("NVIDIA H100 PCIe MIG 1g.10gb", None),
    ],
)
def test_each_device_gets_its_own_peaks_and_a_slice_none(device, chip):
    peaks = PeakBook.of(Library()).find(device, None)
    assert (peaks and peaks.chip) == chip
