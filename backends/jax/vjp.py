"""Differentiates a function through jax.vjp. Repro scripts use it too."""

from collections.abc import Callable
from typing import Any

import jax

Arrays = dict[str, Any]


def vjp(
    function: Callable[[Arrays], Arrays], arguments: Arrays, names: list[str]
) -> tuple[Arrays, Callable[..., Arrays]]:
    def floats_first(chosen: Arrays) -> tuple[Arrays, Arrays]:
        results = function(arguments | chosen)
        floats = {
            name: each
            for name, each in results.items()
            if getattr(each, "dtype", None) in ("bfloat16", "float16", "float32", "float64")
        }
        return floats, results

    try:
        floats, transposed, results = jax.vjp(floats_first, {name: arguments[name] for name in names}, has_aux=True)
    except (AssertionError, NotImplementedError) as error:  # a bare pallas_call raises these, without a word
        function(arguments)  # if the forward pass is at fault, it raises here
        raise NotImplementedError("it cannot be differentiated by jax.vjp: give it a jax.custom_vjp") from error
    unused = {name: jax.numpy.zeros_like(each) for name, each in floats.items()}
    jax.block_until_ready((results, transposed, unused))
    return dict(results), lambda upstream, keep: jax.block_until_ready(transposed(unused | upstream)[0])
