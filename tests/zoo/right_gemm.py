import torch

from tests.zoo.parts import by_group, matmul
from tests.zoo.registry import right

SMALL = {"m": 33, "n": 40}


@right("gemm", **SMALL)
@right("gemm", dtype="fp16", k=1000, strided=True, **SMALL)
@right("gemm", dtype="fp32", m=1, n=1, k=3000)
def torch_matmul(a, b):
    return a @ b


@right("gemm")
@right("gemm", dtype="fp16", k=2048, **SMALL)
def split_k_half_partials(a, b):
    parts = [matmul(left, rights) for left, rights in zip(a.split(128, 1), b.split(128, 0), strict=True)]
    return torch.stack(parts).float().sum(0).to(a.dtype)


@right("gemm", dtype="fp32", **SMALL)
def shuffled_k(a, b):
    order = torch.randperm(a.shape[1])
    return a[:, order] @ b[order]


@right("gemm", dtype="fp32", m=4, n=6, k=2000)
def sorted_sum(a, b):
    """The worst order: every negative term first, one at a time."""
    terms = (a[:, None] * b.T).sort(-1).values.numpy()
    return torch.from_numpy(terms.cumsum(-1, dtype="float32")[..., -1].copy())


@right("gemm", out_dtype="fp32", **SMALL)
def float32_result(a, b, out):
    torch.mm(a.float(), b.float(), out=out)


@right("gemm", **SMALL)
def prepared_weights(a, packed):
    return (a.float() @ packed.T).to(a.dtype)


prepared_weights.prepare = lambda b: {"packed": b.T.contiguous().float()}


@right("grouped_gemm", group_sizes=[100, 0, 27, 1], n=24)
@right("grouped_gemm", dtype="fp16", n=24)
def one_product_a_group(a, b, group_sizes):
    return by_group(a, b, group_sizes, matmul)
