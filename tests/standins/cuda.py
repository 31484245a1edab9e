"""The CUDA backend over a stand-in runtime."""

import os

import torch

from backends.cuda.backend import CudaBackend
from tests.standins.device import Runtime


class StandInCuda(CudaBackend):
    def open(self):
        major, minor = divmod(int(os.environ.get("STAND_IN_SM", "90")), 10)
        runtime = Runtime(
            "cuda", "CUDA_VISIBLE_DEVICES", has_float64=True, major=major, minor=minor, multi_processor_count=132
        )
        for name in (name for name in vars(Runtime) if not name.startswith("_")):
            setattr(torch.cuda, name, getattr(runtime, name))
        super().open()
