"""Runs a problem's own code for inputs under a seed, and tells which tensors are plain noise and so may be probed."""

import random
from collections.abc import Callable
from typing import Any

import numpy
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

DRAWS = ("rand", "randn", "rand_like", "randn_like")
SCALINGS = ("mul", "div", "__mul__", "__rmul__", "__truediv__", "to", "float", "half", "bfloat16", "contiguous")


class _PlainDraws(TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        self.plain: list[Tensor] = []

    def has(self, value: Any) -> bool:
        return any(value is each and not each._version for each in self.plain)

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result, name = func(*args, **kwargs or {}), getattr(func, "__name__", "")
        large = [each for each in args if isinstance(each, Tensor) and each.dim()]
        is_plain = name in DRAWS or (name in SCALINGS and len(large) == 1 and self.has(large[0]))
        if is_plain and result.is_floating_point() and result.dim():
            self.plain.append(result)
        return result


def drawn(function: Callable[[], Any], seed: int) -> tuple[Any, Callable[[Any], bool]]:
    """What it returns, and a test of whether a value is at most scaled noise. A mask or a softmax is not."""
    random.seed(seed)
    numpy.random.seed(seed % 2**32)
    with torch.random.fork_rng(devices=[]), _PlainDraws() as draws:
        torch.default_generator.manual_seed(seed)
        return function(), draws.has
