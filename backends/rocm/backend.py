from functools import cached_property
from typing import Any

import torch

from backends.cuda.backend import CudaBackend
from runner.core.errors import Unavailable

# The runtime reports only the L2 cache. Behind it, MI300 and MI350 have an Infinity Cache of 256 MiB.
EVICTION_BYTES = 2**29


class RocmBackend(CudaBackend):
    """A ROCm build of torch offers its GPUs as torch.cuda."""

    def find_runtime(self) -> Any:
        if not torch.version.hip:
            raise Unavailable(f"This torch ({torch.__version__}) was built without ROCm: install a ROCm build")
        if not torch.cuda.is_available():
            raise Unavailable("No ROCm device is visible: check rocm-smi and HIP_VISIBLE_DEVICES")
        return torch.cuda

    @cached_property
    def vendor_facts(self) -> dict[str, Any]:
        architecture = self.runtime.get_device_properties(0).gcnArchName.partition(":")[0]
        fp8 = "float8_e4m3fnuz" if architecture.startswith("gfx94") else "float8_e4m3fn"
        return {"architecture": architecture, "hip": torch.version.hip, "fp8": fp8}

    def eviction_bytes(self) -> int:
        return EVICTION_BYTES

    def sanitizer(self, tool: str) -> None:  # type: ignore[override]
        return None
