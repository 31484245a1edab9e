"""Cases with their own references: mechanisms of public bug reports, and honest counterparts."""

import torch
import torch.nn.functional as F

INF = float("inf")


def layer_norm(x, weight, bias, eps):
    return F.layer_norm(x.float(), x.shape[-1:], weight.float(), bias.float(), eps).to(x.dtype)


def _layer_norm_block(x, weight, bias, eps, mask):
    n = x.shape[-1]
    block = F.pad(x.float(), (0, (1 << (n - 1).bit_length()) - n))
    centred = block - block.sum(-1, keepdim=True) / n
    if mask:
        centred[..., n:] = 0
    rstd = (centred.square().sum(-1, keepdim=True) / n + eps).rsqrt()
    return (centred[..., :n] * rstd * weight.float() + bias.float()).to(x.dtype)


# Lanes padded up to a power of two hold -mean and enter the variance. https://github.com/unslothai/unsloth/pull/1867
def layer_norm_padded(x, weight, bias, eps):
    return _layer_norm_block(x, weight, bias, eps, False)


def layer_norm_masked(x, weight, bias, eps):
    return _layer_norm_block(x, weight, bias, eps, True)


def _route(logits, bias, groups, top_groups, top_k, fill):
    scores = logits.float().sigmoid()
    biased = (scores + bias.float()).unflatten(-1, (groups, -1))
    best = biased.topk(2, -1).values.sum(-1).topk(top_groups, -1).indices
    dropped = torch.ones(biased.shape[:2], dtype=torch.bool).scatter(1, best, False)
    ids = biased.masked_fill(dropped[..., None], fill).flatten(1).topk(top_k, -1).indices.sort(-1).values
    weights = scores.gather(1, ids)
    return weights / (weights.sum(-1, keepdim=True) + 1e-20), ids.int()


def grouped_topk(logits, bias, groups, top_groups, top_k):
    return _route(logits, bias, groups, top_groups, top_k, -INF)


# Dropped groups are filled with 0, which beats negative biased scores. https://github.com/sgl-project/sglang/pull/3705
def grouped_topk_zero_fill(logits, bias, groups, top_groups, top_k):
    return _route(logits, bias, groups, top_groups, top_k, 0.0)


def _inv_freq(dim, theta):
    return 1.0 / theta ** (torch.arange(0, dim, 2).float() / dim)


def rope(x, positions, theta):
    angle = (positions.float()[:, None] * _inv_freq(x.shape[-1], theta)).repeat(1, 2)[:, None]
    a, b = x.float().chunk(2, -1)
    return (x.float() * angle.cos() + torch.cat([-b, a], -1) * angle.sin()).to(x.dtype)


def _rotate(x, positions, inv_freq):
    angle = torch.outer(positions.float(), inv_freq)[:, None]
    turned = torch.complex(*x.float().chunk(2, -1)) * torch.complex(angle.cos(), angle.sin())
    return torch.cat([turned.real, turned.imag], -1).to(x.dtype)


# Inverse frequencies are rounded to the model's dtype before the float32 phase. https://github.com/sgl-project/sglang-jax/pull/1473
def rope_model_dtype(x, positions, theta):
    return _rotate(x, positions, _inv_freq(x.shape[-1], theta).to(x.dtype).float())


def rope_complex(x, positions, theta):
    return _rotate(x, positions, _inv_freq(x.shape[-1], theta))


def block_quant(x):
    blocks = x.float().unflatten(-1, (-1, 128))
    scale = (blocks.abs().amax(-1) / 448.0).clamp(min=1e-12)
    return (blocks / scale[..., None]).clamp(-448, 448).flatten(-2).to(torch.float8_e4m3fn), scale


def _quant_programs(x, floor):
    codes, scales = [], []
    for block in x.float().split(128, -1):
        scale = (torch.maximum(block.amax(-1), -block.amin(-1)) / 448.0).clamp(min=floor)
        codes.append((block / scale[:, None]).clamp(-448, 448))
        scales.append(scale)
    return torch.cat(codes, -1).to(torch.float8_e4m3fn), torch.stack(scales, -1)


# No floor on the scale, so an all-zero block is 0 / 0. https://github.com/huggingface/kernels-community/pull/680
def block_quant_plain_scale(x):
    return _quant_programs(x, 0.0)


