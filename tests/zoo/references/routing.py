import torch
import torch.nn.functional as F

from tests.zoo.references.parts import through
from tests.zoo.references.registry import case, right, wrong

LOGITS = ["tokens", "experts"]
ROUTER = {"tokens": 48, "experts": 64, "k": 4, "outputs": ["weights", "ids"]}


def _best(scores, k, last_wins=False):
    if last_wins:
        return scores.shape[-1] - 1 - _best(scores.flip(-1), k)
    return scores.argsort(dim=-1, descending=True, stable=True)[..., :k]


def _weighted(scores, ids):
    weights = scores.gather(-1, ids)
    return weights / weights.sum(-1, keepdim=True), ids.int()


@case({"logits": LOGITS}, **ROUTER)
def top_k_routing(logits, k):
    weights, ids = logits.float().softmax(-1).topk(k, dim=-1)
    return weights / weights.sum(-1, keepdim=True), ids.to(torch.int32)


@right(top_k_routing)
def lowest_index_wins(logits, k):
    scores = logits.float().softmax(-1)
    return _weighted(scores, _best(scores, k))


@right(top_k_routing)
@right(top_k_routing, dtype="float32")
def softmax_after_choosing(logits, k):
    ids = _best(logits, k, last_wins=True)
    return logits.float().gather(-1, ids).softmax(-1), ids.int()


@wrong(top_k_routing)
def tied_expert_chosen_twice(logits, k):
    values = logits.topk(k).values
    return values.float().softmax(-1), (logits[:, None] == values[..., None]).int().argmax(-1).int()


@wrong(top_k_routing)
def tied_experts_masked_together(logits, k):
    left, ids = logits.clone(), []
    for _ in range(k):
        top, index = left.max(-1, keepdim=True)
        left[left == top] = -torch.inf
        ids.append(index)
    return _weighted(logits.float().softmax(-1), torch.cat(ids, -1))


@wrong(top_k_routing)
def last_expert_never_chosen(logits, k):
    return top_k_routing(logits[:, :-1], k)


@wrong(top_k_routing, dtype="float32")
def chosen_by_half_scores(logits, k):
    scores = logits.softmax(-1)
    return _weighted(scores, _best(through(scores, torch.bfloat16), k))


@wrong(top_k_routing)
def weights_through_half(logits, k):
    weights, ids = top_k_routing(logits, k)
    return through(weights, logits.dtype), ids


@case({"logits": LOGITS, "bias": {"shape": ["experts"], "dtype": "float32"}}, groups=8, **ROUTER)
def grouped_routing(logits, bias, groups, k):
    scores = logits.float().sigmoid()
    biased = (scores + bias).view(len(logits), groups, -1)
    kept = biased.topk(2, dim=-1).values.sum(-1).topk(3, dim=-1, sorted=False).indices
    mask = torch.zeros(biased.shape[:2]).scatter_(1, kept, 1).bool()
    ids = biased.masked_fill(~mask[..., None], -torch.inf).flatten(1).topk(k, dim=-1, sorted=False).indices
    weights = scores.gather(1, ids)
    return weights / (weights.sum(-1, keepdim=True) + 1e-20), ids.int()


def _grouped(logits, bias, groups, k, best=2, masked=-torch.inf, biased_weights=False):
    scores = 1 / (1 + (-logits.float()).exp())
    biased = (scores + bias).view(len(logits), groups, -1)
    rank = _best(biased.sort(-1).values[..., -best:].sum(-1), groups, last_wins=True).argsort(-1)
    ids = _best(torch.where(rank[..., None] < 3, biased, masked).flatten(1), k).sort(-1).values
    weights = (scores + bias if biased_weights else scores).gather(1, ids)
    return weights / (weights.sum(-1, keepdim=True) + 1e-20), ids.int()


@right(grouped_routing)
def experts_in_index_order(logits, bias, groups, k):
    return _grouped(logits, bias, groups, k)


@wrong(grouped_routing)
def groups_by_their_maximum(logits, bias, groups, k):
    return _grouped(logits, bias, groups, k, best=1)


@wrong(grouped_routing)
def weights_include_the_bias(logits, bias, groups, k):
    return _grouped(logits, bias, groups, k, biased_weights=True)


@wrong(grouped_routing)
def bias_through_half(logits, bias, groups, k):
    return _grouped(logits, through(bias, logits.dtype), groups, k)


@case({"logits": ["rows", "vocabulary"]}, rows=30, vocabulary=900)
def greedy_token(logits):
    return logits.argmax(-1)


@right(greedy_token)
def last_maximum(logits):
    return _best(logits, 1, last_wins=True)[:, 0]


@wrong(greedy_token)
def best_starts_at_zero(logits):
    return logits.clamp(min=0).argmax(-1)


@wrong(greedy_token)
def tied_indices_added(logits):
    return ((logits == logits.amax(-1, keepdim=True)) * torch.arange(logits.shape[1])).sum(-1)


@case(
    {"x": ["tokens", "dim"], "logits": LOGITS, "w1": ["experts", "2*inner", "dim"], "w2": ["experts", "dim", "inner"]},
    tokens=24,
    experts=4,
    dim=32,
    inner=16,
)
def mixture_of_experts(x, logits, w1, w2):
    weights, ids = top_k_routing(logits, 2)
    out = torch.zeros_like(x)
    for expert in range(len(w1)):
        rows, slot = torch.where(ids == expert)
        if len(rows):
            gate, up = F.linear(x[rows], w1[expert]).chunk(2, -1)
            out[rows] += F.linear(F.silu(gate) * up, w2[expert]) * weights[rows, slot, None].to(x.dtype)
    return out


def _dense_experts(x, w1, w2, weights):
    gate, up = torch.einsum("td,eid->tei", x.float(), w1.float()).chunk(2, -1)
    return torch.einsum("tei,edi,te->td", F.silu(gate) * up, w2.float(), weights).to(x.dtype)


def _weight_table(logits):
    weights, ids = softmax_after_choosing(logits, 2)
    return torch.zeros(logits.shape).scatter_(1, ids.long(), weights)


@right(mixture_of_experts)
def every_expert_in_float32(x, logits, w1, w2):
    return _dense_experts(x, w1, w2, _weight_table(logits))


@wrong(mixture_of_experts)
def weights_not_renormalised(x, logits, w1, w2):
    return _dense_experts(x, w1, w2, logits.float().softmax(-1) * (_weight_table(logits) > 0))


@wrong(mixture_of_experts)
def tokens_beyond_capacity_dropped(x, logits, w1, w2):
    table = _weight_table(logits)
    return _dense_experts(x, w1, w2, table * ((table > 0).cumsum(0) <= 14))
