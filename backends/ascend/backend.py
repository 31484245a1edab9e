from typing import Any

import torch

from backends.common.torch_device import TorchAccelerator
from runner.core.backend import require
from runner.core.errors import Unavailable

PLAIN_FORMATS = (0, 2)  # NCHW and ND


class AscendBackend(TorchAccelerator):
    device = "npu:0"
    setup_source = "import torch_npu"

    def open(self) -> None:
        release = torch.__version__.partition("+")[0]
        remedy = f"on an Ascend machine, install CANN, source its set_env.sh, and pip install torch_npu=={release}"
        self._torch_npu = require("torch_npu", remedy)
        self.runtime = vars(torch)["npu"]  # put there by importing torch_npu
        if not self.runtime.is_available():
            raise Unavailable("No Ascend NPU is visible: check npu-smi info and ASCEND_RT_VISIBLE_DEVICES")
        self.runtime.set_device(self.device)

    def describe(self) -> dict[str, Any]:
        facts = self.runtime.get_device_properties(0)
        return {
            "device": facts.name,
            "cube_cores": getattr(facts, "cube_core_num", None),
            "memory_bytes": facts.total_memory,
            "torch_npu": getattr(self._torch_npu, "__version__", None),
        }

    def is_plain(self, tensor: Any) -> bool:
        return int(self._torch_npu.get_npu_format(tensor)) in PLAIN_FORMATS
