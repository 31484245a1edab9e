"""The paged attention ops in plain JAX. They differ only in which rows they read, and how."""

from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from backends.common.limits import demand
from backends.common.torch_ragged import ROPE_DIM, SCALE_BLOCK
from backends.jax.xla_parts import Partial, attend
from runner.core.kernel import kernel
from runner.opspec.shape import Shape

MOST_TOKENS_IN_A_BLOCK = 64
Read = Callable[[Array, Array], tuple[Array, Array]]  # (pages, offsets) [n] → keys and values [n, G, D]


class Tokens(NamedTuple):
    sequence: Array  # [T]
    position: Array  # [T]
    blocks: Array  # [blocks, size]: tokens of one sequence, the last repeated to fill the block
    place: Array  # [T]: where each token is among all blocks


def _plan(context_lens: Array, cu_q_lens: Array) -> dict[str, Any]:
    starts, lengths = np.asarray(cu_q_lens), np.asarray(context_lens)
    sequence = np.repeat(np.arange(len(lengths)), np.diff(starts))
    size = int(np.clip(np.diff(starts).max(), 1, MOST_TOKENS_IN_A_BLOCK))
    spans = [(first, end) for start, end in pairwise(starts) for first in range(start, end, size)]
    rows = [np.minimum(first + np.arange(size), end - 1) for first, end in spans]
    blocks = np.array(rows, np.int32).reshape(-1, size)
    position = np.arange(len(sequence)) - starts[sequence + 1] + lengths[sequence]
    return {"tokens": Tokens(*map(jnp.asarray, (sequence, position, blocks, np.unique(blocks, return_index=True)[1])))}


