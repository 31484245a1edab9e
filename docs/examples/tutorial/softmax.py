import torch
import triton
import triton.language as tl


def reference(x):
    return x.float().softmax(-1).to(x.dtype)


@triton.jit
def _softmax(x, out, width, BLOCK: tl.constexpr):
    columns = tl.arange(0, BLOCK)
    offsets = tl.program_id(0) * width + columns
    row = tl.load(x + offsets, mask=columns < width, other=0.0).to(tl.float32)
    weights = tl.exp(row - tl.max(row))
    tl.store(out + offsets, weights / tl.sum(weights), mask=columns < width)


def softmax(x):
    rows, width = x.shape
    out = torch.empty_like(x)
    _softmax[(rows,)](x, out, width, triton.next_power_of_2(width))
    return out
