"""FlagGems' own kernels, launch code and configs for NVIDIA, without its caches of kernels and timings."""

import contextlib
import os
import sys
from importlib import import_module
from types import SimpleNamespace

import triton
from stand_ins import bare

os.environ["GEMS_VENDOR"] = "nvidia"
bare("flag_gems", "flag_gems.ops", "flag_gems.fused", "flag_gems.utils")
import_module("flag_gems.runtime").torch_device_fn = SimpleNamespace(device=contextlib.nullcontext)
utils = sys.modules["flag_gems.utils"]
utils.libentry = lambda: lambda kernel: kernel
utils.libtuner = lambda configs, key, **_: triton.autotune(configs, key)
utils.dim_compress = import_module("flag_gems.utils.shape_utils").dim_compress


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