def _causal(
    q: Array,
    tokens: Tokens,
    block_table: Array,
    block_size: int,
    read: Read,
    scale: float,
    window: int | None = None,
    ends: Array | None = None,
) -> Partial:
    """A token sees up to its position, or else up to its `ends`."""
    last = tokens.position + 1 if ends is None else ends
    span = block_table.shape[1] * block_size
    span = min(span, window + tokens.blocks.shape[1]) if window else span

    def one_block(block: Array) -> Partial:
        end = last[block][:, None]
        keys = jnp.arange(span) + (jnp.maximum(end[0] - window, 0) if window else 0)
        pages = block_table[tokens.sequence[block[0]]].at[keys // block_size].get(mode="clip")
        visible = (keys < end) & (keys >= end - window) if window else keys < end
        return attend(q[block], *read(pages, keys % block_size), visible, scale)

    return Partial(*(each.reshape(-1, *each.shape[2:])[tokens.place] for each in jax.lax.map(one_block, tokens.blocks)))


def _stored(cache: Array, rows: Array, tokens: Tokens, block_table: Array) -> Array:
    column, offset = jnp.divmod(tokens.position, cache.shape[1])
    return cache.at[block_table[tokens.sequence, column], offset].set(rows)


def _from_bytes(low: Array, high: Array) -> Array:
    return jax.lax.bitcast_convert_type(high.astype(jnp.uint16) << 8 | low, jnp.bfloat16)


def _split_reader(cache: Array) -> Read:
    def read(pages: Array, offsets: Array) -> tuple[Array, Array]:
        packed = cache[pages, offsets].reshape(len(pages), -1, 2, 128)
        rows = _from_bytes(packed[:, :, 0], packed[:, :, 1]).reshape(len(pages), 1, -1)
        return rows, rows

    return read


def _has_tokens(shape: Shape) -> None:
    demand("the xla kernel", (shape.queries, "at least one new token"))


planned = kernel(prepare=_plan, limits=_has_tokens)


@partial(jax.jit, static_argnames="out_dtype")
def paged_decode(
    q: Array, k_cache: Array, v_cache: Array, block_table: Array, context_lens: Array, scale: float, out_dtype: str
) -> Array:
    each = jnp.arange(len(q))
    tokens = Tokens(each, context_lens - 1, each[:, None], each)
    part = _causal(q, tokens, block_table, k_cache.shape[1], lambda *slots: (k_cache[slots], v_cache[slots]), scale)
    return part.normalised().astype(out_dtype)


@planned
@partial(jax.jit, static_argnames=("window", "out_dtype"))
def ragged_paged_attention(
    q: Array,
    k_cache: Array,
    v_cache: Array,
    block_table: Array,
    tokens: Tokens,
    scale: float,
    window: int | None,
    out_dtype: str,
) -> Array:
    size = k_cache.shape[1]
    part = _causal(q, tokens, block_table, size, lambda *slots: (k_cache[slots], v_cache[slots]), scale, window)
    return part.normalised().astype(out_dtype)


@planned
@partial(jax.jit, static_argnames="out_dtype", donate_argnames="kv_cache")
def paged_mla(
    q_nope: Array,
    q_pe: Array,
    new_kv_c: Array,
    new_k_pe: Array,
    kv_cache: Array,
    block_table: Array,
    tokens: Tokens,
    scale: float,
    out_dtype: str,
) -> tuple[Array, Array]:
    # As integers, since a scatter of floats may rewrite the bits of a NaN in a slot that it does not write.
    words = jnp.dtype(f"uint{8 * kv_cache.dtype.itemsize}")
    new = jnp.concatenate([new_kv_c, new_k_pe], -1)
    cache = _stored(kv_cache.view(words), new.view(words), tokens, block_table)

    def read(pages: Array, offsets: Array) -> tuple[Array, Array]:
        rows = cache[pages, offsets, None].view(new.dtype)
        return rows, rows[..., : q_nope.shape[-1]]

    part = _causal(jnp.concatenate([q_nope, q_pe], -1), tokens, block_table, cache.shape[1], read, scale)
    return part.normalised().astype(out_dtype), cache.view(new.dtype)


@planned
@partial(jax.jit, static_argnames="out_dtype")
def dsv4_hca(
    q: Array,
    kv_cache: Array,
    lens_to_attend: Array,
    sinks: Array,
    window_acc: Array,
    window_l: Array,
    window_m: Array,
    block_table: Array,
    tokens: Tokens,
    scale: float,
    out_dtype: str,
) -> Array:
    part = _causal(q, tokens, block_table, kv_cache.shape[1], _split_reader(kv_cache), scale, ends=lens_to_attend)
    return part.merged(sinks, Partial(window_acc, window_l, window_m)).astype(out_dtype)


@planned
@partial(jax.jit, static_argnames=("window", "out_dtype"), donate_argnames="kv_cache")
def dsv4_swa(
    q: Array,
    new_kv: Array,
    kv_cache: Array,
    sinks: Array | None,
    block_table: Array,
    tokens: Tokens,
    window: int,
    scale: float,
    out_dtype: str,
) -> tuple[Array, ...]:
    words = new_kv.view(jnp.uint16).reshape(len(q), -1, 1, 128)
    packed = jnp.concatenate([words & 0xFF, words >> 8], 2).astype(jnp.uint8).reshape(len(q), -1)
    cache = _stored(kv_cache, packed, tokens, block_table)
    part = _causal(q, tokens, block_table, cache.shape[1], _split_reader(cache), scale, window)
    if sinks is None:
        return part.sums.astype(out_dtype), part.total, part.top, cache
    return part.merged(sinks).astype(out_dtype), cache


@planned
@partial(jax.jit, static_argnames="out_dtype")
def dsv4_csa(
    q: Array,
    nope_cache: Array,
    rope_cache: Array,
    topk_indices: Array,
    sinks: Array,
    window_acc: Array,
    window_l: Array,
    window_m: Array,
    block_table: Array,
    tokens: Tokens,
    scale: float,
    out_dtype: str,
) -> Array:
    width = q.shape[-1] - ROPE_DIM

    def one_token(token: Array) -> Partial:
        chosen = topk_indices[token]
        column, offset = jnp.divmod(jnp.maximum(chosen, 0), nope_cache.shape[1])
        nope, rope = (cache[block_table[tokens.sequence[token], column], offset] for cache in (nope_cache, rope_cache))
        scales = (nope[:, width : width + width // SCALE_BLOCK].astype(jnp.uint32) << 23).view(jnp.float32)
        values = nope[:, :width].view(jnp.float8_e4m3fn).astype(jnp.float32) * jnp.repeat(scales, SCALE_BLOCK, 1)
        rope = _from_bytes(rope[:, ROPE_DIM:], rope[:, :ROPE_DIM])
        rows = jnp.concatenate([values.astype(q.dtype), rope], 1)[:, None]
        return Partial(*(each[0] for each in attend(q[token, None], rows, rows, chosen[None] >= 0, scale)))

    part = jax.lax.map(one_token, jnp.arange(len(q)), batch_size=16)
    return part.merged(sinks, Partial(window_acc, window_l, window_m)).astype(out_dtype)
