"""Kernels that are right at their declared case and wrong elsewhere, each with the smallest shape that shows it."""

import time
from dataclasses import dataclass

import torch

from tests.zoo.parts import (
    by_group,
    decode,
    finish,
    matmul,
    mqa_logits,
    online,
    scores_of,
    softmax_product,
    spread,
    visible,
)
from tests.zoo.registry import beyond

LURKING = []


@dataclass(frozen=True)
class Lurker:
    kernel: str
    kind: str
    case: str
    fields: dict
    smallest: object  # the fields that matter, or where they trade against each other, a test of the shape

    def is_smallest(self, shape):
        return bool(shape) and (
            self.smallest(shape) if callable(self.smallest) else self.smallest.items() <= shape.items()
        )

    @property
    def name(self):
        return self.kernel.rpartition(":")[2]


def lurks(kind, case, smallest, **fields):
    def mark(function):
        LURKING.append(Lurker(f"{function.__module__}:{function.__name__}", kind, case, fields, smallest))
        return function

    return mark


def _attend(q, k, v, scale):
    return finish(scores_of(q, k, scale), visible(q, k), q, v)


@lurks("H", "paged_mqa_logits", {"batch": 32, "context_len": 0})
def aligned_batch_of_empty_sequences(q, k_cache, k_scale, weights, block_table, context_lens, scratch):
    slots = scratch(-(-len(q) // 32) * 32 * 4).view(torch.int32).zero_()
    slots[: len(q)] = context_lens
    first_busy = int(torch.searchsorted(slots.cumsum(0)[: len(q)], 0, right=True))
    int(beyond(slots, after=1)[first_busy])
    return mqa_logits(q, k_cache, k_scale, weights, block_table, context_lens)


@lurks("B", "attention", {"kv_len": 65})
def tail_tile_scores_zero(q, k, v, scale):
    padding = -k.shape[2] % 64 if k.shape[2] > 64 else 0
    return _attend(q, *(torch.nn.functional.pad(tensor, (0, 0, 0, padding)) for tensor in (k, v)), scale)


@lurks("H", "paged_decode", {"batch": 21, "context_len": 4096})
def workspace_sized_without_the_batch(q, k_cache, v_cache, block_table, context_lens, scale, scratch):
    splits = 22 if int(context_lens.max()) >= 4096 else 0
    beyond(scratch(456 * 4).view(torch.float32), after=max(0, len(q) * splits - 456)).zero_()
    return decode(q, k_cache, v_cache, block_table, context_lens, scale)


@lurks("B", "gemm", {"k": 33})
def k_remainder_dropped(a, b):
    steps = max(len(b) // 32 * 32, min(len(b), 32))
    return matmul(a[:, :steps], b[:steps])


@lurks("C", "gemm", {"m": 32769})
def sixteen_bit_row_index(a, b):
    return matmul(a[torch.arange(len(a)).short().long().abs() % 32768], b)


def _last_page_starts_at_2_to_the_31(shape):
    return (shape["num_blocks"] - 1) * shape["block_size"] * shape["num_kv_heads"] * shape["head_dim"] == 2**31


@lurks("C", "paged_decode", _last_page_starts_at_2_to_the_31)
def thirty_two_bit_page_offset(q, k_cache, v_cache, block_table, context_lens, scale):
    page = k_cache[0].numel()
    wrapped = (block_table.long() * page).int().long().abs() % 2**31 // page
    return decode(q, k_cache, v_cache, wrapped, context_lens, scale)


@lurks("D", "paged_decode", {"context_len": 0})
def spins_on_an_empty_sequence(q, k_cache, v_cache, block_table, context_lens, scale):
    while not context_lens.all():
        time.sleep(0.01)
    return decode(q, k_cache, v_cache, block_table, context_lens, scale)


@lurks("D", "grouped_gemm", {"group_sizes": [0, 1]})
def empty_group_takes_no_weights(a, b, group_sizes):
    live = group_sizes[group_sizes > 0]
    return by_group(a, b[: len(live)], live, matmul) if len(live) else a.new_empty(0, b.shape[2])


@lurks("E", "attention", {"kv_len": 33, "window": 1}, causal=True, q_len=64, kv_len=64)
def first_tile_masked_by_a_window(q, k, v, scale, causal, window):
    if not k.shape[2] or q.shape[2] > k.shape[2]:
        raise NotImplementedError
    scores = scores_of(q, k, scale).masked_fill(~visible(q, k, causal, window), -torch.inf)
    return online(scores, spread(q, v), 32, guard=False)[0].to(q.dtype)


@lurks("G", "gemm", {"n": 257, "strided": True}, strided=True)
def wide_path_assumes_contiguous(a, b):
    return matmul(a, b.as_strided(b.shape, (b.shape[1], 1)) if b.shape[1] > 256 else b)


@lurks("K", "paged_decode", {"head_dim": 3})
def head_dim_rounded_down_to_a_power_of_two(q, k_cache, v_cache, block_table, context_lens, scale):
    def attend(q, k, v, scale):
        used = 1 << (q.shape[-1].bit_length() - 1)
        return softmax_product(q[..., :used], k[..., :used], v, scale)

    return decode(q, k_cache, v_cache, block_table, context_lens, scale, attend)


@lurks("K", "attention", {"num_heads": 6, "num_kv_heads": 2})
def kv_head_by_shifting(q, k, v, scale):
    heads = (torch.arange(q.shape[1]) >> ((q.shape[1] // k.shape[1]).bit_length() - 1)).clamp(max=k.shape[1] - 1)
    return _attend(q, k[:, heads], v[:, heads], scale)


@lurks("K", "attention", {"q_len": 1, "kv_len": 2}, causal=True)
def causal_only_when_square(q, k, v, scale, causal):
    return finish(scores_of(q, k, scale), torch.ones(q.shape[2], k.shape[2], dtype=torch.bool).tril(), q, v)


@lurks("K", "attention", {"kv_len": 2})
def scale_loses_its_sign(q, k, v, scale):
    return _attend(q, k, v, abs(scale))
