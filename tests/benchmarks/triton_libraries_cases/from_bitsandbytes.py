"""The Triton optimizer of bitsandbytes, and the plain one that it uses on other devices."""

from bitsandbytes.backends.default.ops import _optimizer_update_32bit
from bitsandbytes.backends.triton.kernels_optim import name2optimizer_id, optimizer_update_32bit_impl

SETTINGS = {"unorm_vec": None, "max_unorm": 0.0, "param_norm": 0.0, "beta1": 0.9, "beta2": 0.999, "beta3": 0.0}
SETTINGS |= {"alpha": 0.0, "eps": 1e-8, "weight_decay": 0.01, "step": 3, "lr": 1e-3, "gnorm_scale": 1.0}


def plain_adam(g, p, m, v):
    _optimizer_update_32bit(g, p, m, v, **SETTINGS, optimizer_id=name2optimizer_id["adam"])


def adam(g, p, m, v):
    optimizer_update_32bit_impl("adam", g, p, m, v, **SETTINGS)
