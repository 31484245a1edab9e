"""Decodes FP8 values."""

import torch
from torch import Tensor

# By table, which is several times faster than torch's own conversion.
E4M3_VALUES = torch.arange(256).to(torch.uint8).view(torch.float8_e4m3fn).double()


def decode_e4m3(codes: Tensor) -> Tensor:
    return E4M3_VALUES.to(codes.device).index_select(0, codes.flatten().int()).view(codes.shape)
