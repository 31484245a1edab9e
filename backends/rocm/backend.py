from functools import cached_property
from typing import Any

import torch

from backends.cuda.backend import CudaBackend
from runner.core.errors import Unavailable

# The runtime reports only the L2 cache. Behind it, MI300 and MI350 have an Infinity Cache of 256 MiB.
EVICTION_BYTES = 2**29
# What the runtime calls any chip if it cannot find its list of names, as in a virtual environment.
NAMELESS = ("AMD Radeon Graphics", "")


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
        facts = self.runtime.get_device_properties(0)
        architecture, name = facts.gcnArchName.partition(":")[0], facts.name
        if name in NAMELESS:
            size = f"{facts.multi_processor_count} CUs, {facts.total_memory / 2**30:.0f} GiB"
            name = f"{name or NAMELESS[0]} ({architecture}, {size})"
        fp8 = "float8_e4m3fnuz" if architecture.startswith("gfx94") else "float8_e4m3fn"
        return {"device": name, "architecture": architecture, "hip": torch.version.hip, "fp8": fp8}

    def eviction_bytes(self) -> int:
        return EVICTION_BYTES

    def sanitizer(self, tool: str) -> None:  # type: ignore[override]
        return None
