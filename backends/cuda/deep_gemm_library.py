"""What the DeepGEMM adapters need to know of the installed library and the GPU."""

import re
from types import ModuleType

import torch

from backends.common.limits import on_nvidia, sm
from runner.core.backend import require
from runner.core.kernel import Facts


def library() -> ModuleType:
    return require("deep_gemm", "build it from github.com/deepseek-ai/DeepGEMM")


def release() -> tuple[int, ...]:
    """The earliest releases have no version number."""
    return tuple(map(int, re.findall(r"\d+", getattr(library(), "__version__", "2.1"))[:2]))


def family() -> int:
    """Gives 9 for SM90, 10 for SM100, and so on."""
    return torch.cuda.get_device_properties(0).major


def supported_gpu(device_facts: Facts) -> tuple[bool, str]:
    return on_nvidia(device_facts)[0] and (sm(device_facts) or 90) // 10 in (9, 10), "an SM90 or SM100 GPU"
