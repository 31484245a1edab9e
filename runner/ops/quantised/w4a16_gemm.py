"""out = x @ w, where w[i, j] = (q[i, j] − zero[i // group_size, j]) × scales[i // group_size, j].

FP4 weights have no zero points, and lie as b does in scaled_gemm. NVFP4 also has × alpha.
"""

import torch
from torch import Tensor

from runner.ops.quantised.scaled_gemm import dequantised

# Which four bits of a word hold each of its eight values.
PLAIN, AWQ = (0, 1, 2, 3, 4, 5, 6, 7), (0, 4, 1, 5, 2, 6, 3, 7)


def reference(
    x: Tensor, qweight: Tensor, scales: Tensor, qzeros: Tensor | None, packing: str, alpha: Tensor | None = None
) -> Tensor:
    if qzeros is None:
        out = x.float() @ dequantised(qweight, scales, 1, x.shape[1] // scales.shape[1]).T
        return (out if alpha is None else out * alpha).to(x.dtype)
    order = AWQ if packing == "awq" else PLAIN
    q = _unpacked(qweight.T, order).T if packing.startswith("gptq") else _unpacked(qweight, order)
    zeros = _unpacked(qzeros, order) + int(packing == "gptq_v1")
    w = (q.unflatten(0, (len(scales), -1)) - zeros[:, None]).float() * scales.float()[:, None]
    return (x.float() @ w.flatten(0, 1)).to(x.dtype)


def _unpacked(words: Tensor, order: tuple[int, ...]) -> Tensor:
    return ((words[..., None] >> 4 * torch.tensor(order, dtype=torch.int32, device=words.device)) & 15).flatten(-2)
