from typing import Any

import torch

from backends.common.torch_device import TorchAccelerator
from runner.core.backend import require
from runner.core.errors import Unavailable

PLAIN_FORMATS = (0, 2)  # NCHW and ND


class AscendBackend(TorchAccelerator):
    device = "npu:0"
    setup_source = "import torch_npu"

    def find_runtime(self) -> Any:
        release = torch.__version__.partition("+")[0]
        remedy = f"on an Ascend machine, install CANN, source its set_env.sh, and pip install torch_npu=={release}"
        self._torch_npu = require("torch_npu", remedy)
        runtime = vars(torch)["npu"]  # put there by importing torch_npu
        if not runtime.is_available():
            raise Unavailable("No Ascend NPU is visible: check npu-smi info and ASCEND_RT_VISIBLE_DEVICES")
        return runtime

    def open(self) -> None:
        super().open()
        self.has_nan = bool(self.runtime.utils.is_support_inf_nan())

    def describe(self) -> dict[str, Any]:
        facts = self.runtime.get_device_properties(0)
        version_of = getattr(self.runtime.utils, "get_cann_version", lambda module: None)  # older releases lack it
        return {
            "device": facts.name,
            "cube_cores": getattr(facts, "cube_core_num", None),
            "memory_bytes": facts.total_memory,
            "torch_npu": getattr(self._torch_npu, "__version__", None),
            "cann": version_of("CANN") or None,
            "driver": version_of("DRIVER") or None,
            "has_nan": self.has_nan,
        }

    def wait_for_launches(self) -> None:
        """torch_npu launches from a second thread. It gives a stream's handle only once that has caught up."""
        _ = self.runtime.current_stream().npu_stream

    def is_plain(self, tensor: Any) -> bool:
        return int(self._torch_npu.get_npu_format(tensor)) in PLAIN_FORMATS
