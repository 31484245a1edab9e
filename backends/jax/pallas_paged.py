"""JAX's Pallas paged and ragged paged attention."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.experimental.pallas.ops.tpu import paged_attention as paged
from jax.experimental.pallas.ops.tpu import ragged_paged_attention as ragged

from backends.common.limits import demand
from backends.jax.pallas_kernel import in_full_precision, pallas_kernel
from runner.core.kernel import Facts
from runner.opspec.shape import Shape

KEYS_IN_A_BLOCK = 2048
WHY_FINITE_PADDING = "the kernel loads whole blocks and masks by adding to the scores, so it needs finite padding"


def _pages_in_a_block(width: int, block_size: int, given: int | None) -> int:
    return given or next(count for count in range(max(1, KEYS_IN_A_BLOCK // block_size), 0, -1) if width % count == 0)


def _decode_limits(shape: Shape, block_pages: int | None = None) -> None:
    demand(
        "Pallas paged attention",
        (shape.dtype == "bfloat16", "bfloat16, to which it would round K and V"),
        (0 not in shape.spelt_out("context_len"), "sequences that are not empty, as it leaves their rows unwritten"),
        (not block_pages or shape.table_width % block_pages == 0, "a block_pages that divides the table's width"),
    )


def _heads_first(k_cache: Array, v_cache: Array) -> dict[str, Any]:
    return {"k_cache": k_cache.transpose(2, 0, 1, 3), "v_cache": v_cache.transpose(2, 0, 1, 3)}


@pallas_kernel(_decode_limits, prepare=_heads_first, waives={"nan_padding": WHY_FINITE_PADDING})
@partial(jax.jit, static_argnames=("out_dtype", "block_pages"))
def paged_decode(
    q: Array,
    k_cache: Array,
    v_cache: Array,
    block_table: Array,
    context_lens: Array,
    scale: float,
    out_dtype: str,
    block_pages: int | None = None,
) -> Array:
    pages = _pages_in_a_block(block_table.shape[1], k_cache.shape[2], block_pages)
    # It applies no scale, and keeps its running result in the query's dtype.
    scaled = q.astype(jnp.float32) * scale
    out = paged.paged_attention(scaled, k_cache, v_cache, context_lens, block_table, pages_per_compute_block=pages)
    return out.astype(out_dtype)


def _ragged_limits(shape: Shape, device_facts: Facts) -> None:
    live = [bool(count) for count in shape.spelt_out("q_len")]
    demand(
        "Pallas ragged paged attention",
        (device_facts is None or device_facts["platform"] == "tpu", "a TPU, as JAX's interpreter cannot run it"),
        (shape.dtype != "float16" and shape.result_dtype == shape.dtype, "bfloat16 or float32 throughout"),
        (live[0] and live == sorted(live, reverse=True), "the sequences without new tokens to come last"),
    )


def _interleave(k_cache: Array, v_cache: Array, cu_q_lens: Array) -> dict[str, Any]:
    pages, block_size, _, head_dim = k_cache.shape
    return {
        "kv_pages": jnp.stack([k_cache, v_cache], 3).reshape(pages, block_size, -1, head_dim),
        "live": (jnp.diff(cu_q_lens) > 0).sum(keepdims=True, dtype=jnp.int32),
    }


@pallas_kernel(_ragged_limits, prepare=_interleave, waives={"nan_padding": WHY_FINITE_PADDING})
def ragged_paged_attention(
    q: Array,
    kv_pages: Array,
    block_table: Array,
    context_lens: Array,
    cu_q_lens: Array,
    live: Array,
    scale: float,
    window: int | None,
    block_pages: int | None = None,
    block_q: int = 64,
) -> Array:
    pages = _pages_in_a_block(block_table.shape[1], 2 * kv_pages.shape[1], block_pages)
    return in_full_precision(ragged.ragged_paged_attention, q.dtype)(
        q, kv_pages, context_lens, block_table, cu_q_lens, live,
        sm_scale=scale, sliding_window=window, num_kv_pages_per_block=pages, num_queries_per_block=block_q,
    )  # fmt: skip
