"""Kernels that take lengths, write a cache, or get a padded batch."""

import torch


def append(new, cache, slots):
    """The reference: row i of `new` goes to row slots[i] of the cache, unless that is -1."""
    is_used = slots >= 0
    cache[slots[is_used]] = new[is_used]


def distinct_slots(tokens, capacity):
    """Gives every third token no slot, as a padded batch does."""
    slots = torch.randperm(capacity)[:tokens]
    slots[2::3] = -1
    return {"slots": slots}


def append_all(new, cache, slots):
    """Wrong: a slot of -1 is the cache's last row."""
    cache[slots] = new


def mean_pool(x, lengths):
    """The reference: the mean of each sequence's first `lengths` tokens."""
    is_token = torch.arange(x.shape[1]) < lengths[:, None]
    return (x.float().where(is_token[..., None], 0).sum(1) / lengths[:, None]).to(x.dtype)


def padding(x, lengths):
    return {"x": torch.arange(x.shape[1]) >= lengths[:, None]}


def pool_by_mask(x, lengths):
    """Wrong if the padding holds NaN: it multiplies by the mask."""
    is_token = torch.arange(x.shape[1]) < lengths[:, None]
    return ((x.float() * is_token[..., None]).sum(1) / lengths[:, None]).to(x.dtype)


def pool_by_tiles(x, lengths, tile=32):
    """Wrong for a batch that is padded to more than one tile."""
    return mean_pool(x[:, :tile], lengths)
