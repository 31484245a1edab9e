"""A solution to 1_Linear_ReLU.py."""

import torch
from torch import nn


class ModelNew(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.linear = nn.Linear(width, width)

    def forward(self, x):
        return torch.addmm(self.linear.bias, x, self.linear.weight.T).clamp_(min=0)
