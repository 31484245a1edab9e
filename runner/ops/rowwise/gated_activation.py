"""out = activation(gate) × up, where each row of x holds both."""

from torch import Tensor
from torch.nn.functional import gelu, silu

GPT_OSS_LIMIT, GPT_OSS_SLOPE = 7.0, 1.702


def reference(x: Tensor, activation: str, gate: str) -> Tensor:
    first, second = x.float().unflatten(-1, (-1, 2)).unbind(-1) if gate == "interleaved" else x.float().chunk(2, -1)
    gates, up = (second, first) if gate == "last" else (first, second)
    if activation == "gpt_oss":
        gates, up = gates.clamp(max=GPT_OSS_LIMIT), up.clamp(-GPT_OSS_LIMIT, GPT_OSS_LIMIT) + 1
        return (gates * (GPT_OSS_SLOPE * gates).sigmoid() * up).to(x.dtype)
    curve = "tanh" if activation == "gelu_tanh" else "none"
    return ((silu(gates) if activation == "silu" else gelu(gates, approximate=curve)) * up).to(x.dtype)
