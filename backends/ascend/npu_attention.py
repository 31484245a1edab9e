"""torch_npu's attention operators. All of them default to a scale of 1, so it is always passed."""

from typing import Any

import torch
from torch import Tensor

from backends.common.limits import demand, half_and_contiguous
from backends.common.torch_attention import visible_keys
from runner.core.errors import Unavailable, first_line
from runner.core.kernel import kernel
from runner.opspec.shape import Shape

FUSED = "npu_fused_infer_attention_score"
LONGEST_DECODE = 262144
CAUSAL_MASK_SIZE = 2048
ALL_MASK, BOTTOM_RIGHT_CAUSAL = 1, 3  # values of sparse_mode
HIGH_PRECISION = 0  # a value of inner_precise


def _head_rules(shape: Shape, most_sequences: int) -> list[tuple[object, str]]:
    return [
        *half_and_contiguous(shape),
        (shape.batch <= most_sequences, f"a batch of at most {most_sequences}"),
        (shape.num_heads <= 256, "at most 256 heads"),
        (shape.group_size <= 64, "at most 64 query heads for each KV head"),
        (shape.head_dim <= 512, "a head_dim of at most 512"),
    ]


def _decode_rules(shape: Shape) -> list[tuple[object, str]]:
    return [
        (shape.longest <= LONGEST_DECODE, f"a context of at most {LONGEST_DECODE}"),
        (shape.num_kv_heads * shape.head_dim <= 65535, "num_kv_heads × head_dim of at most 65535"),
        (shape.block_size % 16 == 0, "a block_size that is a multiple of 16"),
        (shape.block_size <= 512, "a block_size of at most 512"),
    ]


def _fused_decode_limits(shape: Shape) -> None:
    demand(FUSED, *_head_rules(shape, 65536), *_decode_rules(shape))


def _incremental_limits(shape: Shape) -> None:
    demand("npu_incre_flash_attention", *_head_rules(shape, 65535), *_decode_rules(shape))


def _as_bsh(q: Tensor, k_cache: Tensor, v_cache: Tensor, block_table: Tensor, context_lens: Tensor) -> dict[str, Any]:
    """Views with the heads merged into the last axis, and the keywords that both operators take."""
    keywords = {
        "block_table": block_table,
        "block_size": k_cache.shape[1],
        "num_heads": q.shape[1],
        "num_key_value_heads": k_cache.shape[2],
        "input_layout": "BSH",
        "inner_precise": HIGH_PRECISION,
    }
    tensors = (q.view(len(q), 1, -1), k_cache.flatten(2), v_cache.flatten(2))
    return {"tensors": tensors, "lengths": context_lens.tolist(), "keywords": keywords}


@kernel(prepare=_as_bsh, limits=_fused_decode_limits)
def fused_decode(
    q: Tensor, scale: float, tensors: tuple[Tensor, ...], lengths: list[int], keywords: dict[str, Any]
) -> Tensor:
    import torch_npu

    out, _ = torch_npu.npu_fused_infer_attention_score(*tensors, actual_seq_lengths_kv=lengths, scale=scale, **keywords)
    return out.view(q.shape)


@kernel(prepare=_as_bsh, limits=_incremental_limits)
def incremental_decode(
    q: Tensor, scale: float, tensors: tuple[Tensor, ...], lengths: list[int], keywords: dict[str, Any]
) -> Tensor:
    import torch_npu

    # Despite the name, these are the KV lengths.
    out = torch_npu.npu_incre_flash_attention(*tensors, actual_seq_lengths=lengths, scale_value=scale, **keywords)
    return out.view(q.shape)


def _atb_limits(shape: Shape) -> None:
    width, page = shape.head_dim, shape.block_size
    fits = width * page <= 16384 or (width == 256 and page % 128 == 0) or (256 < width <= 576 and page <= 128)
    words = "head_dim × block_size of at most 16384, or a head_dim from 256 to 576 with a block_size of 128"
    demand("_npu_paged_attention", *half_and_contiguous(shape), (fits and width <= 576, words))


@kernel(prepare=lambda context_lens: {"context_lens": context_lens.cpu()}, limits=_atb_limits)
def atb_decode(
    q: Tensor, k_cache: Tensor, v_cache: Tensor, block_table: Tensor, context_lens: Tensor, scale: float, out: Tensor
) -> None:
    import torch_npu

    try:
        torch_npu._npu_paged_attention(
            query=q,
            key_cache=k_cache,
            value_cache=v_cache,
            num_kv_heads=k_cache.shape[2],
            num_heads=q.shape[1],
            scale_value=scale,
            block_table=block_table,
            context_lens=context_lens,
            out=out,
        )
    except OSError as error:  # the operator exists even where its library does not
        remedy = "install CANN's NNAL package and source its atb/set_env.sh"
        raise Unavailable(f"ATB does not load ({first_line(error)}): {remedy}") from error


def _prefill_limits(shape: Shape) -> None:
    demand(
        FUSED,
        *_head_rules(shape, 65536),
        (shape.head_dim % 16 == 0, "a head_dim that is a multiple of 16"),
        (shape.kv_len <= (LONGEST_DECODE if shape.q_len == 1 else 20 * 2**20), "a shorter kv_len"),
        (shape.q_len <= 20 * 2**20, "a q_len of at most 20971520"),
    )


def _prefill_keywords(
    q: Tensor, k: Tensor, causal: bool, window: int | None, bias: Tensor | None, layout: str
) -> dict[str, Any]:
    heads, length = (1, 2) if layout == "HND" else (2, 1)
    q_len, kv_len = q.shape[length], k.shape[length]
    keywords: dict[str, Any] = {
        "num_heads": q.shape[heads],
        "num_key_value_heads": k.shape[heads],
        "input_layout": "BNSD" if layout == "HND" else "BSND",
        "inner_precise": HIGH_PRECISION,
    }
    if bias is not None:  # it is added after the scale, as ours is
        keywords["pse_shift"] = bias.expand(len(q), q.shape[heads], q_len, kv_len).contiguous()
    # In a mask, true means left out. With one query row, sparse_mode is ignored and causal hides nothing.
    if window:
        hidden = ~visible_keys(slice(None), q_len, kv_len, causal, window, q)
        mask = hidden.expand(len(q), 1, -1, -1).contiguous()
        keywords |= {"atten_mask": mask, "sparse_mode": ALL_MASK if q_len > 1 else 0}
    elif causal and q_len > 1:
        hidden = torch.ones(CAUSAL_MASK_SIZE, CAUSAL_MASK_SIZE, dtype=torch.bool).triu(1).to(q.device)
        keywords |= {"atten_mask": hidden, "sparse_mode": BOTTOM_RIGHT_CAUSAL}
    return {"keywords": keywords}


@kernel(prepare=_prefill_keywords, limits=_prefill_limits)
def fused_prefill(
    q: Tensor, k: Tensor, v: Tensor, scale: float, return_lse: bool, keywords: dict[str, Any]
) -> Tensor | tuple[Tensor, Tensor]:
    import torch_npu

    out, lse = torch_npu.npu_fused_infer_attention_score(q, k, v, scale=scale, softmax_lse_flag=return_lse, **keywords)
    return (out, lse.squeeze(-1)) if return_lse else out
