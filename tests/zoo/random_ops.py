"""Right and wrong kernels of random ops, model-written. `KERNELS` lists each with its case and its due verdict."""

import torch
import torch.nn.functional as F

P = 0.25
KERNELS = []


def case_of(reference, inputs, dtype="bfloat16", random=True, **more):
    return {"reference": f"{__name__}:{reference.__name__}", "dtype": dtype, "inputs": inputs, "random": random, **more}


def kernel(case, is_right, **keys):
    def register(function):
        KERNELS.append((function.__name__, case, is_right, keys))
        return function

    return register


def right(case, **keys):
    return kernel(case, True, **keys)


def wrong(case, **keys):
    return kernel(case, False, **keys)


def kept(x, mask, p=P):
    return torch.where(mask, x.float() / (1 - p), 0).to(x.dtype)


def uniform(shape, seed):
    return torch.rand(shape, generator=torch.Generator().manual_seed(int(seed)))


def dropout(x):
    return F.dropout(x, P)


DROPOUT = case_of(dropout, {"x": [24, 200]})
SEEDED = case_of(dropout, {"x": [24, 200]}, random="seed")
SEED_IN_TENSOR = {"x": [24, 200], "seed": {"shape": [1], "dtype": "int64"}}


@right(DROPOUT)
def fused_dropout(x):
    return kept(x, torch.rand(x.shape) >= P)


@right(case_of(dropout, {"x": [24, 200]}, "float32"))
def dropout_by_one_byte(x):
    return kept(x, torch.randint(256, x.shape) <= int(255 * (1 - P)))


@right(SEEDED)
def seeded_dropout(x, seed):
    return kept(x, uniform(x.shape, seed) > P)


@wrong(DROPOUT)
def not_rescaled(x):
    return x * (torch.rand(x.shape) >= P)


@wrong(DROPOUT)
def keeps_with_p(x):
    return kept(x, torch.rand(x.shape) < P)


@wrong(DROPOUT)
def drops_a_little_more(x):
    return kept(x, torch.rand(x.shape) >= P + 0.02)


@wrong(DROPOUT)
def drops_all(x):
    return torch.zeros_like(x)


@wrong(DROPOUT)
def one_mask_for_all_rows(x):
    return kept(x, torch.rand(x.shape[1]) >= P)


@wrong(DROPOUT)
def one_mask_for_all_tiles(x):
    return kept(x, torch.rand(1024).repeat(5)[: x.numel()].view(x.shape) >= P)


