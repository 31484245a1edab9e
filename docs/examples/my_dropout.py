"""Dropout with a seed."""

import torch


def reference(x, p):
    return torch.nn.functional.dropout(x, p)


def _dropped(x, p, shape, seed):
    kept = torch.rand(shape, generator=torch.Generator().manual_seed(seed)) >= p
    return torch.where(kept, x.float() / (1 - p), 0).to(x.dtype)


def by_element(x, p, seed):
    return _dropped(x, p, x.shape, seed)


def by_column(x, p, seed):
    """Wrong: it forgets the row in each random number's offset."""
    return _dropped(x, p, x.shape[1:], seed)
