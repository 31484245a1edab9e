"""The products, dense attention and the MQA logits in plain JAX."""

from functools import partial

import jax
import jax.numpy as jnp
from jax import Array

from backends.jax.xla_parts import attend, product, visible_keys


@partial(jax.jit, static_argnames=("out_dtype", "transpose_b", "batch_count"))
def gemm(
    a: Array, b: Array, out_dtype: str, bias: Array | None, transpose_b: bool | None, batch_count: int | None
) -> Array:
    out = product("...mk,...nk->...mn" if transpose_b else "...mk,...kn->...mn", a, b)
    return (out if bias is None else out + bias).astype(out_dtype)


@partial(jax.jit, static_argnames="out_dtype")
def grouped_gemm(a: Array, b: Array, group_sizes: Array, out_dtype: str) -> Array:
    precision = jax.lax.Precision.HIGHEST if a.dtype != jnp.bfloat16 else None
    return jax.lax.ragged_dot(a, b, group_sizes, precision, preferred_element_type=jnp.float32).astype(out_dtype)


@partial(jax.jit, static_argnames=("causal", "window", "return_lse", "layout", "out_dtype"))
def attention(
    q: Array,
    k: Array,
    v: Array,
    scale: float,
    causal: bool,
    window: int | None,
    bias: Array | None,
    return_lse: bool,
    layout: str,
    out_dtype: str,
) -> Array | tuple[Array, Array]:
    if layout == "HND":
        q, k, v = (array.swapaxes(1, 2) for array in (q, k, v))
    (batch, q_len, heads, head_dim), (kv_len, groups) = q.shape, k.shape[1:3]
    visible = visible_keys(q_len, kv_len, causal, window)

    def one_group(lane: Array) -> tuple[Array, Array]:
        """One KV head of one sequence at a time, which bounds the memory of the scores."""
        sequence, group = lane // groups, lane % groups
        own = None if bias is None else bias.reshape(batch, groups, -1, q_len, kv_len)[sequence, group].swapaxes(0, 1)
        rows = q.reshape(batch, q_len, groups, -1, head_dim)[sequence, :, group]
        part = attend(rows, k[sequence, :, group, None], v[sequence, :, group, None], visible, scale, own)
        return part.normalised().astype(out_dtype).swapaxes(0, 1), (part.top + jnp.log(part.total)).T

    out, lse = jnp.zeros((batch, heads, q_len, head_dim), out_dtype), jnp.zeros((batch, heads, q_len), jnp.float32)
    if kv_len:
        outs, lses = jax.lax.map(one_group, jnp.arange(batch * groups))
        out, lse = outs.reshape(out.shape), lses.reshape(lse.shape)
    out = out if layout == "HND" else out.swapaxes(1, 2)
    return (out, lse) if return_lse else out


@partial(jax.jit, static_argnames="out_dtype")
def paged_mqa_logits(
    q: Array, k_cache: Array, k_scale: Array, weights: Array, block_table: Array, context_lens: Array, out_dtype: str
) -> Array:
    """Every slot of the table gets a logit; those past the end are undefined anyway."""

    def one_sequence(arguments: tuple[Array, ...]) -> Array:
        queries, own_weights, pages, length = arguments
        # NaN in an unused slot would reach the gradients.
        used = jnp.arange(len(pages) * k_cache.shape[1]) < length
        keys = jnp.where(used[:, None], k_cache[pages].reshape(-1, q.shape[-1]).astype(jnp.bfloat16), 0)
        scores = jax.nn.relu(product("thd,nd->thn", queries.astype(jnp.bfloat16), keys))
        return product("th,thn->tn", own_weights, scores) * jnp.where(used, k_scale[pages].reshape(-1), 0)

    return jax.lax.map(one_sequence, (q, weights, block_table, context_lens)).astype(out_dtype)
