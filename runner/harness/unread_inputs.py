"""Finds by experiment the elements of an updated input that the reference overwrites without reading them.

A caller may pass anything there, such as memory from torch.empty, so they get poison as a result's buffer does.
"""

from collections.abc import Callable, Iterable

import torch
from torch import Tensor

from runner.numerics.bits import bits
from runner.ops.draw import Tensors


def overwritten_unread(results_on: Callable[[Tensors], Tensors], tensors: Tensors, updated: Iterable[str]) -> Tensors:
    """Gives a mask for each of the `updated` inputs that has such elements."""
    masks, usual = {}, Tensors()
    for name in sorted(name for name in updated if tensors[name].is_floating_point() and tensors[name].numel()):
        usual = usual or results_on(tensors)
        try:
            mask = _unread(results_on, tensors, name, usual)
        except Exception:  # it looks at the values, if only to assert them
            continue
        if mask.any():
            masks[name] = mask
    return masks


def _unread(results_on: Callable[[Tensors], Tensors], tensors: Tensors, name: str, usual: Tensors) -> Tensor:
    old = tensors[name]

    def results_with(value: float, where: Tensor) -> Tensors:
        filled = bits(old).masked_fill(where, int(bits(torch.tensor([value]).to(old.dtype)))).view(old.dtype)
        return results_on(tensors | {name: filled})

    # A comparison ignores NaN, as in a running maximum, so the ends of the range are tried as well.
    values = torch.nan, torch.finfo(old.dtype).max, torch.finfo(old.dtype).min
    mask = everywhere = torch.ones(old.shape, dtype=torch.bool, device=old.device)
    for value in values:
        mask = mask & (bits(results_with(value, everywhere)[name]) == bits(usual[name]))
        if not mask.any():
            return mask
    # An element that is overwritten may first have been read for another one.
    for value in values:
        if not all(torch.equal(bits(each), bits(usual[key])) for key, each in results_with(value, mask).items()):
            return ~everywhere
    return mask
