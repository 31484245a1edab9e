import torch
from torch import Tensor

from runner.ops.attention.shape import Attention
from runner.ops.common.draw import BLEND, Draw, Inputs, Probe, Tensors
from runner.ops.common.softmax_probes import Recipe, softmax_probes
from runner.ops.formats import Arithmetic

MOST_LOUD_CHANNELS = 8


def heads_first(shape: Attention, tensor: Tensor) -> Tensor:
    return tensor.transpose(1, 2) if shape.layout == "NHD" else tensor


def probes(shape: Attention, arithmetic: Arithmetic, blended: bool) -> list[Probe]:
    found = softmax_probes(shape, shape.kv_len, arithmetic, blended)
    if (shape.causal or shape.window) and not blended:
        found.append(Probe("masked_keys", note="when masked keys have overwhelming logits"))
    return found


def fill(shape: Attention, tensors: Tensors, draw: Draw) -> None:
    for tensor in tensors.values():
        draw.fill_normal(tensor)
    if not shape.kv_len:
        return
    recipe = Recipe(shape, shape.batch * shape.num_heads * shape.q_len, shape.kv_len, draw)
    if draw.probe.check in ("masked_keys", BLEND) and "masked_keys" not in draw.waived:
        _make_masked_keys_loud(shape, recipe)
    recipe.q.apply(heads_first(shape, tensors["q"]), shape.batch, shape.num_heads, shape.q_len)
    recipe.k.apply(heads_first(shape, tensors["k"]), shape.kv_len)
    recipe.v.apply(heads_first(shape, tensors["v"]), shape.kv_len)
    if shape.bias:
        tensors["bias"].mul_(recipe.bias_gain)


def _make_masked_keys_loud(shape: Attention, recipe: Recipe) -> None:
    """Each of a few channels cuts the keys in two, and is loud on one side for the rows that see only the other."""
    keys = torch.arange(shape.kv_len)
    positions = (torch.arange(shape.q_len) + shape.kv_len - shape.q_len).repeat(shape.batch * shape.num_heads)
    edges = ["causal"] * shape.causal + ["window"] * bool(shape.window)
    for channel in range(min(MOST_LOUD_CHANNELS, shape.head_dim // 2) if edges else 0):
        # The first cuts give every row a loud key; the others lie at the edge of some row's mask.
        row = int(recipe.draw.randint(0, shape.q_len, 1))
        if edges[channel % len(edges)] == "causal":
            last_seen = shape.kv_len - 2 if channel < 2 else int(positions[row])
            recipe.make_loud(channel, keys > last_seen, positions <= last_seen)
        elif shape.window:
            first_seen = 1 if channel < 2 else int(positions[row]) - shape.window + 1
            recipe.make_loud(channel, keys < first_seen, positions - shape.window + 1 >= first_seen)


INPUTS = Inputs(probes, fill, mirrored=("q", "k", "v"))
