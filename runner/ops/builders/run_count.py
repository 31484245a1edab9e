"""Counts what one run of a reference takes. torch's own FLOP counter imports Triton and the compiler, for seconds."""

import weakref
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from runner.numerics.derived.as_written import with_wide_products
from runner.standalone.tensor_trees import tensors_in

# For each product, the place of its left operand, whose last axis is summed over.
LEFT_OPERAND = dict.fromkeys(["mm", "bmm", "mv", "dot", "_int_mm", "_scaled_mm"], 0) | dict.fromkeys(
    ["addmm", "baddbmm", "addmv"], 1
)
# In training, these change their running statistics without telling torch.
BATCH_NORMS = ("native_batch_norm", "cudnn_batch_norm", "miopen_batch_norm")


class RunCount(TorchDispatchMode):
    flops = 0  # two for each term of each matrix product, convolution and fused attention
    steps = elements = 0  # the steps that are no views, and the elements that they read
    largest = 0  # in elements, of any step's result
    weights = 0  # the elements of the tensors that it reads, and that are neither given nor made
    peak_bytes = peak_elements = 0  # of the tensors that it has made, at any one time

    def __init__(self, given: Iterable[Tensor] = ()) -> None:
        super().__init__()
        self._known = weakref.WeakSet(tensor.untyped_storage() for tensor in given)
        self._live_bytes = self._live_elements = 0

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result, name = with_wide_products(func, args, kwargs or {}), func.overloadpacket.__name__.removesuffix("_")
        if not func.is_view:
            self.steps += 1
            self._count_memory(tensors_in(args), tensors_in(result))
        if name in BATCH_NORMS and args[5]:
            for statistic in tensors_in(args[3:5]):
                torch.autograd.graph.increment_version(statistic)
        if name in LEFT_OPERAND:
            self.flops += 2 * result.numel() * args[LEFT_OPERAND[name]].shape[-1]
        elif name == "convolution":
            is_transposed = args[6]
            self.flops += 2 * (args[0] if is_transposed else result).numel() * args[1].shape[1:].numel()
        elif name == "convolution_backward":
            is_transposed, passes = args[7], sum(args[10][:2])
            self.flops += 2 * passes * args[1 if is_transposed else 0].numel() * args[2].shape[1:].numel()
        elif name.startswith("_scaled_dot_product"):
            is_backward = "backward" in name
            q, k, v = args[is_backward : 3 + is_backward]
            self.flops += (5 if is_backward else 2) * q.shape[:-1].numel() * k.shape[-2] * (q.shape[-1] + v.shape[-1])
            self._note_peak(q.shape[:-1].numel() * k.shape[-2], 0)  # only a replay holds the scores
        return result

    def _count_memory(self, operands: list[Tensor], results: list[Tensor]) -> None:
        self.elements += sum(each.numel() for each in operands)
        self.weights += sum(each.numel() for each in operands if self._is_new(each))
        for result in filter(self._is_new, results):
            self._note_peak(result.numel(), result.nbytes)
            self._change_live(result.numel(), result.nbytes)
            weakref.finalize(result.untyped_storage(), self._change_live, -result.numel(), -result.nbytes)

    def _is_new(self, tensor: Tensor) -> bool:
        if tensor.layout != torch.strided or tensor.untyped_storage() in self._known:
            return False
        self._known.add(tensor.untyped_storage())
        return True

    def _note_peak(self, elements: int, nbytes: int) -> None:
        """Counts one more intermediate result beside those that are alive."""
        self.largest = max(self.largest, elements)
        self.peak_elements = max(self.peak_elements, self._live_elements + elements)
        self.peak_bytes = max(self.peak_bytes, self._live_bytes + nbytes)

    def _change_live(self, elements: int, nbytes: int) -> None:
        self._live_elements += elements
        self._live_bytes += nbytes
