"""A problem in KernelBench's format."""

import torch
from torch import nn


class Model(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.linear = nn.Linear(width, width)

    def forward(self, x):
        return self.linear(x).relu()


batch_size = 1024
width = 256


def get_inputs():
    return [torch.rand(batch_size, width)]


def get_init_inputs():
    return [width]
