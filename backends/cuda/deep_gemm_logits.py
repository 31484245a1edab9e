"""DeepGEMM's paged MQA logits."""

from typing import Any

import torch
from torch import Tensor

from backends.common.limits import demand, sm
from backends.common.mqa_schedule import check_schedule
from backends.cuda.deep_gemm_library import is_sm100, library, release, supported_gpu
from runner.core.errors import RuleBroken
from runner.core.kernel import Facts, kernel
from runner.opspec.expressions import ceil_div
from runner.opspec.shape import Shape

SEGMENT = 256


def _limits(shape: Shape, device_facts: Facts) -> None:
    # A plan does not know the GPU, so it refuses only what both SM90 and SM100 refuse.
    wide = (sm(device_facts) or 100) >= 100
    heads, pages = ((8, 16, 32, 64), (32, 64)) if wide else ((32, 64), (64,))
    demand(
        "deep_gemm",
        supported_gpu(device_facts),
        (shape.num_heads in heads, f"num_heads in {heads} on this GPU"),
        (shape.block_size in pages, f"a block_size in {pages} on this GPU"),
        (shape.head_dim in (32, 64, 128), "a head_dim of 32, 64 or 128"),
        (shape.result_dtype == "float32" and not shape.strided, "contiguous tensors and a float32 result"),
    )


def pack_pages(k_cache: Tensor, k_scale: Tensor) -> Tensor:
    """A page holds all its keys and then all its scales, though its shape suggests that they alternate."""
    pages, block_size, head_dim = k_cache.shape
    parts = [tensor.view(torch.uint8).view(pages, -1) for tensor in (k_cache, k_scale)]
    return torch.cat(parts, 1).view(pages, block_size, 1, head_dim + 4)


def _prepare(
    q: Tensor, k_cache: Tensor, k_scale: Tensor, weights: Tensor, block_table: Tensor, context_lens: Tensor
) -> dict[str, Any]:
    deep_gemm, next_n, block_size = library(), q.shape[1], k_cache.shape[1]
    by_token = is_sm100() and release() >= (2, 6)
    lengths = (context_lens[:, None] + torch.arange(1 - next_n, 1, device=q.device)).clamp_(min=0).int()
    if next_n > 2 and not by_token:  # as vLLM does: each token becomes a sequence of its own
        q, lengths = q.flatten(0, 1)[:, None], lengths.view(-1, 1)
        block_table = block_table.repeat_interleave(next_n, 0)
    longest = lengths[:, -1].contiguous()
    lengths = lengths if release() >= (2, 2) else longest

    metadata = deep_gemm.get_paged_mqa_logits_metadata(lengths, block_size, deep_gemm.get_num_sms())
    torch.cuda.synchronize()
    # With `by_token`, an entry names a sequence by its first token.
    tokens = q.shape[1] if by_token else 1
    entries = metadata.tolist()
    if any(first % tokens for first, _ in entries):
        raise RuleBroken("schedule", "an entry starts in the middle of a sequence's tokens")
    segments = [ceil_div(length, SEGMENT) for length in longest.tolist()]
    check_schedule([(first // tokens, segment) for first, segment in entries], segments)

    widest = block_table.shape[1] * block_size
    pages = pack_pages(k_cache, k_scale)
    return {"arguments": (q, pages, weights.flatten(0, 1), lengths, block_table, metadata, widest)}


@kernel(prepare=_prepare, limits=_limits, requires=library, precision=lambda: ("fp8",))
def paged_mqa_logits(q: Tensor, arguments: tuple[Any, ...]) -> Tensor:
    import deep_gemm

    return deep_gemm.fp8_paged_mqa_logits(*arguments, clean_logits=False).unflatten(0, q.shape[:2])
