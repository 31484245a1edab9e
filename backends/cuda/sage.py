"""The installed sageattention package: 1.x, 2.x, or the fork for SM75.

Its functions ignore keywords that they do not know, so each is passed only what it is known to take.
"""

import inspect
from collections.abc import Callable
from functools import partial
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from backends.common.limits import HALF, demand, on_nvidia, sm
from runner.core.backend import require
from runner.core.errors import Unavailable
from runner.core.kernel import Facts, kernel
from runner.opspec.shape import Shape

FORK = "sageattn_qk_int8_pv_fp16_cuda_sm75"
# What 2.x's `sageattn` dispatches to. Only these can be told not to smooth K.
BY_CAPABILITY = {
    80: "sageattn_qk_int8_pv_fp16_cuda",
    86: "sageattn_qk_int8_pv_fp16_triton",
    89: "sageattn_qk_int8_pv_fp8_cuda",
    90: "sageattn_qk_int8_pv_fp8_cuda_sm90",
    120: "sageattn_qk_int8_pv_fp8_cuda",
    121: "sageattn_qk_int8_pv_fp8_cuda",
}


def _package() -> ModuleType:
    return require("sageattention", "pip install sageattention triton")


def _edition(capability: int | None) -> str:
    package = _package()
    if "return_lse" not in inspect.signature(package.sageattn).parameters:
        return "1.x"
    if capability == 75 and hasattr(package.core, FORK):
        return "fork"
    if capability not in BY_CAPABILITY:
        where = f"sm{capability}" if capability else "the CPU"
        raise Unavailable(f"sageattention 2.x has no kernel for {where}: install 1.0.6, or on sm75 its fork")
    return "2.x"


def _limits(shape: Shape, device_facts: Facts) -> None:
    is_square = shape.q_len == shape.kv_len
    demand(
        "sageattention",
        on_nvidia(device_facts),
        (not shape.causal or is_square, "q_len = kv_len when causal, as its mask is aligned top left"),
        (shape.result_dtype == shape.dtype and not shape.strided, "contiguous tensors and a result of their dtype"),
        (shape.head_dim <= 128 and shape.kv_len > 0, "a head_dim of at most 128, and at least one key"),
    )
    if device_facts is None:
        return
    edition = _edition(sm(device_facts))
    demand(
        f"sageattention {edition}",
        (edition == "1.x" or shape.dtype in HALF, "bfloat16 or float16"),
        (edition != "1.x" or not shape.return_lse, "a case without return_lse, which it would ignore"),
        (edition != "1.x" or shape.head_dim in (64, 96, 128), "a head_dim of 64, 96 or 128"),
        (edition != "fork" or shape.head_dim in (64, 128), "a head_dim of 64 or 128"),
    )


def _precision(device_facts: Facts) -> tuple[str, ...]:
    capability = sm(device_facts)
    in_fp8 = _edition(capability) == "2.x" and "fp8" in BY_CAPABILITY[capability or 0]
    return ("int8_qk", "fp8") if in_fp8 else ("int8_qk",)


def _choose(q: Tensor, return_lse: bool, smooth_k: bool = True) -> dict[str, Any]:
    capability = None
    if q.device.type == "cuda":
        device = torch.cuda.get_device_properties(q.device)
        capability = 10 * device.major + device.minor
    package, edition = _package(), _edition(capability)
    if edition == "1.x":
        return {"function": partial(package.sageattn, smooth_k=smooth_k)}
    if edition == "2.x" and smooth_k:
        return {"function": partial(package.sageattn, return_lse=return_lse)}
    function = getattr(package.core, FORK if edition == "fork" else BY_CAPABILITY[capability or 0])
    return {"function": partial(function, smooth_k=smooth_k, return_lse=return_lse)}


@kernel(
    prepare=_choose,
    limits=_limits,
    requires=lambda device_facts: _edition(sm(device_facts)),
    precision=_precision,
    interpreted_on_host=True,
)
def attention(
    q: Tensor, k: Tensor, v: Tensor, scale: float, causal: bool, layout: str, function: Callable[..., Any]
) -> Any:
    return function(q, k, v, tensor_layout=layout, is_causal=causal, sm_scale=scale)
