"""A tensor's memory as integers."""

import torch
from torch import Tensor

INTEGERS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


def bits(tensor: Tensor) -> Tensor:
    """Views the same memory as integers, which every operation takes and on which NaN equals itself."""
    return tensor.view(INTEGERS[tensor.element_size()])
