import torch
from torch.nn.functional import conv1d, pad, silu, softplus

from tests.zoo.llm_ops.registry import right, wrong


@right("causal_conv1d")
def rounded_before_silu(x, weight, bias, initial_state):
    history = torch.cat([initial_state, x], -1)
    out = conv1d(history.float(), weight.float()[:, None], bias.float(), groups=len(weight))
    return silu(out.to(x.dtype)), history[..., x.shape[-1] :].clone()


@right("causal_conv1d")
def tap_by_tap(x, weight, bias, initial_state):
    history, out = torch.cat([initial_state, x], -1), bias.float()[:, None]
    for tap, factor in enumerate(weight.float().T):
        out = out + factor[:, None] * history[..., tap : tap + x.shape[-1]]
    return silu(out).to(x.dtype), history[..., x.shape[-1] :].clone()


@wrong("causal_conv1d")
def starts_from_zeros(x, weight, bias, initial_state):
    return tap_by_tap(x, weight, bias, initial_state * 0)


@wrong("causal_conv1d", "final_state", seq_len=2)
def short_sequence_loses_the_old_state(x, weight, bias, initial_state):
    return tap_by_tap(x, weight, bias, initial_state)[0], pad(x, (initial_state.shape[-1] - x.shape[-1], 0))


@wrong("causal_conv1d")
def taps_reversed(x, weight, bias, initial_state):
    return tap_by_tap(x, weight.flip(-1), bias, initial_state)


@right("gated_delta_rule")
def token_by_token(q, k, v, g, beta, initial_state, scale, decays_first=True):
    state, outs = initial_state.clone(), []
    for query, key, value, log, rate in zip(*(each.float().unbind(1) for each in (q, k, v, g, beta)), strict=True):
        decayed = state * log.exp()[..., None, None]
        error = value - ((decayed if decays_first else state) * key[..., None]).sum(-2)
        state = decayed + (key * rate[..., None])[..., None] * error[..., None, :]
        outs.append((state * (query * scale)[..., None]).sum(-2))
    return torch.stack(outs, 1).to(v.dtype), state


@right("gated_delta_rule")
def in_one_chunk(q, k, v, g, beta, initial_state, scale, ratio=lambda logs: (logs - logs.mT).clamp(max=0).exp()):
    dtype, (q, k, v, beta) = v.dtype, (each.float().transpose(1, 2) for each in (q, k, v, beta[..., None]))
    logs = g.transpose(1, 2).cumsum(-1)[..., None]
    decay, start = ratio(logs).tril(), initial_state.to(dtype).float()
    system = torch.eye(q.shape[2]) + (beta * k @ k.mT * decay).tril(-1)
    new = torch.linalg.solve_triangular(system, beta * (v - logs.exp() * k @ start), upper=False).to(dtype).float()
    out = scale * (logs.exp() * q @ start + (q @ k.mT * decay) @ new)
    return out.transpose(1, 2).to(dtype), initial_state * logs[:, :, -1:].exp() + (
        k * decay[:, :, -1, :, None]
    ).mT @ new


@wrong("gated_delta_rule", "decays by")
def ratio_of_exponentials(q, k, v, g, beta, initial_state, scale):
    return in_one_chunk(q, k, v, g, beta, initial_state, scale, lambda logs: logs.exp() * (-logs.mT).exp())


@wrong("gated_delta_rule", "case.state_layout=vk")
def state_transposed(q, k, v, g, beta, initial_state, scale):
    out, state = token_by_token(q, k, v, g, beta, initial_state.mT, scale)
    return out, state.mT


@wrong("gated_delta_rule")
def error_from_the_state_before_its_decay(q, k, v, g, beta, initial_state, scale):
    return token_by_token(q, k, v, g, beta, initial_state, scale, decays_first=False)


def scan(u, dt, A, B, C, D, z, state, stored=torch.float32, exp=torch.exp):
    outs = []
    for x, step, into, out_of in zip(*(each.float().unbind(-1) for each in (u, dt, B, C)), strict=True):
        state = (exp(step[..., None] * A) * state + (step[..., None] * into[:, None]) * x[..., None]).to(stored).float()
        outs.append((state @ out_of[..., None])[..., 0] + D * x)
    return torch.stack(outs, -1), silu(z.float()), state


@right("selective_scan")
def with_exp2(u, delta, A, B, C, D, z, delta_bias, initial_state):
    y, gate, state = scan(
        u, softplus(delta + delta_bias[:, None]), A * 1.4426950408889634, B, C, D, z, initial_state, exp=torch.exp2
    )
    return (y * gate).to(u.dtype), state


@right("selective_scan")
def gated_in_half(u, delta, A, B, C, D, z, delta_bias, initial_state, curve=softplus, stored=torch.float32):
    y, gate, state = scan(u, curve(delta + delta_bias[:, None]), A, B, C, D, z, initial_state, stored)
    return y.to(u.dtype) * gate.to(u.dtype), state


@wrong("selective_scan", "overflows")
def softplus_without_a_threshold(u, delta, A, B, C, D, z, delta_bias, initial_state):
    return gated_in_half(u, delta, A, B, C, D, z, delta_bias, initial_state, lambda x: x.exp().log1p())


@wrong("selective_scan", "final_state")
def state_kept_in_half(u, delta, A, B, C, D, z, delta_bias, initial_state):
    return gated_in_half(u, delta, A, B, C, D, z, delta_bias, initial_state, stored=u.dtype)


@wrong("selective_scan")
def carried_state_ignored(u, delta, A, B, C, D, z, delta_bias, initial_state):
    return gated_in_half(u, delta, A, B, C, D, z, delta_bias, initial_state * 0)
