"""Attention with INT8 Q and K, as SageAttention quantises them, in plain torch."""

import torch
from torch import Tensor

from backends.common.limits import demand
from backends.common.torch_attention import grouped_product, softmax_times_values, tiles_of_rows, visible_keys
from runner.core.kernel import kernel

# For Q and then K: which rows share a scale.
GROUPS = {
    "per_block": (lambda row: row // 128, lambda row: row // 64),
    "per_warp": (lambda row: row // 32, lambda row: row // 64),
    "per_thread": (lambda row: row // 32 * 8 + row % 8, lambda row: row // 64 * 4 + row % 8 // 2),
}


def _limits(granularity: str = "per_block") -> None:
    demand("int8_qk", (granularity in GROUPS, f"a granularity of {', '.join(GROUPS)}"))


def quantise(tensor: Tensor, groups: Tensor) -> tuple[Tensor, Tensor]:
    """Whole numbers from -127 to 127, held in float32, and each row's scale."""
    largest, index = tensor.abs().amax(-1), groups.expand(tensor.shape[:-1])
    by_group = largest.new_zeros(*largest.shape[:-1], int(groups.max()) + 1).scatter_reduce_(-1, index, largest, "amax")
    scales = (by_group.gather(-1, index) / 127).clamp_(min=torch.finfo(torch.float32).tiny)[..., None]
    return (tensor / scales).round_(), scales


@kernel(limits=_limits, precision=lambda: ("int8_qk",))
def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    scale: float,
    causal: bool,
    return_lse: bool,
    layout: str,
    out: Tensor,
    granularity: str = "per_block",
    smooth_k: bool = True,
) -> Tensor | tuple[Tensor, Tensor]:
    target = out
    if layout == "NHD":
        q, k, v, target = (tensor.transpose(1, 2) for tensor in (q, k, v, out))
    q, k, v = q.float(), k.float(), v.float()
    q_len, kv_len = q.shape[2], k.shape[2]
    lse = q.new_zeros(q.shape[:3])
    if not kv_len:
        return (out.zero_(), lse) if return_lse else out.zero_()

    # Subtracting the mean key does not change the softmax, and makes better use of the 8 bits.
    mean = k.mean(2, keepdim=True) if smooth_k else torch.zeros_like(k[:, :, :1])
    q_groups, k_groups = GROUPS[granularity]
    q_codes, q_scales = quantise(q, q_groups(torch.arange(q_len, device=q.device)))
    k_codes, k_scales = quantise(k - mean, k_groups(torch.arange(kv_len, device=q.device)))
    k_scales = k_scales.repeat_interleave(q.shape[1] // k.shape[1], 1).mT
    for rows in tiles_of_rows(q, kv_len):
        scores = grouped_product(q_codes[:, :, rows], k_codes.mT).mul_(q_scales[:, :, rows] * scale).mul_(k_scales)
        visible = visible_keys(rows, q_len, kv_len, causal, None, q)
        target[:, :, rows], lse[:, :, rows] = softmax_times_values(scores, visible, v)
    return (out, lse + scale * grouped_product(q, mean.mT).squeeze(-1)) if return_lse else out
