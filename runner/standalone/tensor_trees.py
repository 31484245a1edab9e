"""Tensors by name, and tensors among nested arguments."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

Tensors = dict[str, Tensor]
Call = Callable[[Tensors], Tensors]
_PLAIN = frozenset({int, float, bool, type(None), torch.dtype})  # asking whether one is a Tensor is slow


def each(change: Callable[[Tensor], Any], tree: Any) -> Any:
    """Apply `change` to the tensors in an operator's arguments or results."""
    if isinstance(tree, Tensor):
        return change(tree)
    if isinstance(tree, (tuple, list)):
        items = [item if type(item) in _PLAIN else each(change, item) for item in tree]
        return items if isinstance(tree, list) else tuple(items)
    return {key: each(change, item) for key, item in tree.items()} if isinstance(tree, dict) else tree


def tensors_in(tree: Any) -> list[Tensor]:
    if isinstance(tree, Tensor):
        return [tree]
    found: list[Tensor] = []
    for item in tree.values() if isinstance(tree, dict) else tree if isinstance(tree, (tuple, list)) else ():
        if type(item) not in _PLAIN:
            found += tensors_in(item)
    return found


def device_of(tensors: Tensors) -> torch.device:
    devices = (tensor.device for tensor in tensors.values())
    return next((device for device in devices if device.type != "cpu"), torch.device("cpu"))
