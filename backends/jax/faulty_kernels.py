"""Kernels with one fault each, which the doctor command expects to be caught."""

import os
from typing import Any

import jax
from jax import Array
from jax.experimental import pallas

from backends.jax.xla_ragged import paged_decode
from runner.core.kernel import kernel


def right(a: Array, b: Array) -> Array:
    return jax.numpy.matmul(a, b, precision="highest")


def wrong_result(a: Array, b: Array) -> Array:
    return right(a, b).at[-1, -1].multiply(1.01)


@kernel(interpreted_on_host=True)
def overrun(a: Array, b: Array) -> Array:
    if jax.default_backend() == "tpu":
        raise NotImplementedError("only the Pallas interpreter checks bounds, under backend=jax on a CPU")

    def copy_rows(source: Any, target: Any) -> None:
        @pallas.loop(0, len(a) + 1)
        def _(row: Any) -> None:
            target[pallas.ds(row, 1)] = source[pallas.ds(row % len(a), 1)]

    product = right(a, b)
    return pallas.pallas_call(copy_rows, jax.ShapeDtypeStruct(product.shape, product.dtype))(product)


def padding_read(
    q: Array, k_cache: Array, v_cache: Array, block_table: Array, context_lens: Array, scale: float, out_dtype: str
) -> Array:
    return paged_decode(q, k_cache, v_cache, block_table, context_lens, scale, out_dtype) + 1e-14 * v_cache.sum()


def device_fault(a: Array, b: Array) -> Array:
    """At an odd number of rows, the process is aborted, as XLA's runtime does after a fault."""
    return os.abort() if len(a) % 2 else right(a, b)


def _on_copies(a: Array, b: Array) -> Array:
    raise NotImplementedError("a JAX kernel gets copies, which it cannot write to or read beyond")


overread = adds_to_result = adds_to_last_result = reads_empty = changes_input = _on_copies
