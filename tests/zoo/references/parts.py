"""Ways to sum and to round that the kernels share."""

import torch


def serial_sum(terms):
    """One float32 term at a time, along the last axis, which is kept."""
    return torch.from_numpy(terms.float().numpy().cumsum(-1, dtype="float32")[..., -1:].copy())


def tiled_sum(terms, tile, running=torch.float32):
    total = torch.zeros((*terms.shape[:-1], 1), dtype=running)
    for part in terms.float().split(tile, -1):
        total = (total + part.sum(-1, keepdim=True)).to(running)
    return total.float()


def through(values, dtype):
    return values.to(dtype).float()
