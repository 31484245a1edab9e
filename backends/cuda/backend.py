from types import MappingProxyType
from typing import Any

import torch

from backends.common.torch_device import TorchAccelerator
from backends.cuda.sanitizer import ComputeSanitizer
from runner.core.backend import Call, Sanitizer
from runner.core.errors import Unavailable

REDUCED_SUMS = (
    "torch.matmul does this unless torch.backends.cuda.matmul.allow_bf16_reduced_precision_reduction, "
    "or its fp16 twin, is False"
)


class CudaBackend(TorchAccelerator):
    precision_advice = MappingProxyType({"half_accumulate": REDUCED_SUMS})
    device = reference_device = "cuda:0"

    def open(self) -> None:
        self.runtime = torch.cuda
        if not self.runtime.is_available():
            if torch.version.cuda is None:
                raise Unavailable(f"This torch ({torch.__version__}) was built without CUDA: install a CUDA build")
            raise Unavailable("No CUDA device is visible: check nvidia-smi and CUDA_VISIBLE_DEVICES")
        self.runtime.set_device(0)

    def describe(self) -> dict[str, Any]:
        facts = self.runtime.get_device_properties(0)
        return {
            "device": facts.name,
            "compute_capability": f"{facts.major}.{facts.minor}",
            "multiprocessors": facts.multi_processor_count,
            "memory_bytes": facts.total_memory,
            "cuda": torch.version.cuda,
        }

    def capture(self, call: Call) -> Call:
        # Libraries set up their workspaces in the first call on a stream, which must not be the captured one.
        stream, graph = self.runtime.Stream(), self.runtime.CUDAGraph()
        self.synchronize()
        with self.runtime.stream(stream):
            call()
            self.synchronize()
            with self.runtime.graph(graph, stream=stream):
                returned = call()

        def replay() -> Any:
            graph.replay()
            return returned

        return replay

    def sanitizer(self, tool: str) -> Sanitizer:
        return ComputeSanitizer(tool)
