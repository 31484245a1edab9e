"""FlashAttention 2, 3 and 4. Their causal mask is aligned to the bottom right, as ours is."""

from collections.abc import Callable
from functools import partial
from typing import Any

from torch import Tensor

from backends.common.limits import at_least, demand, half_and_contiguous, on_nvidia, sm
from runner.core.backend import require
from runner.core.errors import Unavailable
from runner.core.kernel import Facts, kernel
from runner.opspec.shape import Shape

# For each version: its module, and how to get it.
PACKAGES = {
    2: ("flash_attn", "pip install flash-attn --no-build-isolation"),
    3: ("flash_attn_interface", "build the folder hopper of github.com/Dao-AILab/flash-attention"),
    4: ("flash_attn.cute", "pip install --pre flash-attn-4"),
}
FINITE_TAIL = {"nan_padding": "the library loads a last page whole, and needs its unused slots to be finite"}


def _library(version: int) -> Any:
    library = require(*PACKAGES[version])
    if not hasattr(library, "flash_attn_func"):  # version 4 installs a folder of the same name
        raise Unavailable(f"Only FlashAttention 4 is installed: use kernel=flash_attn_4, or {PACKAGES[2][1]}")
    return library


def _limits(version: int, shape: Shape, device_facts: Facts, gradients: list[str]) -> None:
    is_paged, family = shape.op.name == "paged_decode", (sm(device_facts) or 90) // 10
    own = {
        2: [(not is_paged or shape.block_size % 256 == 0, "a block_size that is a multiple of 256")],
        3: [(family in (8, 9), "a GPU from sm80 to sm90")],
        4: [
            (not is_paged or family in (9, 10, 11), "a GPU from sm90 to sm110 for a paged cache"),
            (not gradients or family > 8, "a GPU of sm90 or later for a backward pass"),
            (
                family == 9 or shape.head_dim <= 128 or (family in (10, 11) and shape.head_dim == 256),
                f"a head_dim of at most 128{', or of 256,' * (family in (10, 11))} on this GPU",
            ),
        ],
    }[version]
    demand(
        f"FlashAttention {version}",
        *half_and_contiguous(shape),
        at_least(device_facts, 80),
        *([on_nvidia(device_facts), (shape.head_dim % 8 == 0, "a head_dim that is a multiple of 8")] * (version > 2)),
        (shape.head_dim <= 256, "a head_dim of at most 256"),
        (shape.softmax_scale > 0, "a positive scale"),
        (not shape.values.get("alibi") or (version == 2 and not shape.values.get("return_lse")), "no ALiBi here"),
        *own,
    )


def _adapter(version: int, **traits: Any) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    def limits(shape: Shape, device_facts: Facts, gradients: list[str]) -> None:
        _limits(version, shape, device_facts, gradients)

    return kernel(limits=limits, requires=lambda: _library(version), **traits)


def _keywords(version: int, scale: float, window: int | None, **options: Any) -> dict[str, Any]:
    """Gives only the options that are set, as each version lacks some."""
    unlimited = None if version == 4 else -1
    reach = (window - 1 if window else unlimited, unlimited)  # it counts the keys before the query's own
    return {"softmax_scale": scale, "window_size": reach} | {
        key: each for key, each in options.items() if each is not None
    }


def _attention(version: int) -> Callable[..., Any]:
    def prepare(
        scale: float,
        causal: bool,
        window: int | None,
        return_lse: bool,
        softcap: float | None,
        alibi_slopes: Tensor | None,
    ) -> dict[str, Any]:
        keywords = _keywords(version, scale, window, causal=causal, softcap=softcap, alibi_slopes=alibi_slopes)
        keywords["return_lse" if version == 4 else "return_attn_probs"] = return_lse
        return {"attend": partial(_library(version).flash_attn_func, **keywords)}

    @_adapter(version, prepare=prepare)
    def attention(q: Tensor, k: Tensor, v: Tensor, return_lse: bool, layout: str, attend: Callable[..., Any]) -> Any:
        if layout == "HND":
            q, k, v = (tensor.transpose(1, 2) for tensor in (q, k, v))
        result = attend(q, k, v)
        out = result[0] if isinstance(result, tuple) else result
        out = out.transpose(1, 2) if layout == "HND" else out
        return (out, result[1]) if return_lse else out

    return attention


def _paged_decode(version: int) -> Callable[..., Any]:
    function = "flash_attn_varlen_func" if version == 4 else "flash_attn_with_kvcache"
    lengths, table = "seqused_k" if version == 4 else "cache_seqlens", "block_table" if version == 2 else "page_table"

    def prepare(scale: float, softcap: float | None, num_splits: int = 1 if version == 4 else 0) -> dict[str, Any]:
        keywords = _keywords(version, scale, None, softcap=softcap, num_splits=num_splits)
        return {"attend": partial(getattr(_library(version), function), **keywords)}

    @_adapter(version, prepare=prepare, waives=FINITE_TAIL if version > 2 else {})
    def paged_decode(
        q: Tensor, k_cache: Tensor, v_cache: Tensor, block_table: Tensor, context_lens: Tensor, attend: Any
    ) -> Tensor:
        result = attend(q[:, None], k_cache, v_cache, **{lengths: context_lens, table: block_table})
        return (result[0] if version == 4 else result)[:, 0]

    return paged_decode


def _longest(cu_seqlens_q: Tensor, cu_seqlens_k: Tensor) -> dict[str, Any]:
    return {"longest": [int(each.diff().max()) for each in (cu_seqlens_q, cu_seqlens_k)]}


@_adapter(2, prepare=_longest)
def varlen_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    cu_seqlens_q: Tensor,
    cu_seqlens_k: Tensor,
    longest: list[int],
    scale: float,
    causal: bool,
    window: int | None,
    softcap: float | None,
) -> Tensor:
    keywords = _keywords(2, scale, window, causal=causal, softcap=softcap)
    return _library(2).flash_attn_varlen_func(q, k, v, cu_seqlens_q, cu_seqlens_k, *longest, **keywords)


attention, attention_3, attention_4 = map(_attention, PACKAGES)
paged_decode, paged_decode_3, paged_decode_4 = map(_paged_decode, PACKAGES)