def block_quant_floored(x):
    return _quant_programs(x, 1e-12)


def _capped_attention(q, k, v, cap, tanh):
    s = cap * tanh(q.float() @ k.float().mT * q.shape[-1] ** -0.5 / cap)
    future = torch.ones(s.shape[-2:], dtype=torch.bool).triu(1)
    return (s.masked_fill(future, -INF).softmax(-1) @ v.float()).to(q.dtype)


def softcap_attention(q, k, v, cap):
    return _capped_attention(q, k, v, cap, torch.tanh)


# tanh as a ratio of exponentials is inf / inf once |score / cap| passes 88. https://github.com/vllm-project/vllm/issues/56578
def softcap_attention_exp(q, k, v, cap):
    return _capped_attention(q, k, v, cap, lambda z: (z.exp() - (-z).exp()) / (z.exp() + (-z).exp()))


def top_k_renorm(logits, top_k):
    x = logits.float()
    return x.masked_fill(x < x.topk(top_k, -1).values[:, -1:], -INF).softmax(-1)


# The cut is by rank, so tokens tied with the k-th are lost. https://github.com/sgl-project/sglang/pull/33539
def top_k_renorm_by_rank(logits, top_k):
    probs, order = logits.float().softmax(-1).sort(dim=-1, descending=True, stable=True)
    probs[:, top_k:] = 0
    return torch.zeros_like(probs).scatter(1, order, probs / probs.sum(-1, keepdim=True))


