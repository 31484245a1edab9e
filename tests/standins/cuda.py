"""The CUDA backend over a stand-in runtime."""

import os

import torch

from backends.cuda.backend import CudaBackend
from tests.standins.device import Runtime

PATCHED = ("is_available", "set_device", "get_device_properties", "synchronize", "empty_cache", "mem_get_info", "Event")


class StandInCuda(CudaBackend):
    def open(self):
        major, minor = divmod(int(os.environ.get("STAND_IN_SM", "90")), 10)
        runtime = Runtime("cuda", has_float64=True, major=major, minor=minor, multi_processor_count=132)
        for name in (*PATCHED, "fault"):
            setattr(torch.cuda, name, getattr(runtime, name))
        super().open()
