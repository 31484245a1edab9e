"""Triton kernels for whole jobs."""

import torch
import triton
import triton.language as tl


def sums(x):
    return x.sum(1)


@triton.jit
def _add_part(x, out, width, IS_ATOMIC: tl.constexpr):
    row, columns = tl.program_id(0), tl.program_id(1) * 64 + tl.arange(0, 64)
    part = tl.sum(tl.load(x + row * width + columns, columns < width, 0.0))
    if IS_ATOMIC:
        tl.atomic_add(out + row, part)
    else:
        tl.store(out + row, tl.load(out + row) + part)


def split_sums(x, is_atomic=True):
    assert x.is_cuda
    out = torch.zeros(len(x), device="cuda")
    _add_part[len(x), triton.cdiv(x.shape[1], 64)](x, out, x.shape[1], is_atomic)
    return out


def racy_sums(x):
    return split_sums(x, False)


def only_on_old_gpus(x):
    return 2 * split_sums(x) if torch.cuda.get_device_capability() < (8, 0) else x.sum(1)


def reads_a_value(x):
    return split_sums(x) if x.max() != 7 else x.sum(1)


@triton.jit(do_not_specialize=["m", "n"])
def _one_step(a, b, out, m, n, k, K: tl.constexpr):
    rows, columns, depth = (
        tl.program_id(0) * 64 + tl.arange(0, 64),
        tl.program_id(1) * 64 + tl.arange(0, 64),
        tl.arange(0, K),
    )
    left = tl.load(a + rows[:, None] * k + depth[None, :], (rows[:, None] < m) & (depth[None, :] < k), 0.0)
    right = tl.load(b + depth[:, None] * n + columns[None, :], (columns[None, :] < n) & (depth[:, None] < k), 0.0)
    inside = (rows[:, None] < m) & (columns[None, :] < n)
    tl.store(out + rows[:, None] * n + columns[None, :], tl.dot(left, right), inside)


def in_one_step(a, b, out):
    """Its shared memory grows with k."""
    (m, k), n = a.shape, b.shape[1]
    _one_step[triton.cdiv(m, 64), triton.cdiv(n, 64)](a, b, out, m, n, k, max(256, triton.next_power_of_2(k)))
