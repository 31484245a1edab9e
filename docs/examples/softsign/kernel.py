from pathlib import Path

import torch

torch.ops.load_library(Path(__file__).with_name("softsign.so"))


def reference(x):
    return x / (1 + x.abs())


def softsign(x):
    return torch.ops.example.softsign(x)
