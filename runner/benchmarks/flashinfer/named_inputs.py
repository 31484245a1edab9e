"""Values, chosen by name, for those inputs of a definition that no file gives and that plain noise does not suit."""

import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import torch
from torch import Tensor

from runner.ops.draw import Draw

POOLS = r"(?<!max_)num_pages|num_blocks|pool_size|cache_size|max_seq_len"
LARGEST_TOP_K = 50


@dataclass
class Wanted:
    name: str
    dims: tuple[int, ...]
    dtype: torch.dtype
    axes: Mapping[str, int]
    totals: Mapping[str, int]  # the last values that constraints ask for, by input
    made: Mapping[str, Tensor]  # the inputs before it
    draw: Draw

    def noise(self) -> Tensor:
        return self.draw.randn(*self.dims)

    def uniform(self, low: float, high: float) -> Tensor:
        return low + (high - low) * torch.rand(self.dims, generator=self.draw.generator)

    def axis(self, pattern: str) -> int:
        """Raises StopIteration if the definition has none."""
        return next(size for name, size in self.axes.items() if re.search(pattern, name))

    def below(self, count: int) -> Tensor:
        """Different values in each row, if there are enough."""
        width, rows = self.dims[-1] if self.dims else 1, math.prod(self.dims[:-1])
        if width > count:
            return self.draw.randint(0, count, *self.dims)
        return torch.stack([self.draw.randperm(count)[:width] for _ in range(rows)]).view(self.dims)


def _offsets(wanted: Wanted) -> Tensor:
    """No part is empty, and none is shorter than that part of the queries, if the total allows."""
    parts, total = wanted.dims[0] - 1, wanted.totals.get(wanted.name) or wanted.axis("total|num_kv_indices")
    floors = [each.diff().long() for name, each in wanted.made.items() if re.match("qo?_indptr", name)]
    floors = [each for each in (*floors, torch.ones(parts).long()) if len(each) == parts and each.sum() <= total]
    least = floors[0] if floors else torch.zeros(parts).long()
    spare = total - int(least.sum())
    cuts = wanted.draw.randint(0, spare + 1, max(0, parts - 1)).sort().values
    ends = torch.cat([cuts, torch.tensor([spare])])[:parts] + least.cumsum(0)
    return torch.cat([torch.zeros(1).long(), ends])


def _packed_routing(wanted: Wanted) -> Tensor:
    """The expert in the upper half, and its weight as a bfloat16 in the lower."""
    weights = wanted.noise().softmax(-1).bfloat16().view(torch.int16)
    return wanted.below(wanted.axis("^num_experts")) << 16 | weights


def _packed_keys(wanted: Wanted) -> Tensor:
    """Draws pages that have their FP8 values, and then a float32 scale for each slot."""
    pages, slots = wanted.dims[0], math.prod(wanted.dims[1:-1])
    values = wanted.draw.randn(pages, slots * (wanted.dims[-1] - 4)).to(torch.float8_e4m3fn)
    scales = wanted.draw.randn(pages, slots).abs() + 0.5
    return torch.cat([values.view(torch.int8), scales.view(torch.int8)], 1).view(wanted.dims)


def _causal_mask(wanted: Wanted) -> Tensor:
    if len(wanted.dims) < 2 or wanted.dims[-1] != wanted.dims[-2]:
        return wanted.draw.randint(0, 2, *wanted.dims)
    return torch.full(wanted.dims, torch.finfo(wanted.dtype).min, dtype=torch.float64).triu(1)


Rule = Callable[[Wanted], Tensor]
INTEGERS: dict[str, Rule] = {
    r".*indptr|cu_seqlens.*": _offsets,
    r".*last_page_lens?": lambda wanted: wanted.draw.randint(1, wanted.axis("page_size") + 1, *wanted.dims),
    r"(seq|context)_lens": lambda wanted: 1 + wanted.below(wanted.axis("max_num_pages") * wanted.axis("page_size")),
    r"sparse_indices": lambda wanted: wanted.below(wanted.axis(POOLS) * wanted.axis("page_size")),
    r".*_indices|(block|page)_table|positions": lambda wanted: wanted.below(wanted.axis(POOLS)),
    r"topk_ids": _packed_routing,
    r"k_index_cache_fp8": _packed_keys,
    r"top_k": lambda wanted: wanted.draw.randint(1, LARGEST_TOP_K + 1, *wanted.dims),
}
# These keep their values in every probe. The pattern is matched against "name: description".
FLOATS: dict[str, Rule] = {
    r"probs:.*": lambda wanted: (3 * wanted.noise()).softmax(-1),
    r"top_p:.*": lambda wanted: wanted.uniform(0.3, 0.95),
    r"(attention|causal)_mask:.*|.*(?=.*causal).*attention mask.*": _causal_mask,
    r"(x|text|aspect_ratio|drop)_mask:.*|\w+_mask:.*(binary|\{0, 1\}|0 or 1|1.0 for valid|0.0 for masked).*": (
        lambda wanted: wanted.draw.randint(0, 2, *wanted.dims)
    ),
    r"(rope_)?cos(_cached)?:.*": lambda wanted: wanted.noise().cos(),
    r"(rope_)?sin(_cached)?:.*": lambda wanted: wanted.noise().sin(),
    r"(\w+_)?(rstd|std|variance|var)\d*:.*": lambda wanted: wanted.noise().abs() + 0.1,
    r"a_cumsum:.*": lambda wanted: wanted.uniform(-0.1, 0).cumsum(-1),
    r"a_log:.*": lambda wanted: wanted.uniform(-5, -1),
    r"a:.*(decay|state|negative).*": lambda wanted: wanted.uniform(-1, -0.001),
    r"g:.*": lambda wanted: wanted.uniform(-5, 0),
    r"(attn|attention|routing)_weights:.*": lambda wanted: wanted.noise().softmax(-1),
}
# SOL-ExecBench gives these only ones and zeros, so its own check passes a kernel that ignores them.
ONLY_UPSTREAM: dict[str, Rule] = {
    r"(\w*norm\d*)_weight:.*": lambda wanted: torch.ones(wanted.dims),
    r"(\w*norm\d*)_bias:.*": lambda wanted: torch.zeros(wanted.dims),
}
WEIGHT_MATRIX = re.compile(r"(weight|\w+_(weights?|projs?|weight_matrix))\d*")


def named_values(wanted: Wanted, description: str, as_upstream: bool) -> Tensor | None:
    if wanted.dtype.is_floating_point:
        rules = FLOATS | (ONLY_UPSTREAM if as_upstream else {}) if wanted.dtype.itemsize > 1 else {}
        text = f"{wanted.name}: {description}".lower()
    else:
        rules, text = INTEGERS, wanted.name
    for rule in (rule for pattern, rule in rules.items() if re.fullmatch(pattern, text, re.DOTALL)):
        try:
            return rule(wanted)
        except StopIteration:
            return None
    return None
