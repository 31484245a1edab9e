"""FlagGems as it is installed."""

import os
from importlib import import_module

os.environ["GEMS_VENDOR"] = "nvidia"  # or it would ask nvidia-smi


def op(name):
    return getattr(import_module(f"flag_gems.ops.{name}"), name)


def log_softmax(x):
    return op("log_softmax")(x, -1)


def argmax(x):
    return op("argmax")(x, -1)


def triu(x):
    return op("triu")(x)


def var_mean(x):
    return op("var_mean")(x, [-1])


def mv(a, b):
    return op("mv")(a, b)


def bmm(a, b):
    return op("bmm")(a, b)


def skip_layer_norm(x, residual, weight, bias, eps):
    return import_module("flag_gems.fused.skip_layernorm").skip_layer_norm(x, residual, weight.shape, weight, bias, eps)
