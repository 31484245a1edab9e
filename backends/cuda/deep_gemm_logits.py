"""DeepGEMM's paged MQA logits."""

from typing import Any

import torch
from torch import Tensor

from backends.common.limits import demand, on_nvidia, sm
from backends.common.mqa_schedule import check_schedule
from backends.cuda.deep_gemm_library import family, library, release
from runner.core.errors import RuleBroken
from runner.core.kernel import Facts, kernel
from runner.opspec.expressions import ceil_div
from runner.opspec.shape import Shape

SEGMENT = 256
# For each family of GPUs: the numbers of heads, and the page sizes before release 2.8 and from it.
TAKES = {9: ((32, 64), (64,), (32, 64)), 10: ((8, 16, 32, 64), (32, 64), (32, 64, 128)), 12: ((16, 32, 64), (), (64,))}


def _limits(shape: Shape, device_facts: Facts) -> None:
    # A plan knows neither the GPU nor the release, so it refuses only what all refuse.
    heads, earlier_pages, later_pages = TAKES.get((sm(device_facts) or 100) // 10, ((), (), ()))
    pages = earlier_pages if sm(device_facts) and release() < (2, 8) else later_pages
    demand(
        "deep_gemm",
        (on_nvidia(device_facts)[0] and pages, "an SM90 or SM100 GPU, or from release 2.8 an SM120"),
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


def _check_schedule(entries: list[list[int]], lengths: list[int], tokens: int) -> None:
    """An entry names a sequence by the first of its `tokens`."""
    if any(first % tokens for first, _ in entries):
        raise RuleBroken("schedule", "an entry starts in the middle of a sequence's tokens")
    segments = [ceil_div(length, SEGMENT) for length in lengths]
    check_schedule([(first // tokens, segment) for first, segment in entries], segments)


def _prepare(
    q: Tensor, k_cache: Tensor, k_scale: Tensor, weights: Tensor, block_table: Tensor, context_lens: Tensor
) -> dict[str, Any]:
    deep_gemm, next_n, block_size = library(), q.shape[1], k_cache.shape[1]
    by_token = family() == 10 and release() >= (2, 6)
    lengths = (context_lens[:, None] + torch.arange(1 - next_n, 1, device=q.device)).clamp_(min=0).int()
    if next_n > 2 and not by_token:  # as vLLM does: each token becomes a sequence of its own
        q, lengths = q.flatten(0, 1)[:, None], lengths.view(-1, 1)
        block_table = block_table.repeat_interleave(next_n, 0)
    longest = lengths[:, -1].contiguous()
    lengths = lengths if release() >= (2, 2) else longest

    metadata = deep_gemm.get_paged_mqa_logits_metadata(lengths, block_size, deep_gemm.get_num_sms())
    torch.cuda.synchronize()
    if family() != 12:  # its schedule counts other pieces
        _check_schedule(metadata.tolist(), longest.tolist(), q.shape[1] if by_token else 1)

    widest = block_table.shape[1] * block_size
    pages = pack_pages(k_cache, k_scale)
    return {"arguments": (q, pages, weights.flatten(0, 1), lengths, block_table, metadata, widest)}


@kernel(prepare=_prepare, limits=_limits, requires=library, precision=lambda: ("fp8",))
def paged_mqa_logits(q: Tensor, arguments: tuple[Any, ...]) -> Tensor:
    import deep_gemm

    return deep_gemm.fp8_paged_mqa_logits(*arguments, clean_logits=False).unflatten(0, q.shape[:2])
