"""torch's scaled_dot_product_attention as it is, with `options.implementation=` to choose among its kernels."""

from typing import Any

import torch
from torch import Tensor

from backends.common.limits import demand
from backends.common.torch_attention import visible_keys
from runner.core.kernel import kernel
from runner.opspec.shape import Shape

IMPLEMENTATIONS = {"math": "math", "flash": "flash", "efficient": "mem_efficient", "cudnn": "cudnn"}


def _limits(shape: Shape, implementation: str = "auto") -> None:
    demand(
        "SDPA",
        (implementation in ("auto", *IMPLEMENTATIONS), f"an implementation of auto, {', '.join(IMPLEMENTATIONS)}"),
        (shape.result_dtype == shape.dtype, "a result of the inputs' dtype"),
        (not shape.strided, "contiguous tensors, as its CPU kernel misreads others"),
        (shape.softmax_scale > 0, "a positive scale"),
        (shape.kv_len > 0, "at least one key"),
    )


def _keywords(
    q: Tensor,
    k: Tensor,
    causal: bool,
    window: int | None,
    bias: Tensor | None,
    layout: str,
    implementation: str = "auto",
) -> dict[str, Any]:
    # The flags last only for this kernel's calls. Setting them in each call would cost 30 µs.
    if implementation != "auto":
        for name, flag in IMPLEMENTATIONS.items():
            getattr(torch.backends.cuda, f"enable_{flag}_sdp")(name == implementation)
    heads, length = (1, 2) if layout == "HND" else (2, 1)
    q_len, kv_len = q.shape[length], k.shape[length]
    keywords: dict[str, Any] = {"enable_gqa": True} if q.shape[heads] != k.shape[heads] else {}
    if causal and 1 < q_len < kv_len and not window and bias is None and q.device.type == "cuda":
        from torch.nn.attention.bias import causal_lower_right  # it imports the compiler, which takes seconds

        keywords["attn_mask"] = causal_lower_right(q_len, kv_len)
    elif window or bias is not None or (causal and q_len not in (1, kv_len)):  # is_causal aligns to the top left
        visible = visible_keys(slice(None), q_len, kv_len, causal, window, q)
        keywords["attn_mask"] = visible if bias is None else bias.masked_fill(~visible, -torch.inf)
    else:
        keywords["is_causal"] = causal and q_len > 1
    return {"keywords": keywords}


@kernel(prepare=_keywords, limits=_limits)
def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    scale: float,
    layout: str,
    keywords: dict[str, Any],
    implementation: str = "auto",
    head_dim_v: int | None = None,
) -> Tensor:
    if layout == "NHD":
        q, k, v = (tensor.transpose(1, 2) for tensor in (q, k, v))
    try:
        out = torch.nn.functional.scaled_dot_product_attention(q, k, v, scale=scale, **keywords)
    except RuntimeError as error:
        if "No viable backend" in str(error) or "No available kernel" in str(error):
            raise NotImplementedError(f"SDPA's {implementation} implementation does not take this case here") from error
        raise
    return out.transpose(1, 2) if layout == "NHD" else out
