import torch
from torch.nn.functional import silu

from tests.zoo.llm_ops.registry import right, wrong

DEEPSEEK = {"scoring": "sigmoid", "bias": True, "expert_groups": 4, "top_groups": 2, "routed_scale": 2.5}


@right("moe_routing")
def softmax_of_the_chosen(logits, top_k):
    values, ids = (each[:, :top_k] for each in logits.float().sort(descending=True, stable=True))
    return values.softmax(-1), ids.int()


@right("moe_routing")
def in_the_order_of_the_experts(logits, top_k):
    ids = logits.topk(top_k).indices.sort().values
    weights = logits.float().softmax(-1).gather(1, ids)
    return weights * (1 / weights.sum(-1, keepdim=True)), ids.int()


def in_groups(logits, bias, top_k, fill=-torch.inf, weigh=lambda scores, bias: scores):
    scores = logits.float().sigmoid()
    groups = (scores + bias).view(len(scores), 4, -1)
    dropped = groups.sort().values[..., -2:].sum(-1).argsort()[:, :2]
    ids = groups.scatter(1, dropped[..., None].expand(-1, -1, groups.shape[2]), fill).flatten(1).topk(top_k).indices
    weights = weigh(scores, bias).gather(1, ids)
    return 2.5 * weights / weights.sum(-1, keepdim=True), ids.int()


@right("moe_routing", **DEEPSEEK)
def as_deepseek(logits, bias, top_k, routed_scale):
    return in_groups(logits, bias, top_k)


@wrong("moe_routing", **DEEPSEEK)
def bias_in_the_weights(logits, bias, top_k):
    return in_groups(logits, bias, top_k, weigh=torch.add)


@wrong("moe_routing", **DEEPSEEK)
def dropped_groups_score_zero(logits, bias, top_k):
    return in_groups(logits, bias, top_k, fill=0)


@wrong("moe_routing")
def one_expert_twice_at_a_tie(logits, top_k):
    values = logits.topk(top_k).values
    return values.float().softmax(-1), (logits[:, None] == values[..., None]).int().argmax(-1).int()


@wrong("moe_routing", "case.renormalize=false")
def not_renormalised(logits, top_k):
    weights, ids = logits.float().softmax(-1).topk(top_k)
    return weights, ids.int()


def expert_outputs(x, w1, w2, ids, dtype):
    gate, up = (w1[ids.long()].float() @ x.float()[:, None, :, None]).to(dtype).chunk(2, -2)
    return (w2[ids.long()].float() @ (silu(gate) * up).float())[..., 0]


@right("fused_moe")
def all_in_float32(x, w1, w2, weights, ids):
    return (expert_outputs(x, w1, w2, ids, torch.float32) * weights[..., None]).sum(1).to(x.dtype)


@right("fused_moe")
def each_product_rounded(x, w1, w2, weights, ids):
    return (expert_outputs(x, w1, w2, ids, x.dtype) * weights[..., None]).to(x.dtype).sum(1)


@wrong("fused_moe", "case.gate=last")
def up_then_gate(x, w1, w2, weights, ids):
    return all_in_float32(x, w1.roll(w1.shape[1] // 2, 1), w2, weights, ids)


@wrong("fused_moe", "gets no token")
def empty_experts_shift_the_weights(x, w1, w2, weights, ids):
    return all_in_float32(x, w1, w2, weights, ids.unique(return_inverse=True)[1])


@wrong("fused_moe", "special_inputs")
def tokens_past_the_capacity_dropped(x, w1, w2, weights, ids):
    places = (
        torch.nn.functional.one_hot(ids.flatten().long()).cumsum(0).gather(1, ids.view(-1, 1).long()).view(ids.shape)
    )
    return all_in_float32(x, w1, w2, weights * (places <= 18), ids)
