"""The flash-attn package, version 2. Its causal mask is aligned to the bottom right, as ours is."""

from torch import Tensor

from backends.common.limits import at_least, demand, half_and_contiguous
from runner.core.backend import require
from runner.core.kernel import Facts, kernel
from runner.opspec.shape import Shape

UNLIMITED = -1


def _requires() -> None:
    require("flash_attn", "pip install flash-attn --no-build-isolation")


def _limits(shape: Shape, device_facts: Facts) -> None:
    demand(
        "flash_attn",
        *half_and_contiguous(shape),
        at_least(device_facts, 80),
        (shape.head_dim <= 256, "a head_dim of at most 256"),
        (shape.op != "paged_decode" or shape.block_size % 256 == 0, "a block_size that is a multiple of 256"),
    )


@kernel(limits=_limits, requires=_requires)
def attention(
    q: Tensor, k: Tensor, v: Tensor, scale: float, causal: bool, window: int | None, return_lse: bool, layout: str
) -> Tensor | tuple[Tensor, Tensor]:
    from flash_attn import flash_attn_func

    if layout == "HND":
        q, k, v = (tensor.transpose(1, 2) for tensor in (q, k, v))
    # Its window counts the keys before the query's own.
    reach = (window - 1 if window else UNLIMITED, UNLIMITED)
    result = flash_attn_func(
        q, k, v, softmax_scale=scale, causal=causal, window_size=reach, return_attn_probs=return_lse
    )
    out = result[0] if return_lse else result
    out = out.transpose(1, 2) if layout == "HND" else out
    return (out, result[1]) if return_lse else out


@kernel(limits=_limits, requires=_requires)
def paged_decode(
    q: Tensor,
    k_cache: Tensor,
    v_cache: Tensor,
    block_table: Tensor,
    context_lens: Tensor,
    scale: float,
    num_splits: int = 0,
) -> Tensor:
    from flash_attn import flash_attn_with_kvcache

    paging = {"cache_seqlens": context_lens, "block_table": block_table, "num_splits": num_splits}
    return flash_attn_with_kvcache(q[:, None], k_cache, v_cache, softmax_scale=scale, **paging)[:, 0]
