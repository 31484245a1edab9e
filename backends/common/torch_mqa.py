"""Paged MQA logits in plain torch, for any torch device."""

import torch
from torch import Tensor

from runner.core.kernel import kernel
from runner.opspec.expressions import ceil_div

TOKENS_ON_HOST, TOKENS_ON_DEVICE = 2**12, 2**17  # at a time


def widen_e4m3(codes: Tensor) -> Tensor:
    """Widens int8 codes through float16's bits, as not every device has an FP8 type."""
    return ((codes.to(torch.int16) << 7) & ~0x4000).view(torch.float16).float().mul_(256)


@kernel(prepare=lambda context_lens: {"lengths": context_lens.tolist()})
def paged_mqa_logits(
    q: Tensor, k_cache: Tensor, k_scale: Tensor, weights: Tensor, block_table: Tensor, lengths: list[int], out: Tensor
) -> None:
    block_size = k_cache.shape[1]
    step = ceil_div(TOKENS_ON_HOST if q.device.type == "cpu" else TOKENS_ON_DEVICE, block_size)
    queries, codes = widen_e4m3(q.view(torch.int8)), k_cache.view(torch.int8)
    for row, length in enumerate(lengths):
        used = block_table[row, : ceil_div(length, block_size)]
        for first in range(0, len(used), step):
            pages = used[first : first + step]
            start = first * block_size
            keys = widen_e4m3(codes.index_select(0, pages)).flatten(0, 1)[: length - start]
            logits = (weights[row, :, None] @ (queries[row] @ keys.T).relu_()).squeeze(1)
            out[row, :, start : start + len(keys)] = logits * k_scale.index_select(0, pages).flatten()[: len(keys)]
