"""An op: its shape, its inputs, its float64 reference, and a kernel."""

from dataclasses import dataclass

import torch

from runner.extend import Shape, Size, TensorSpec, expected_sum, plain_inputs


@dataclass(frozen=True, kw_only=True)
class RmsNorm(Shape):
    op = "rms_norm"
    counts, extents = ("rows",), ("width",)  # what a hunt varies

    rows: Size
    width: Size
    eps: float = 1e-6

    def inputs(self):
        return {"x": TensorSpec((self.rows, self.width), self.dtype), "weight": TensorSpec((self.width,), self.dtype)}

    def outputs(self):
        return {"out": TensorSpec((self.rows, self.width), self.result_dtype, ("row", "channel"))}

    def settings(self):
        return {"eps": self.eps}

    def flops(self):
        return 4 * self.rows * self.width


INPUTS = plain_inputs(probed="x")


def reference(shape, tensors, arithmetic, device):
    x, weight = tensors["x"].double(), tensors["weight"].double()
    out = x / (x.square().mean(-1, keepdim=True) + shape.eps).sqrt() * weight
    return {"out": expected_sum(out, arithmetic, terms=shape.width, roundings=1)}


def kernel(x, weight, eps):
    wide = x.float()
    return (wide * torch.rsqrt(wide.square().mean(-1, keepdim=True) + eps)).to(x.dtype) * weight