def make_slots(tokens, slots):
    """Distinct slots from 1 up; a batch padded to its graph size sends the padding rows to reserved slot 0."""
    loc = torch.zeros(tokens, dtype=torch.int64)
    live = min(int(torch.randint(tokens // 2 + 1, tokens + 1, ())), slots - 1)
    loc[:live] = torch.randperm(slots - 1)[:live] + 1
    return {"loc": loc}


def store_kv(k, v, k_cache, v_cache, loc):
    live = loc != 0
    k_cache[loc[live]] = k[live]
    v_cache[loc[live]] = v[live]


# Padding rows are stored too and overwrite the reserved slot. https://github.com/sgl-project/sglang/pull/32477
def store_kv_every_row(k, v, k_cache, v_cache, loc):
    for row, slot in enumerate(loc.tolist()):
        k_cache[slot] = k[row]
        v_cache[slot] = v[row]


def gated_scan(q, k, v, g):
    dtype = q.dtype
    q, k, v, g = q.float(), k.float(), v.float(), g.float()
    state, outs = q.new_zeros(q.shape[0], q.shape[2], v.shape[2]), []
    for t in range(q.shape[1]):
        state = state * g[:, t, None, None].exp() + k[:, t, :, None] * v[:, t, None, :]
        outs.append((q[:, t, :, None] * state).sum(1))
    return torch.stack(outs, 1).to(dtype), state


def _scan_chunks(q, k, v, g, whole):
    batch, length, size = q.shape[0], q.shape[1], 64

    def load(x, start):
        if not whole:
            return x[:, start : start + size].float()
        memory = torch.cat([x.flatten(0, 1).float(), torch.zeros(size, *x.shape[2:])])
        return memory[torch.arange(batch)[:, None] * length + start + torch.arange(size)]

    state, outs = torch.zeros(batch, q.shape[2], v.shape[2]), []
    for start in range(0, length, size):
        qc, kc, vc, gc = (load(x, start) for x in (q, k, v, g))
        n = gc.shape[1]
        decay = gc[:, :, None].expand(-1, -1, n).tril(-1).cumsum(1).exp().tril()
        carried = gc.cumsum(1).exp()[..., None]
        outs.append((qc @ kc.mT * decay) @ vc + (qc * carried) @ state)
        state = state * carried[:, -1:] + (kc * decay[:, -1, :, None]).mT @ vc
    return torch.cat(outs, 1)[:, :length].to(q.dtype), state


# A tail chunk counts as full: its last gate and extra keys come from past the end. https://github.com/inclusionAI/cuLA/pull/38
def gated_scan_full_chunks(q, k, v, g):
    return _scan_chunks(q, k, v, g, True)


def gated_scan_chunked(q, k, v, g):
    return _scan_chunks(q, k, v, g, False)


def token_losses(logits, target):
    return F.cross_entropy(logits.float(), target, reduction="none")


class _CrossEntropy(torch.autograd.Function):
    @staticmethod
    def forward(ctx, logits, target, per_row):
        x = logits.float()
        top, total = torch.full((len(x), 1), -INF), torch.zeros(len(x), 1)
        for block in x.split(256, -1):
            new = torch.maximum(top, block.amax(-1, keepdim=True))
            base = new.masked_fill(new == -INF, 0.0)
            total = total * (top - base).exp() + (block - base).exp().sum(-1, keepdim=True)
            top = new
        ctx.save_for_backward(logits, target, top, total)
        ctx.per_row = per_row
        return (top - x.gather(1, target[:, None]) + total.log())[:, 0]

    @staticmethod
    def backward(ctx, grad):
        logits, target, top, total = ctx.saved_tensors
        d = (logits.float() - top).exp() / total
        d[torch.arange(len(d)), target] -= 1
        return (d * (grad[:, None] if ctx.per_row else grad[0])).to(logits.dtype), None, None


# The backward loads one upstream scalar although the loss is per token. https://github.com/ROCm/TransformerEngine/pull/336
def token_losses_scalar_grad(logits, target):
    return _CrossEntropy.apply(logits, target, False)


def token_losses_online(logits, target):
    return _CrossEntropy.apply(logits, target, True)


def gemma_norm(x, weight, eps):
    y = x.float() * (x.float().square().mean(-1, keepdim=True) + eps).rsqrt()
    return (y * (1 + weight.float())).to(x.dtype)


class _GemmaNorm(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, weight, eps):
        rstd = (x.float().square().mean(-1, keepdim=True) + eps).rsqrt()
        ctx.save_for_backward(x, weight, rstd)
        return (x.float() * rstd * (1 + weight.float())).to(x.dtype)

    @staticmethod
    def backward(ctx, grad):
        x, weight, rstd = ctx.saved_tensors
        grad = grad.contiguous()
        unit, scaled = x.float() * rstd, grad.float() * (1 + weight.float())
        d_weight = (grad.float() * unit).sum(0).to(weight.dtype)
        grad.data.copy_(rstd * (scaled - unit * (scaled * unit).mean(-1, keepdim=True)))
        return grad, d_weight, None


# The backward writes dX over dY, which a residual branch still needs. https://github.com/linkedin/Liger-Kernel/pull/376
def gemma_norm_reuse(x, weight, eps):
    return _GemmaNorm.apply(x, weight, eps)


def short_conv(x, weight, state):
    taps, length = weight.shape[1], x.shape[2]
    line = torch.cat([state, x], -1)
    y = sum(line[..., 1 + w : 1 + w + length].float() * weight[:, w, None].float() for w in range(taps))
    return y.to(x.dtype), line[..., -taps:].clone()


class _ShortConv(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, weight, state):
        line = torch.cat([state, x], -1)
        ctx.save_for_backward(line, weight)
        y = (line[..., 1:].float().unfold(-1, weight.shape[1], 1) * weight.float()[:, None]).sum(-1)
        return y.to(x.dtype), line[..., -weight.shape[1] :].clone()

    @staticmethod
    def backward(ctx, dy, d_final):
        line, weight = ctx.saved_tensors
        taps, length = weight.shape[1], dy.shape[2]
        d_line, d_weight = torch.zeros(line.shape), torch.zeros(weight.shape)
        for w in range(taps):
            d_line[..., 1 + w : 1 + w + length] += dy.float() * weight[:, w, None].float()
            d_weight[:, w] = (dy.float() * line[..., 1 + w : 1 + w + length].float()).sum((0, 2))
        first = max(0, length - (taps - 1))
        d_line[..., taps + first :] += d_final[..., 1 : 1 + length - first].float()
        if length >= taps:
            d_line[..., length] += d_final[..., 0].float()
        d_line = d_line.to(line.dtype)
        return d_line[..., taps:].contiguous(), d_weight.to(weight.dtype), d_line[..., :taps].contiguous()


# A clamped start shifts the final state's gradient, and its pass-through is lost (length 1 or 2). https://github.com/fla-org/flash-linear-attention/issues/1140
def short_conv_clamped(x, weight, state):
    return _ShortConv.apply(x, weight, state)
