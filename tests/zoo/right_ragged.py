import torch

from tests.zoo.ragged_parts import csa, hca, mla, swa, takes
from tests.zoo.registry import right

FEW = {"batch": 1, "q_len": 3, "num_heads": 3}


def _prescaled(q, scale):
    return (q.float() * scale).to(q.dtype)


@right("paged_mla", dtype="fp16", **FEW)
@takes("paged_mla")
def mla_with_a_new_cache(q_nope, q_pe, scale, **x):
    return mla(_prescaled(q_nope, scale), _prescaled(q_pe, scale), scale=1.0, **x)


@right("dsv4_swa", **FEW)
@takes("dsv4_swa")
def swa_prescaled(q, scale, **x):
    return swa(_prescaled(q, scale), scale=1.0, **x)


@right("dsv4_hca", **FEW)
@takes("dsv4_hca")
def hca_prescaled(q, scale, **x):
    return hca(_prescaled(q, scale), scale=1.0, **x)


@right("dsv4_csa", **FEW | {"context_len": 33})
@takes("dsv4_csa")
def csa_with_a_rounded_window(window_acc, window_l, window_m, **x):
    normalised = (window_acc / window_l[..., None]).to(window_acc.dtype)
    return csa(**x, window_acc=normalised, window_l=torch.ones_like(window_l), window_m=window_m + window_l.log())
