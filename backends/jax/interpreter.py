"""Has Pallas kernels run interpreted. Repro scripts include this file, so it stands alone."""

from typing import Any

from jax.experimental import pallas
from jax.experimental.pallas import tpu

_pallas_call = pallas.pallas_call


def _is_for_gpu(kernel: Any, keywords: dict[str, Any]) -> bool:
    """By its compiler's parameters, or by the modules that its file imports."""
    while hasattr(kernel, "func"):
        kernel = kernel.func
    names = [getattr(value, "__name__", "") for value in getattr(kernel, "__globals__", {}).values()]
    return "jax.experimental.pallas.triton" in names or "triton" in type(keywords.get("compiler_params")).__module__


def _interpreted_call(kernel: Any, *arguments: Any, **keywords: Any) -> Any:
    if not _is_for_gpu(kernel, keywords):
        return _pallas_call(kernel, *arguments, **keywords)
    with tpu.force_tpu_interpret_mode(None):
        return _pallas_call(kernel, *arguments, **keywords | {"interpret": True})


def start_interpreter() -> None:
    """For TPU kernels, with bounds checks on and NaN in memory that nothing has written."""
    tpu.set_tpu_interpret_mode(tpu.InterpretParams(out_of_bounds_reads="raise", uninitialized_memory="nan"))
    pallas.pallas_call = _interpreted_call
