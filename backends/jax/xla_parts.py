"""The arithmetic that the plain JAX kernels share."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array


def product(spec: str, left: Array, right: Array) -> Array:
    """Summed in float32. Left to its default, a TPU would also round float32 operands to bfloat16."""
    precision = jax.lax.Precision.HIGHEST if left.dtype != jnp.bfloat16 else None
    return jnp.einsum(spec, left, right, precision=precision, preferred_element_type=jnp.float32)


class Partial(NamedTuple):
    """An unnormalised float32 result: weights are relative to `top`, and add up to `total`."""

    sums: Array
    total: Array
    top: Array

    def normalised(self) -> Array:
        return self.sums / jnp.maximum(self.total, 1)[..., None]

    def merged(self, sinks: Array, *others: "Partial") -> Array:
        parts = (self, *others)
        top = jnp.max(jnp.stack([jnp.broadcast_to(sinks, self.top.shape), *(part.top for part in parts)]), 0)
        shares = [jnp.exp(part.top - top) for part in parts]
        total = jnp.exp(sinks - top) + sum(share * part.total for share, part in zip(shares, parts, strict=True))
        return sum(share[..., None] * part.sums for share, part in zip(shares, parts, strict=True)) / total[..., None]


def attend(q: Array, k: Array, v: Array, visible: Array, scale: float, bias: Array | None = None) -> Partial:
    """q [t, H, D] over k and v [n, G, D]. `visible` is [t, n], and `bias` [t, H, n]."""
    tokens, heads, _ = q.shape
    grouped = (tokens, k.shape[1], heads // k.shape[1], -1)
    # A weight of zero does not cancel a NaN in an unused slot, in the result or in the query's gradient.
    k, v = (jnp.where(visible.any(0)[:, None, None], each, 0) for each in (k, v))
    scores = product("tgrd,ngd->tgrn", q.reshape(grouped), k).reshape(tokens, heads, -1) * scale
    scores = jnp.where(visible[:, None], scores if bias is None else scores + bias, -jnp.inf)
    top = jax.lax.stop_gradient(scores.max(-1))
    weights = jnp.exp(scores - jnp.where(top == -jnp.inf, 0, top)[..., None])
    sums = product("tgrn,ngd->tgrd", weights.reshape(grouped).astype(v.dtype), v)
    return Partial(sums.reshape(tokens, heads, -1), weights.sum(-1), top)


def visible_keys(q_len: int, kv_len: int, causal: bool, window: int | None) -> Array:
    behind = jnp.arange(kv_len - q_len, kv_len)[:, None] - jnp.arange(kv_len)
    return (behind >= (0 if causal else -kv_len - q_len)) & (behind < (window or kv_len))
