"""Counts the FLOPs of the products in a reference. torch's own counter imports Triton and the compiler, for seconds."""

from typing import Any

from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

# For each product, the place of its left operand, whose last axis is summed over.
LEFT_OPERAND = dict.fromkeys(["mm", "bmm", "mv", "dot", "_int_mm", "_scaled_mm"], 0) | dict.fromkeys(
    ["addmm", "baddbmm", "addmv"], 1
)


class FlopCount(TorchDispatchMode):
    """Two for each term of each matrix product, convolution and fused attention."""

    total = steps = elements = 0  # also the steps that are no views, and the elements that they read

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result, name = func(*args, **kwargs or {}), func.overloadpacket.__name__.removesuffix("_")
        if not func.is_view:
            self.steps += 1
            self.elements += sum(each.numel() for each in args if isinstance(each, Tensor))
        if name in LEFT_OPERAND:
            self.total += 2 * result.numel() * args[LEFT_OPERAND[name]].shape[-1]
        elif name == "convolution":
            is_transposed = args[6]
            self.total += 2 * (args[0] if is_transposed else result).numel() * args[1].shape[1:].numel()
        elif name == "convolution_backward":
            is_transposed, passes = args[7], sum(args[10][:2])
            self.total += 2 * passes * args[1 if is_transposed else 0].numel() * args[2].shape[1:].numel()
        elif name.startswith("_scaled_dot_product"):
            is_backward = "backward" in name
            q, k, v = args[is_backward : 3 + is_backward]
            self.total += (5 if is_backward else 2) * q.shape[:-1].numel() * k.shape[-2] * (q.shape[-1] + v.shape[-1])
        return result
