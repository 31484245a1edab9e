from fla.ops.hgrn import fused_recurrent_hgrn
from fla.ops.simple_gla import chunk_simple_gla


def hgrn(x, g):
    return fused_recurrent_hgrn(x, g)[0]


def decayed_linear_attention(q, k, v, g):
    return chunk_simple_gla(q, k, v, g)[0]
