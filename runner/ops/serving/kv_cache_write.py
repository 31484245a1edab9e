"""cache[slot // block_size, slot % block_size] = the token. A negative slot is skipped."""

import torch
from torch import Tensor


def reference(
    k: Tensor,
    v: Tensor,
    k_cache: Tensor,
    v_cache: Tensor,
    slots: Tensor,
    k_scale: Tensor | None,
    v_scale: Tensor | None,
) -> None:
    live, block_size = slots >= 0, k_cache.shape[1]
    for new, cache, scale in ((k, k_cache, k_scale), (v, v_cache, v_scale)):
        if scale is not None:
            largest = torch.finfo(cache.dtype).max
            new = (new.float() / scale).clamp(-largest, largest).to(cache.dtype)
        cache[slots[live] // block_size, slots[live] % block_size] = new[live]


def make(tokens: int, pages: int, block_size: int, probe: str | None) -> dict[str, Tensor]:
    order = torch.randperm(pages * block_size)
    if probe == "ends":
        order = torch.cat([torch.tensor([len(order) - 1, 0]), order[(order > 0) & (order < len(order) - 1)]])
    slots = order[:tokens]
    if probe == "padding":
        slots[::2] = -1
    return {"slots": slots}
