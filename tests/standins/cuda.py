"""The CUDA and ROCm backends over a stand-in runtime."""

import os
import sys
from functools import cache, partial

import torch

from backends.cuda.backend import CudaBackend
from backends.rocm.backend import RocmBackend
from tests.standins.device import Runtime, profile


@cache
def install():
    """With STAND_IN_GFX, it is a ROCm build of torch."""
    major, minor = divmod(int(os.environ.get("STAND_IN_SM", "90")), 10)
    facts = {"major": major, "minor": minor, "multi_processor_count": 132, "uuid": "0-0-0-0"}
    variable, bad_index = "CUDA_VISIBLE_DEVICES", "CUDA error: device-side assert triggered"
    if architecture := os.environ.get("STAND_IN_GFX"):
        torch.version.hip, bad_index = "stand-in", "HIP error: an illegal memory access was encountered"
        facts |= {"major": 9, "minor": 4, "gcnArchName": f"{architecture}:sramecc+:xnack-"}
        facts |= {"multi_processor_count": 304}
        variable = "HIP_VISIBLE_DEVICES" if "HIP_VISIBLE_DEVICES" in os.environ else variable
    runtime = Runtime("cuda", variable, has_float64=True, bad_index=bad_index, **facts)
    for name in (name for name in dir(Runtime) if not name.startswith("_") or name == "_sleep"):
        setattr(torch.cuda, name, getattr(runtime, name))
    torch.profiler.profile = partial(profile, runtime)
    sys.modules["triton"] = None  # it would look for a real driver


class StandIn:
    def __init__(self):
        install()


class StandInCuda(StandIn, CudaBackend):
    pass


class StandInRocm(StandIn, RocmBackend):
    pass
