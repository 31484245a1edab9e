"""The timers of an accelerator, over a modelled asynchronous device on a made-up clock."""

from functools import partial

import pytest
import torch

from backends.ascend.backend import AscendBackend
from backends.common import event_timer
from backends.common.torch_device import TorchAccelerator
from backends.cuda.backend import CudaBackend
from runner.timing import sampling, turns
from tests.standins.device import profile
from tests.standins.streams import CLOCK_MHZ, MadeUpClock, Streams

LAUNCH_US = 60


class WithoutSleep(TorchAccelerator):
    describe = find_runtime = None


@pytest.fixture
def device(monkeypatch):
    device = Streams(MadeUpClock(), LAUNCH_US)
    for module in (sampling, turns):
        monkeypatch.setattr(module, "monotonic", device.clock.now)
    monkeypatch.setattr(event_timer, "perf_counter", device.clock.now)
    monkeypatch.setattr(torch.profiler, "profile", partial(profile, device))
    return device


def timed(device, call, cache="cold", kind=CudaBackend, timer="stopwatch"):
    backend = kind()
    backend.runtime, backend.evict_cache = device, partial(device.queue_work, 0.03, name="fill", launch_us=6)
    watch = getattr(backend, timer)(call, cache)
    return sampling.measure([watch])[0].figures(1, 1) | watch.facts()


@pytest.mark.parametrize("timer", ["stopwatch", "profiler_stopwatch"])
@pytest.mark.parametrize("cache", ["cold", "warm"])
@pytest.mark.parametrize("us", [5, 20, 400])
def test_a_kernel_is_timed_without_its_launch(device, us, cache, timer):
    perf = timed(device, partial(device.queue_work, us / 1e3), cache, timer=timer)
    assert perf["median_ms"] == pytest.approx(us / 1e3, rel=0.01) and not perf.get("launch_bound")
    assert timer != "stopwatch" or perf["host_us"] == pytest.approx(LAUNCH_US)
    assert perf["clock_mhz"] == [CLOCK_MHZ] * 3 and not perf["throttled"]


@pytest.mark.parametrize(("cache", "us", "launch_bound"), [("cold", 5, False), ("warm", 5, True), ("warm", 900, False)])
def test_a_device_that_cannot_sleep_is_held_by_evictions_or_else_marked(device, cache, us, launch_bound):
    perf = timed(device, partial(device.queue_work, us / 1e3), cache, WithoutSleep)
    assert perf["launch_bound"] == launch_bound
    assert (perf["median_ms"] == pytest.approx(us / 1e3, rel=0.1)) != launch_bound


def test_a_call_that_waits_for_the_device_is_launch_bound_and_the_profiler_sees_through_it(device):
    def call():
        device.queue_work(0.005, name="first")
        device.synchronize()
        device.queue_work(0.01, name="second")

    assert timed(device, call)["launch_bound"]
    perf = timed(device, call, timer="profiler_stopwatch")
    assert perf["median_ms"] == pytest.approx(0.015) and list(perf["kernels_ms"]) == ["second", "first"]
    assert perf["kernels_ms"] == pytest.approx({"first": 0.005, "second": 0.01})


def test_work_that_overlaps_on_two_streams_counts_once(device):
    def call():
        device.queue_work(1, "other")
        device.queue_work(0.5)

    assert timed(device, call, timer="profiler_stopwatch")["median_ms"] == pytest.approx(1)
    perf = timed(device, call)
    assert perf["timer"] == "device_events_all_streams" and 1 < perf["median_ms"] < 1.1


def test_a_device_that_slows_as_it_heats_is_timed_hot_and_marked(device):
    def call():
        device.mhz = max(1000, CLOCK_MHZ - 1000 * device.clock.now())
        device.queue_work(CLOCK_MHZ / device.mhz)

    perf = timed(device, call)
    assert perf["median_ms"] == pytest.approx(1.5) and perf["throttled"]
    assert (perf["clock_mhz"][0], perf["clock_mhz"][2]) == (1000, pytest.approx(CLOCK_MHZ, rel=0.02))


def test_the_hosts_time_includes_a_second_thread_that_launches(device):
    device.queued_us = 200
    perf = timed(device, partial(device.queue_work, 0.005), "warm", AscendBackend)
    assert perf["host_us"] == pytest.approx(LAUNCH_US + 200, rel=0.05) and perf["launch_bound"]


def test_the_hosts_time_for_a_backward_pass_has_no_forward_pass(device):
    backend, is_ready = CudaBackend(), False
    backend.runtime = device

    def backward():
        for _ in range(1 if is_ready else 2):
            device.queue_work(0.005)

    watch = backend.stopwatch(backward, "warm")
    is_ready = True
    watch.totals_ms(1, 5)
    assert watch.facts()["host_us"] == pytest.approx(LAUNCH_US)
