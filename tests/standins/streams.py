"""The queues of a modelled asynchronous device: a launch returns at once, and events are stamped in their turn."""

import ctypes
import os
import time
from collections import defaultdict

CLOCK_MHZ = 1500
SPIN_KERNEL = "at::cuda::(anonymous namespace)::spin_kernel(long)"


class HostClock:
    now = staticmethod(time.perf_counter)

    def wait_until(self, moment):
        while self.now() < moment:
            pass


class MadeUpClock:
    """It moves only when the model says so, and so a test's figures do not depend on the machine."""

    seconds = 0.0

    def now(self):
        return self.seconds

    def wait_until(self, moment):
        self.seconds = max(self.seconds, moment)


class Streams:
    def __init__(self, clock=None, launch_us=0.0):
        self.clock, self.launch_us, self.mhz = clock or HostClock(), launch_us, CLOCK_MHZ
        self.queued_us, self._launched_until = 0.0, 0.0  # what a second thread takes to launch, and when it is done
        self.trace = None  # while a profiler runs: each kernel's name, start and end
        self._busy_until = defaultdict(float)

    def queue_work(self, milliseconds, stream="own", name="work", launch_us=None):
        self.clock.wait_until(self.clock.now() + (self.launch_us if launch_us is None else launch_us) / 1e6)
        self._launched_until = max(self._launched_until, self.clock.now()) + (name == "work") * self.queued_us / 1e6
        self.occupy(self._launched_until, milliseconds / 1e3, stream, name)

    def current_stream(self):
        return Stream(self)

    def occupy(self, launched, seconds, stream, name):
        start = max(launched, self._busy_until[stream])
        self._busy_until[stream] = start + seconds
        if self.trace is not None:
            self.trace.append((name, start, start + seconds))

    def _sleep(self, cycles):
        self.queue_work(cycles / self.mhz / 1e3, name=SPIN_KERNEL, launch_us=self.launch_us / 10)

    def synchronize(self, device=None):
        self.clock.wait_until(max(self._busy_until.values(), default=0))

    def Event(self, enable_timing=False):
        return Event(enable_timing, self)


class Stream:
    _as_parameter_ = ctypes.c_void_p(1)

    def __init__(self, streams):
        self._streams = streams

    @property
    def npu_stream(self):
        self._streams.clock.wait_until(self._streams._launched_until)
        return 1


class Event:
    def __init__(self, timing, streams):
        self.timing, self.streams, self.at = timing, streams, None

    def record(self):
        self.streams.queue_work(0, name=None, launch_us=self.streams.launch_us / 20)
        self.at = self.streams._busy_until["own"]

    def query(self):
        return self.at <= self.streams.clock.now()

    def elapsed_time(self, end):
        assert self.timing and end.timing, "Both events must be created with argument 'enable_timing=True'"
        assert self.query() and end.query(), "Both events must be completed before calculating elapsed time"
        return (end.at - self.at) * 1e3 * float(os.environ.get("STAND_IN_TIMER_FACTOR", "1"))
