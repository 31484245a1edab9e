"""Matrix products to try the runner on. They import nothing from it."""

import torch


def split_k(a, b, tile=128):
    out = torch.zeros(len(a), b.shape[1], device=a.device)
    for start in range(0, len(b), tile):
        out.addmm_(a[:, start : start + tile].float(), b[start : start + tile].float())
    return out.to(a.dtype)


def whole_tiles(a, b, rows=64):
    """Wrong: past one tile of rows, it forgets the last, partial one."""
    out = torch.zeros(len(a), b.shape[1], dtype=a.dtype, device=a.device)
    end = len(a) // rows * rows or len(a)
    out[:end] = a[:end].float() @ b.float()
    return out
