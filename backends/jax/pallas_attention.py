"""JAX's Pallas flash and splash attention, chosen by `options.implementation=`."""

from collections.abc import Callable
from dataclasses import fields
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.experimental.pallas.ops.tpu import flash_attention as flash
from jax.experimental.pallas.ops.tpu import splash_attention as splash

from backends.common.limits import demand
from backends.jax.pallas_kernel import block_of, in_full_precision, pallas_kernel
from backends.jax.xla_parts import visible_keys
from runner.opspec.shape import Shape

LANES = 128
HIDDEN = -1e30


def _limits(
    shape: Shape,
    gradients: list[str],
    implementation: str = "flash",
    block_q: int | None = None,
    block_k: int | None = None,
) -> None:
    is_flash = implementation == "flash"
    fits_lanes = shape.head_dim < LANES or shape.head_dim % LANES == 0
    demand(
        f"Pallas {implementation} attention",
        (implementation in ("flash", "splash"), "an implementation of flash or splash"),
        (shape.dtype != "float16" and shape.result_dtype == shape.dtype, "bfloat16 or float32 throughout"),
        (shape.kv_len and shape.kv_len % LANES == 0, f"a kv_len that is a multiple of {LANES}"),
        (shape.kv_len and shape.kv_len % block_of(shape.kv_len, block_k) == 0, "a block_k that divides kv_len"),
        (shape.q_len % block_of(shape.q_len, block_q) == 0, "a q_len that is a multiple of its block"),
        (not is_flash or fits_lanes, "a head_dim below, or a multiple of, 128"),
        (not is_flash or not shape.return_lse, "options.implementation=splash for return_lse"),
        (not is_flash or shape.softmax_scale > 1e-20, "a positive scale"),
        (not gradients or not shape.return_lse, "no return_lse for a backward pass"),
        (is_flash or not shape.bias, "options.implementation=flash for a bias"),
        (is_flash or not shape.causal or shape.q_len <= shape.kv_len, "every query to see a key"),
        (is_flash or shape.q_len % LANES == 0, f"a q_len that is a multiple of {LANES}"),
    )


def _prepare(
    q: Array,
    k: Array,
    v: Array,
    scale: float,
    causal: bool,
    window: int | None,
    bias: Array | None,
    return_lse: bool,
    layout: str,
    implementation: str = "flash",
    block_q: int | None = None,
    block_k: int | None = None,
) -> dict[str, Any]:
    if layout == "NHD":
        q, k, v = (array.swapaxes(1, 2) for array in (q, k, v))
    (batch, heads, q_len, _), kv_len = q.shape, k.shape[2]
    blocks = block_of(q_len, block_q), block_of(kv_len, block_k)
    if implementation == "splash":
        return {"run": partial(in_full_precision(_splash, q.dtype), q, k, v, scale, causal, window, return_lse, blocks)}

    k, v = (jnp.repeat(array, heads // array.shape[1], 1) for array in (k, v))
    # It adds the bias before it scales, and its own causal mask is aligned to the top left.
    added = None if bias is None else bias.astype(jnp.float32) / scale
    if window or (causal and q_len != kv_len):
        masked = jnp.where(visible_keys(q_len, kv_len, causal, window), 0 if added is None else added, HIDDEN)
        added = jnp.broadcast_to(masked, (batch, heads, q_len, kv_len))
    sizes = _block_sizes(flash.BlockSizes, blocks)
    own_mask = causal and q_len == kv_len
    attend = in_full_precision(flash.flash_attention, q.dtype)
    return {"run": partial(attend, q, k, v, added, causal=own_mask, sm_scale=scale, block_sizes=sizes)}


def _block_sizes(kind: Any, blocks: tuple[int, int]) -> Any:
    """The same two sizes for the forward kernel and for the backward ones."""
    names = [field.name for field in fields(kind) if field.name.startswith("block_")]
    return kind(**{name: {"q": blocks[0], "k": blocks[1], "b": 1}[name.removeprefix("block_")[0]] for name in names})


@partial(jax.jit, static_argnums=(4, 5, 6, 7))
def _splash(
    q: Array,
    k: Array,
    v: Array,
    scale: float,
    causal: bool,
    window: int | None,
    return_lse: bool,
    blocks: tuple[int, int],
) -> Array | tuple[Array, Array]:
    lengths = q.shape[2], k.shape[2]
    if causal or window:
        reach = (window - 1 if window else None, 0 if causal else None)
        mask = splash.LocalMask(lengths, reach, offset=lengths[1] - lengths[0])
    else:
        mask = splash.FullMask(lengths)
    masks, sizes = splash.MultiHeadMask([mask] * q.shape[1]), _block_sizes(splash.BlockSizes, blocks)
    attend = splash.make_splash_mha(masks, head_shards=1, q_seq_shards=1, block_sizes=sizes, save_residuals=return_lse)
    # It applies no scale.
    result = jax.lax.map(lambda each: attend(*each), ((q.astype(jnp.float32) * scale).astype(q.dtype), k, v))
    return (result[0], result[1][0]) if return_lse else result


@pallas_kernel(_limits, prepare=_prepare)
def attention(run: Callable[[], Any], layout: str, return_lse: bool) -> Array | tuple[Array, Array]:
    out, lse = run() if return_lse else (run(), None)
    out = out.swapaxes(1, 2) if layout == "NHD" else out
    return (out, lse) if return_lse else out
