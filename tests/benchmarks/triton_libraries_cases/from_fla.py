import torch
import torch.nn.functional as F
from fla.ops.gated_delta_rule import chunk_gated_delta_rule
from fla.ops.gated_delta_rule.naive import naive_recurrent_gated_delta_rule
from fla.ops.gla import chunk_gla, fused_recurrent_gla
from fla.ops.gla.naive import naive_recurrent_gla
from fla.ops.hgrn import fused_recurrent_hgrn
from fla.ops.simple_gla import chunk_simple_gla


def hgrn(x, g):
    return fused_recurrent_hgrn(x, g)[0]


def decayed_linear_attention(q, k, v, g):
    return chunk_simple_gla(q, k, v, g)[0]


def naive_gla(q, k, v, g):
    return naive_recurrent_gla(q, k, v, g, output_final_state=True)


def gla_in_chunks(q, k, v, g):
    return chunk_gla(q, k, v, g, output_final_state=True)


def gla_step_by_step(q, k, v, g):
    return fused_recurrent_gla(q, k, v, g, output_final_state=True)


def unit_keys():
    """The delta rule diverges for longer keys."""
    return {"k": F.normalize(torch.randn(1, 70, 1, 32), dim=-1)}


def naive_delta_rule(q, k, v, g, beta):
    out, state = naive_recurrent_gated_delta_rule(q, k, v, beta, g, output_final_state=True)
    return out.to(q.dtype), state


def delta_rule_in_chunks(q, k, v, g, beta):
    return chunk_gated_delta_rule(q, k, v, g, beta, output_final_state=True)
