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
