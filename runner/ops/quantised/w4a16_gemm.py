"""out = x @ w, where w[i, j] = (q[i, j] − zero[i // group_size, j]) × scales[i // group_size, j]"""

import torch
from torch import Tensor

# Which four bits of a word hold each of its eight values.
PLAIN, AWQ = (0, 1, 2, 3, 4, 5, 6, 7), (0, 4, 1, 5, 2, 6, 3, 7)


def reference(x: Tensor, qweight: Tensor, scales: Tensor, qzeros: Tensor, packing: str) -> Tensor:
    order = AWQ if packing == "awq" else PLAIN
    q = _unpacked(qweight.T, order).T if packing.startswith("gptq") else _unpacked(qweight, order)
    zeros = _unpacked(qzeros, order) + int(packing == "gptq_v1")
    w = (q.unflatten(0, (len(scales), -1)) - zeros[:, None]).float() * scales.float()[:, None]
    return (x.float() @ w.flatten(0, 1)).to(x.dtype)


def _unpacked(words: Tensor, order: tuple[int, ...]) -> Tensor:
    return ((words[..., None] >> 4 * torch.tensor(order, dtype=torch.int32, device=words.device)) & 15).flatten(-2)
