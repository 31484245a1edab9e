import torch
import torch.nn.functional as F


def softmax(x):
    return x.softmax(-1)


def relu_squared(x):
    return x.relu().square()


def cross_entropy(logits, target, weight=None):
    return F.cross_entropy(logits.float(), target, weight).to(logits.dtype)


def rope(q, k, cos, sin):
    def rotated(x):
        first, second = x.chunk(2, -1)
        return x * cos + torch.cat([-second, first], -1) * sin

    return rotated(q), rotated(k)


def angles(length, head_dim):
    half = torch.arange(length)[:, None] * 10000 ** -torch.linspace(0, 1, head_dim // 2)
    return {"cos": half.cos().repeat(1, 1, 2), "sin": half.sin().repeat(1, 1, 2)}


def total_variation(p, q):
    return (p - q).abs().float().sum() / 2 / len(p)


def rms_norm(x, weight, eps):
    wide = x.float()
    return (wide * torch.rsqrt(wide.square().mean(-1, keepdim=True) + eps) * weight).to(x.dtype)


def gated_rms_norm(x, gate, weight, eps):
    return (rms_norm(x.float(), weight, eps) * F.silu(gate.float())).to(x.dtype)


def layer_norm(x, weight, bias, eps):
    return F.layer_norm(x, weight.shape, weight, bias, eps)


def skip_layer_norm(x, residual, weight, bias, eps):
    return layer_norm(x + residual, weight, bias, eps)


def group_norm(x, weight, bias, channels, groups, eps):
    return F.group_norm(x, groups, weight, bias, eps)


def l2_norm(x, eps):
    wide = x.float()
    return (wide * torch.rsqrt(wide.square().sum(-1, keepdim=True) + eps)).to(x.dtype)


def swiglu(a, b):
    return F.silu(a) * b


def geglu(a, b):
    return F.gelu(a, approximate="tanh") * b


def dynamic_tanh(x, alpha, gamma, beta):
    return torch.tanh(alpha * x) * gamma + beta


def log_softmax(x):
    return x.log_softmax(-1)


def logsumexp(x):
    return x.float().logsumexp(-1)


def argmax(x):
    return x.argmax(-1)


def triu(x):
    return x.triu()


def var_mean(x):
    return torch.var_mean(x, -1)


def matmul(a, b):
    return a @ b


def scaled_matmul(a, b, a_scale, b_scale, dtype):
    return (a.float() @ b.float() * a_scale * b_scale.T).to(dtype)


def int8_rows(x):
    largest = x.float().abs().amax(-1, keepdim=True).clamp(min=1e-10)
    return (x.float() * (127 / largest)).round().to(torch.int8), largest / 127


def chunk_cumsum(g, chunk_size):
    return torch.cat([chunk.float().cumsum(1) for chunk in g.split(chunk_size, 1)], 1)


def hgrn(x, g):
    states = [torch.zeros_like(x[:, 0]).float()]
    for step in range(x.shape[1]):
        states.append(states[-1] * g[:, step].float().exp() + x[:, step])
    return torch.stack(states[1:], 1).to(x.dtype)


def decayed_linear_attention(q, k, v, g):
    q, k, v, decay = (x.float().transpose(1, 2) for x in (q, k, v, g.float().cumsum(1)))
    weights = (decay[..., :, None] - decay[..., None, :]).tril().exp().tril()
    return ((q @ k.mT * weights * q.shape[-1] ** -0.5) @ v).transpose(1, 2).to(g.dtype)


def causal_attention(q, k, v):
    heads_first = (x.transpose(-2, -3) for x in (q, k, v))
    return F.scaled_dot_product_attention(*heads_first, is_causal=True).transpose(-2, -3)


def merge_attention(first, first_lse, second, second_lse):
    shares = torch.stack([first_lse.T, second_lse.T]).softmax(0)[..., None]
    return (first * shares[0] + second * shares[1]).to(first.dtype)


def mamba2(x, dt, a, b, c):
    state, rows = torch.zeros(*x.shape[1:], b.shape[-1]), []
    for t in range(len(x)):
        state = state * (dt[t] * a).exp()[:, None, None] + (dt[t, :, None] * x[t])[..., None] * b[t, :, None].float()
        rows.append((state * c[t, :, None]).sum(-1))
    return torch.stack(rows).to(x.dtype), state[None]


def row_sums(x):
    return x.sum(-1)


def delta_rule_gates(log_rate, a, b, bias):
    return -log_rate.float().exp() * F.softplus(a.float() + bias.float()), b.sigmoid()
