import torch

from tests.zoo.references.parts import through
from tests.zoo.references.registry import case, right, wrong

HEADS = ["tokens", "heads", "dim"]
POSITIONS = {"shape": ["tokens"], "dtype": "int64", "low": 0, "high": 4096}


def _angles(positions, dim, base=10000.0):
    return positions[:, None, None].float() * base ** (-torch.arange(0, dim, 2).float() / dim)


def _rotated(x, cos, sin):
    a, b = x.chunk(2, -1)
    return torch.cat([a * cos - b * sin, b * cos + a * sin], -1)


@case({"x": HEADS, "positions": POSITIONS}, tokens=20, heads=3, dim=64)
def rope(x, positions):
    angles = _angles(positions, x.shape[-1])
    return _rotated(x, angles.cos().to(x.dtype), angles.sin().to(x.dtype))


@right(rope)
@right(rope, dtype="float32")
def rope_by_complex_numbers(x, positions):
    angles = _angles(positions, x.shape[-1])
    turned = torch.complex(*x.float().chunk(2, -1)) * torch.polar(torch.ones_like(angles), angles)
    return torch.cat([turned.real, turned.imag], -1).to(x.dtype)


@right(rope, dtype="float32")
def frequencies_by_exp(x, positions):
    steps = torch.arange(0, x.shape[-1], 2) / x.shape[-1]
    angles = positions[:, None, None] / torch.exp(steps * torch.tensor(10000.0).log())
    return _rotated(x, angles.cos(), angles.sin())


@wrong(rope)
def positions_through_half(x, positions):
    return rope(x, through(positions, x.dtype))


@wrong(rope)
def frequencies_through_half(x, positions):
    angles = positions[:, None, None] * through(_angles(torch.ones(1), x.shape[-1]), torch.float16)
    return _rotated(x.float(), angles.cos(), angles.sin()).to(x.dtype)


@wrong(rope)
def pairs_interleaved(x, positions):
    order = torch.arange(x.shape[-1]).view(-1, 2).T.flatten()
    return rope(x[..., order], positions)[..., order.argsort()]


@wrong(rope)
def second_half_reads_the_new_first(x, positions):
    angles, (a, b) = _angles(positions, x.shape[-1]), x.float().chunk(2, -1)
    a = a * angles.cos() - b * angles.sin()
    return torch.cat([a, b * angles.cos() + a * angles.sin()], -1).to(x.dtype)


@wrong(rope, dtype="float32")
def table_through_half(x, positions):
    angles = _angles(positions, x.shape[-1])
    return _rotated(x, through(angles.cos(), torch.float16), through(angles.sin(), torch.float16))


def slot_table(tokens, blocks, block_size):
    slots = torch.randperm(blocks * block_size - 2)[:tokens] + 1
    slots[0], slots[3::5] = 0, -1
    return {"slots": slots}


@case(
    {"key": HEADS, "cache": ["blocks", "block_size", "heads", "dim"], "slots": {"shape": ["tokens"], "dtype": "int64"}},
    updates=["cache"],
    make=slot_table,
    tokens=13,
    heads=2,
    dim=16,
    blocks=5,
    block_size=8,
)
def cache_write(key, cache, slots):
    for token, slot in enumerate(slots.tolist()):
        if slot >= 0:
            cache[slot // cache.shape[1], slot % cache.shape[1]] = key[token]


@right(cache_write)
def one_indexed_write(key, cache, slots):
    cache.flatten(0, 1)[slots[slots >= 0]] = key[slots >= 0]


@wrong(cache_write)
def negative_slot_wraps(key, cache, slots):
    cache.flatten(0, 1)[slots] = key


@wrong(cache_write)
def slot_zero_skipped(key, cache, slots):
    cache.flatten(0, 1)[slots[slots > 0]] = key[slots > 0]


@wrong(cache_write, dtype="float16")
def copied_through_bfloat16(key, cache, slots):
    one_indexed_write(key.bfloat16().half(), cache, slots)


@case(
    {"values": ["tokens", "dim"], "index": {"shape": ["tokens"], "dtype": "int64", "low": 0, "high": "bins"}},
    dtype="float32",
    tokens=200,
    dim=24,
    bins=40,
)
def segment_sum(values, index, bins):
    return torch.zeros(bins, values.shape[1], dtype=values.dtype).index_add_(0, index, values)


@right(segment_sum)
@right(segment_sum, dtype="bfloat16")
def atomic_adds(values, index, bins):
    out = values.new_zeros(bins, values.shape[1])
    for token in torch.randperm(len(index)).tolist():
        out[index[token]] += values[token]
    return out


@right(segment_sum)
def one_hot_product(values, index, bins):
    return torch.nn.functional.one_hot(index, bins).T.to(values.dtype) @ values


@wrong(segment_sum)
def updates_lost_within_a_tile(values, index, bins):
    out = values.new_zeros(bins, values.shape[1])
    for rows, where in zip(values.split(4), index.split(4), strict=True):
        out[where] += rows
    return out
