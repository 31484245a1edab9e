import torch
import torch.nn.functional as F

from tests.zoo.references.registry import case, right, wrong


@case({"x": ["rows", "length"]}, rows=8, length=1000)
def running_sum(x):
    return x.cumsum(-1)


@right(running_sum)
@right(running_sum, dtype="float32")
def doubling_scan(x):
    total, step = x.float(), 1
    while step < x.shape[-1]:
        total, step = total + F.pad(total, (step, 0))[:, :-step], step * 2
    return total.to(x.dtype)


@wrong(running_sum)
def carry_through_half(x):
    parts = [x.new_zeros(len(x), 1)]
    for part in x.split(16, -1):
        parts.append((parts[-1][:, -1:] + part.float().cumsum(-1)).to(x.dtype))
    return torch.cat(parts[1:], -1)


@wrong(running_sum)
def carry_from_the_last_tile_only(x):
    parts = [part.float().cumsum(-1) for part in x.split(400, -1)]
    return torch.cat([parts[0], parts[1] + parts[0][:, -1:], parts[2] + parts[1][:, -1:]], -1).to(x.dtype)


STEPS = ["length", "dim"]


@case({"x": STEPS, "decay": {"shape": STEPS, "low": 0.8, "high": 1.0}}, outputs=["out", "state"], length=24, dim=48)
def linear_recurrence(x, decay):
    state, out = torch.zeros(x.shape[1]), torch.empty_like(x)
    for step in range(len(x)):
        state = decay[step].float() * state + x[step]
        out[step] = state
    return out, state


@right(linear_recurrence)
@right(linear_recurrence, dtype="float32")
def associative_scan(x, decay):
    total, factor, step = x.float().clone(), decay.float().clone(), 1
    while step < len(x):
        total[step:] = total[step:] + factor[step:] * total[:-step]
        factor[step:] = factor[step:] * factor[:-step]
        step *= 2
    return total.to(x.dtype), total[-1]


@wrong(linear_recurrence)
def state_kept_in_half(x, decay):
    states = [torch.zeros_like(x[0])]
    for value, factor in zip(x, decay, strict=True):
        states.append(torch.addcmul(value, factor, states[-1]))
    return torch.stack(states[1:]), states[-1].float()


@wrong(linear_recurrence)
def decay_one_step_late(x, decay):
    return associative_scan(x, decay.roll(1, 0))


def unit_keys(length, dim):
    return {"k": F.normalize(torch.randn(length, dim), dim=-1)}


GATE = {"shape": ["length"], "dtype": "float32"}


@case(
    {"v": STEPS, "q": STEPS, "k": STEPS, "g": GATE | {"low": -0.2, "high": 0}, "beta": GATE | {"low": 0.1, "high": 1}},
    make=unit_keys,
    length=12,
    dim=16,
)
def gated_delta_rule(v, q, k, g, beta):
    state, out = torch.zeros(k.shape[1], v.shape[1]), []
    for step in range(len(q)):
        state *= g[step].exp()
        state += torch.outer(k[step].float(), beta[step] * (v[step].float() - k[step].float() @ state))
        out.append(q[step].float() @ state)
    return torch.stack(out).to(v.dtype)


def _one_chunk(v, q, k, g, beta, diagonal=0, decayed_correction=True):
    decay = (g.cumsum(0)[:, None] - g.cumsum(0)).exp().tril()
    overlaps = beta[:, None] * (k.float() @ k.float().T) * (decay if decayed_correction else 1)
    system = torch.eye(len(q)) + overlaps.tril(-1)
    updates = torch.linalg.solve_triangular(system, beta[:, None] * v.float(), upper=False).to(v.dtype)
    return (q.float() @ k.float().T * decay).tril(diagonal).to(v.dtype) @ updates


@right(gated_delta_rule)
@right(gated_delta_rule, dtype="float32")
def chunked_delta_rule(v, q, k, g, beta):
    return _one_chunk(v, q, k, g, beta)


@wrong(gated_delta_rule)
def output_before_the_update(v, q, k, g, beta):
    return _one_chunk(v, q, k, g, beta, diagonal=-1)


@wrong(gated_delta_rule)
def correction_not_decayed(v, q, k, g, beta):
    return _one_chunk(v, q, k, g, beta, decayed_correction=False)
