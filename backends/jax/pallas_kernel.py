"""Declares an adapter to one of JAX's Pallas TPU kernels. A plan lowers it for a TPU, and needs no TPU."""

from collections.abc import Callable, Mapping
from typing import Any

import jax

from backends.common.limits import demand
from backends.jax.tpu_lowering import lower
from runner.core.kernel import Function, kernel
from runner.opspec.shape import Shape
from runner.standalone.calling import Convention, KernelCall

CHIPS = {"v5e": "TPU v5e", "v5p": "TPU v5p", "v6e": "TPU v6e", "v7": "TPU7x"}
USUAL_CHIP = "v6e"


def pallas_kernel(limits: Callable[..., None], **traits: Any) -> Callable[[Function], Function]:
    def declare(function: Function) -> Function:
        def rehearse(shape: Shape, arguments: Mapping[str, Any], chip: str = USUAL_CHIP) -> None:
            _lower(KernelCall(function, Convention(list(shape.inputs()), [], [])), shape, arguments, chip)

        return kernel(limits=limits, rehearse=rehearse, interpreted_on_host=True, **traits)(function)

    return declare


def _lower(adapter: KernelCall, shape: Shape, arguments: Mapping[str, Any], chip: str) -> None:
    demand("lowering", (chip in CHIPS, f"a chip of {', '.join(CHIPS)}"))

    def call(arrays: dict[str, Any]) -> Any:
        return adapter.main.function(**adapter.arguments({**arguments, **shape.arguments(), **arrays}))

    specs = {
        name: jax.ShapeDtypeStruct(spec.dims, spec.dtype) for name, spec in shape.tensor_layout.whole_inputs.items()
    }
    try:
        lower(call, (specs,), CHIPS[chip])
    except Exception as error:  # JAX's kernels also check their arguments while they are traced
        raise NotImplementedError(f"it does not lower for {CHIPS[chip]}: {error}") from error


def block_of(size: int, given: int | None, choices: tuple[int, ...] = (512, 256, 128)) -> int:
    """The user's block size. By default, the largest choice that divides `size`, or else `size` up to a limit."""
    return given or next((block for block in choices if size % block == 0), min(size, choices[0]))


def in_full_precision(function: Callable[..., Any], dtype: Any) -> Callable[..., Any]:
    """Unless it is asked not to, a TPU rounds the float32 operands of a product to bfloat16."""

    def call(*arguments: Any, **keywords: Any) -> Any:
        with jax.default_matmul_precision("highest"):
            return function(*arguments, **keywords)

    return call if dtype == "float32" else function
