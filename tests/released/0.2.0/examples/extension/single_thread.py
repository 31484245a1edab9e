"""A backend: the host, timed on one thread. A real one starts its vendor's runtime in `open`."""

import time

import psutil
import torch

from runner.extend import Backend


class SingleThread(Backend):
    device = "cpu"  # the torch device that kernels get their tensors on
    shares_host_memory = True
    timer = "wall_clock"

    def open(self):
        """Raise runner.extend.Unavailable here if the device is missing."""

    def describe(self):
        return {"device": "one thread of the host's CPU"}

    def free_memory(self):
        return psutil.virtual_memory().available

    def synchronize(self):
        """Wait for the device here, and raise any fault that it met."""

    def time_ms(self, call, repeats):
        torch.set_num_threads(1)
        start = time.perf_counter()
        for _ in range(repeats):
            call()
        self.synchronize()
        return 1e3 * (time.perf_counter() - start)
