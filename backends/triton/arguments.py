"""The tensors among a launch's arguments."""

from collections.abc import Iterator, Mapping
from typing import Any

import torch


def members_of(name: str, value: tuple[Any, ...]) -> dict[str, Any]:
    names = [f"{name}.{field}" for field in getattr(value, "_fields", ())]
    return dict(zip(names or [f"{name}[{number}]" for number in range(len(value))], value, strict=True))


def named_tensors(arguments: Mapping[str, Any]) -> Iterator[tuple[str, torch.Tensor]]:
    for name, value in arguments.items():
        if isinstance(value, tuple):
            yield from named_tensors(members_of(name, value))
        elif isinstance(value, torch.Tensor):
            yield name, value
        elif hasattr(value, "base"):  # a descriptor, or a tensor that is reinterpreted
            yield from named_tensors({name: value.base})