@wrong(DROPOUT)
def one_draw_for_two_neighbours(x):
    return kept(x, torch.rand(x.numel() // 2).repeat_interleave(2).view(x.shape) >= P)


@wrong(DROPOUT)
def one_mask_for_all_calls(x):
    return kept(x, uniform(x.shape, 0) >= P)


@wrong(DROPOUT)
def keeps_the_tail(x):
    return kept(x, (torch.rand(x.shape) >= P) | (torch.arange(x.shape[1]) >= 192))


@wrong(SEEDED)
def ignores_its_seed(x, seed):
    return kept(x, torch.rand(x.shape) >= P)


@wrong(SEEDED)
def adds_its_seed_to_the_offsets(x, seed):
    return kept(x, uniform([2 * x.numel()], 0).roll(-seed)[: x.numel()].view(x.shape) >= P)


def dropout_of_seed(x, seed):
    return x * (uniform(x.shape, seed) >= P) / (1 - P)


@right(case_of(dropout_of_seed, SEED_IN_TENSOR, random="seed"))
def seed_in_a_tensor(x, seed):
    return kept(x, uniform(x.shape, seed + 5) >= P)


@right(SEEDED, grad=True)
class DrawsTheMaskAgain(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, seed):
        ctx.seed = seed
        return seeded_dropout(x, seed)

    @staticmethod
    def backward(ctx, grad):
        return seeded_dropout(grad, ctx.seed), None


@wrong(SEEDED, grad=True)
class AnotherMaskGoingBack(DrawsTheMaskAgain):
    @staticmethod
    def backward(ctx, grad):
        return seeded_dropout(grad, ctx.seed + 1), None


def product_dropout_add(x, weight, residual):
    return residual + F.dropout(x @ weight, P)


RESIDUAL = case_of(product_dropout_add, {"x": [16, 48], "weight": [48, 64], "residual": [16, 64]})


@right(RESIDUAL, grad=True)
def fused_residual(x, weight, residual):
    return (residual + fused_dropout(x.float() @ weight.float())).to(x.dtype)


@wrong(RESIDUAL)
def drops_the_residual_too(x, weight, residual):
    return fused_dropout(residual + x @ weight)


def attention(q, k, v):
    return F.scaled_dot_product_attention(q, k, v, dropout_p=P)


ATTENTION = case_of(attention, {name: [2, 24, 16] for name in "qkv"})


def weights_of(q, k):
    return (q.float() @ k.float().mT / 4).softmax(-1)


@right(ATTENTION, grad=True)
def attention_with_dropout(q, k, v):
    return (fused_dropout(weights_of(q, k)) @ v.float()).to(q.dtype)


@wrong(ATTENTION)
def drops_before_normalising(q, k, v):
    weights = fused_dropout(weights_of(q, k))
    return (weights / weights.sum(-1, keepdim=True).clamp(min=1e-30) @ v.float()).to(q.dtype)


@wrong(ATTENTION)
def attention_not_rescaled(q, k, v):
    return (not_rescaled(weights_of(q, k)) @ v.float()).to(q.dtype)


@wrong(ATTENTION, grad=True)
def attention_with_two_masks(q, k, v):
    shown, hidden = (attention_with_dropout(q, k, v) for _ in range(2))
    return shown.detach() + (hidden - hidden.detach())


def round_at_random(x):
    bits = x.view(torch.int32) + torch.randint(0, 2**16, x.shape, dtype=torch.int32)
    return (bits & -(2**16)).view(torch.float32).bfloat16()


ROUNDING = case_of(round_at_random, {"x": [8, 300]}, "float32")


def _rounded(x, chance):
    down = x.view(torch.int32) & -(2**16)
    goes_up = torch.rand(x.shape) < chance((x.view(torch.int32) - down) / 2**16)
    return (down + goes_up.int() * 2**16).view(torch.float32).bfloat16()


@right(ROUNDING)
def rounds_by_comparing(x):
    return _rounded(x, lambda fraction: fraction)


@wrong(ROUNDING)
def rounds_to_nearest(x):
    return x.bfloat16()


@wrong(ROUNDING)
def rounds_by_a_coin(x):
    return _rounded(x, lambda fraction: (fraction > 0) / 2)


def add_noise(x):
    return x + 0.5 * torch.randn_like(x)


NOISE = case_of(add_noise, {"x": [8, 100]}, "float32")


@right(NOISE)
def box_muller(x):
    return x + 0.5 * (-2 * (1 - torch.rand(x.shape)).log()).sqrt() * (2 * torch.pi * torch.rand(x.shape)).cos()


@wrong(NOISE)
def takes_the_variance_for_the_deviation(x):
    return x + 0.25 * torch.randn_like(x)


def sample_top_k(logits):
    values, tokens = (logits.float() / 0.7).topk(20)
    return tokens.gather(1, torch.multinomial(values.softmax(-1), 1))[:, 0]


SAMPLER = case_of(sample_top_k, {"logits": [8, 300]}, "float32")


def _gumbel(logits, noise, k=20, temperature=0.7):
    values, tokens = (logits.float() / temperature).topk(k)
    winners = (values.log_softmax(-1) - noise.gather(1, tokens).log()).argmax(-1, keepdim=True)
    return tokens.gather(1, winners)[:, 0]


@right(SAMPLER)
def gumbel_max(logits):
    return _gumbel(logits, torch.empty(logits.shape).exponential_())


@wrong(SAMPLER)
def ignores_the_temperature(logits):
    return _gumbel(logits, torch.empty(logits.shape).exponential_(), temperature=1)


@wrong(SAMPLER)
def keeps_one_token_more(logits):
    return _gumbel(logits, torch.empty(logits.shape).exponential_(), k=21)


@wrong(SAMPLER)
def always_the_likeliest(logits):
    return logits.argmax(-1)


def sample(logits):
    return torch.multinomial(logits.float().softmax(-1), 1)[:, 0]


def _inverse_cdf(logits, draws):
    sums = logits.double().softmax(-1).cumsum(-1)
    return (sums < draws * sums[:, -1:]).sum(-1)


PLAIN_SAMPLER = case_of(sample, {"logits": [8, 300]})


@right(PLAIN_SAMPLER)
def inverse_cdf(logits):
    return _inverse_cdf(logits, 1 - torch.rand(len(logits), 1, dtype=torch.float64))


@wrong(PLAIN_SAMPLER)
def one_draw_for_all_rows(logits):
    return _inverse_cdf(logits, 1 - torch.rand((), dtype=torch.float64))
