"""JAX's Pallas matmul and megablox gmm."""

from functools import partial

import jax
from jax import Array
from jax.experimental.pallas.ops.tpu import matmul, megablox

from backends.common.limits import demand
from backends.jax.pallas_kernel import block_of, in_full_precision, pallas_kernel
from runner.opspec.shape import Shape

STATIC = ("out_dtype", "block_m", "block_n", "block_k")
GROUP_ROWS = (128, 64, 32, 16, 8)


def _gemm_limits(
    shape: Shape, block_m: int | None = None, block_n: int | None = None, block_k: int | None = None
) -> None:
    demand("Pallas matmul", (shape.dtype != "float16", "bfloat16 or float32"))
    for name, size, given in (("m", shape.m, block_m), ("n", shape.n, block_n), ("k", shape.k, block_k)):
        block = block_of(size, given)
        rule = f"{name} to be a multiple of its block, {block}, or it drops the rest"
        demand("Pallas matmul", (size % block == 0, rule))


@pallas_kernel(_gemm_limits)
@partial(jax.jit, static_argnames=STATIC)
def gemm(
    a: Array,
    b: Array,
    out_dtype: str,
    block_m: int | None = None,
    block_n: int | None = None,
    block_k: int | None = None,
) -> Array:
    blocks, depth = (block_of(len(a), block_m), block_of(b.shape[1], block_n)), block_of(len(b), block_k)
    multiply = in_full_precision(matmul.matmul, a.dtype)
    return multiply(a, b, block_shape=blocks, block_k=depth, out_dtype=jax.numpy.dtype(out_dtype))


def _grouped_limits(shape: Shape, block_m: int | None = None) -> None:
    demand(
        "Pallas gmm",
        (shape.dtype != "float16" and shape.result_dtype != "float16", "bfloat16 or float32"),
        (shape.m and shape.m % block_of(shape.m, block_m, GROUP_ROWS) == 0, "m to be a multiple of its block"),
    )


@pallas_kernel(_grouped_limits)
@partial(jax.jit, static_argnames=STATIC)
def grouped_gemm(
    a: Array,
    b: Array,
    group_sizes: Array,
    out_dtype: str,
    block_m: int | None = None,
    block_n: int | None = None,
    block_k: int | None = None,
) -> Array:
    tiling = block_of(len(a), block_m, GROUP_ROWS), block_of(b.shape[1], block_k), block_of(b.shape[2], block_n)
    return in_full_precision(megablox.gmm, a.dtype)(a, b, group_sizes, jax.numpy.dtype(out_dtype), tiling)
