"""Triton kernels for a @ b.T. They import nothing from the runner, and are written for a GPU."""

import torch
import triton
import triton.language as tl

TILE = 64


@triton.jit
def _scores(a, b, out, m, n, k, TILE: tl.constexpr, STEP: tl.constexpr):
    rows = tl.program_id(0) * TILE + tl.arange(0, TILE)
    columns = tl.program_id(1) * TILE + tl.arange(0, TILE)
    total = tl.zeros((TILE, TILE), tl.float32)
    for start in tl.range(0, k, STEP, num_stages=1):
        steps = start + tl.arange(0, STEP)
        left = tl.load(a + rows[:, None] * k + steps, (rows[:, None] < m) & (steps < k), 0.0)
        right = tl.load(b + columns[:, None] * k + steps, (columns[:, None] < n) & (steps < k), 0.0)
        total = tl.dot(left, right.T, total)
    tl.store(out + rows[:, None] * n + columns, total, (rows[:, None] < m) & (columns < n))


def _launch(a, b, step):
    assert a.is_cuda
    (m, k), n = a.shape, len(b)
    out = torch.empty(m, n, dtype=a.dtype, device="cuda")
    _scores[triton.cdiv(m, TILE), triton.cdiv(n, TILE)](a, b, out, m, n, k, TILE, step)
    return out


def whole_k(a, b):
    """One tile spans all of k, so its shared memory grows with k."""
    return _launch(a, b, max(16, triton.next_power_of_2(a.shape[1])))


def tiled_k(a, b):
    return _launch(a, b, 64)
