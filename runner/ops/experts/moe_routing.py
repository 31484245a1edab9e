"""Each token's top_k experts, in any order, and their weights. A bias steers the choice, but not the weights."""

import torch
from torch import Tensor


def reference(
    logits: Tensor,
    bias: Tensor | None,
    top_k: int,
    scoring: str,
    renormalize: bool,
    expert_groups: int,
    top_groups: int,
    routed_scale: float,
) -> tuple[Tensor, Tensor]:
    scores = logits.float().softmax(-1) if scoring == "softmax" else logits.float().sigmoid()
    choice = scores if bias is None else scores + bias
    if top_groups < expert_groups:
        groups = choice.unflatten(-1, (expert_groups, -1))
        worth = groups.amax(-1) if bias is None else groups.topk(2).values.sum(-1)
        dropped = torch.ones_like(worth, dtype=torch.bool).scatter(
            -1, worth.topk(top_groups, sorted=False).indices, False
        )
        choice = groups.masked_fill(dropped[..., None], -torch.inf).flatten(-2)
    ids = choice.topk(top_k, sorted=False).indices
    weights = scores.gather(-1, ids)
    if renormalize:
        weights = weights / weights.sum(-1, keepdim=True)
    return weights * routed_scale, ids.int()


def make(tokens: int, num_experts: int, probe: str | None) -> dict[str, Tensor]:
    if probe == "negative":
        return {"bias": -1 - torch.rand(num_experts)}
    return {"logits": torch.randint(3 if probe == "ties" else 1, (tokens, num_experts)).float()} if probe else {}
